"""What a job refuses to overwrite, and what it never stores."""

import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support import SMALL, command, losses, train

from dhsl_dist import UserError
from dhsl_dist.preparation.generate import generate_shop
from dhsl_dist.storage.atomic import draft_of


@pytest.mark.parametrize("name", ["config.yaml", "run.json"])
def test_a_folder_of_other_files_is_not_overwritten(shop, tmp_path, name):
    (tmp_path / name).write_text('{"mine": 1}')
    with pytest.raises(UserError, match=f"not a run folder, .* its {name}"):
        train(shop, tmp_path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ['{"mine": 1}']


def test_a_foreign_file_in_the_model_is_refused_before_training(shop, finished_run, tmp_path):
    run = shutil.copytree(finished_run, tmp_path / "run")
    (run / "model/items/notes.txt").write_text("mine")
    with pytest.raises(UserError, match=r"did not write \(items/notes\.txt\)"):
        train(shop, run, "train.steps=21")
    assert len(losses(run)) == 20


def test_a_fresh_start_removes_only_what_a_job_left(shop, finished_run, tmp_path):
    unsaved = shutil.ignore_patterns("checkpoints", "model")
    run = shutil.copytree(finished_run, tmp_path / "run", ignore=unsaved)
    (run / "tensorboard/notes.txt").write_text("mine")
    (draft := draft_of(run / "run.json")).touch()
    train(shop, run, "train.steps=1")
    assert (run / "tensorboard/notes.txt").read_text() == "mine"
    assert len(list(run.glob("tensorboard/events.*"))) == 1
    assert not draft.exists()


@pytest.mark.parametrize(
    ("module", "settings", "message"),
    [
        ("train", "data.input=nothing.csv", "nothing.csv"),
        ("train", "data.dir=nothing run.dir=a/b/c", "nothing"),
        ("train", "run.dir=s3://bucket/x", "is a URL"),
        ("train", "data.dir=s3://bucket/x", "is a URL"),
        ("prepare", "data.dir=s3://bucket/x", "is a URL"),
    ],
)
def test_a_refused_command_leaves_nothing(tmp_path, module, settings, message):
    done = command(module, *settings.split(), cwd=tmp_path)
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [])
    assert message in done.stderr


def test_no_secret_is_stored_or_printed(tmp_path):
    generate_shop(tmp_path / "served", 200, 100, 3000, format="csv")
    (work := tmp_path / "work").mkdir()
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "served")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        url = f"http://ann:SECRET@127.0.0.1:{server.server_port}/{{}}.csv?token=a/SECRET"
        results = [
            command("train", f"data.input={url.format(name)}", *SMALL, more, cwd=work)
            for name, more in (("events", "train.steps=1"), ("gone", "seed=1"), ("a", "--help"))
        ]
        server.shutdown()
    assert [done.returncode for done in results] == [0, 2, 0], results[0].stderr
    assert not any("SECRET" in done.stdout + done.stderr for done in results)
    assert [run.name for run in (work / "runs").iterdir()] == ["events"]
    assert [f for f in work.rglob("*") if f.is_file() and b"SECRET" in f.read_bytes()] == []
