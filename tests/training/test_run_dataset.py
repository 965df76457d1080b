"""A run keeps the dataset that it started with, whatever happens to a shared data.dir."""

import errno
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from jobs import wait_for
from support import SMALL, command, metrics, on_ranks, prepared, train, train_saying

from dhsl_dist import Recommender
from dhsl_dist.cli.command import job_settings
from dhsl_dist.data.manifest import Manifest
from dhsl_dist.parallel.world import World
from dhsl_dist.preparation.generate import generate_shop
from dhsl_dist.storage.atomic import publish_folder
from dhsl_dist.storage.formats.dataset import DATASET
from dhsl_dist.training import dataset
from dhsl_dist.training.run_folder import RunFolder


@pytest.fixture(scope="module")
def other_log(tmp_path_factory):
    return generate_shop(tmp_path_factory.mktemp("log"), 200, 100, 3000, format="csv")


def _train_with_a_pause(world, settings, folder):
    from dhsl_dist.training import job

    def log(text):
        if text.startswith("Finished at step"):  # the export is yet to read the ids
            (folder / "paused").touch()
            wait_for((folder / "go").exists)

    job.train(job_settings(*settings), world, log)


def test_preparing_again_changes_neither_export_nor_evaluation_nor_resume(
    shop, other_log, tmp_path
):
    shared, run = shutil.copytree(shop, tmp_path / "data"), tmp_path / "run"
    settings = f"data.dir={shared}", f"run.dir={run}", *SMALL, "train.steps=2"
    with ThreadPoolExecutor() as pool:
        job = pool.submit(on_ranks, 1, _train_with_a_pause, settings, tmp_path)
        wait_for(lambda: (tmp_path / "paused").exists() or job.done())
        done = command("prepare", f"data.input={other_log}", f"data.dir={shared}")
        (tmp_path / "go").touch()
        job.result()
    assert Manifest.read(shared).users <= 200, done.stderr
    found, alone = (
        Recommender.load(run),
        Recommender.load(train(shop, tmp_path / "alone", "train.steps=2")),
    )
    assert found.recommend(alone.users, k=3) == alone.recommend(alone.users, k=3)

    done = command("evaluate", f"run.dir={run}", "output=report.json", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["test"] == pytest.approx(metrics(run)["test"])
    said = train_saying(shared, run, "train.steps=3")
    assert "has changed since this run began" in said
    assert "Resuming after step 2" in said
    elsewhere = shared.rename(tmp_path / "elsewhere")
    done = command("train", f"data.dir={elsewhere}", f"run.dir={run}")
    assert "holds a run with other data" in done.stderr


def test_each_trial_of_a_sweep_keeps_its_own_split(other_log, tmp_path):
    data = f"data.input={other_log}", "data.dir=dt=1/données", "data.split.kind=random"
    settings = *data, "run.dir=2024_01_05", *SMALL, "train.steps=1", "seed=1,2"
    done = command("train", "--multirun", *settings, cwd=tmp_path)
    assert Manifest.read(tmp_path / "dt=1/données").source["seed"] == 2, done.stderr
    done = command("evaluate", "run.dir=2024_01_05/seed=1", "output=report.json", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["test"] == pytest.approx(metrics(tmp_path / "2024_01_05/seed=1")["test"])


@pytest.mark.parametrize("links", [True, False])
def test_a_swap_in_mid_copy_gives_one_whole_dataset(shop, other_log, tmp_path, monkeypatch, links):
    shared, later = (
        shutil.copytree(shop, tmp_path / "data"),
        prepared(other_log, tmp_path / "later"),
    )
    link = Path.hardlink_to

    def link_then_swap(place, file):
        if later.exists() and "edges" in file.parts:
            publish_folder(later, shared, DATASET.files)
        if not links:
            raise OSError(errno.EXDEV, "another file system")
        link(place, file)

    def files(folder):
        return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*.*")}

    expected, run = files(later), RunFolder(tmp_path / "run")
    monkeypatch.setattr(Path, "hardlink_to", link_then_swap)
    pinned = dataset.obtain_dataset(job_settings(f"data.dir={shared}"), World(), run, print)
    assert files(pinned) == expected
    assert list(run.path.iterdir()) == [pinned]
