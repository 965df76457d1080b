"""Checkpoints, stop requests and the run folder's guards."""

import json
import shutil
import signal
import subprocess
import time

import numpy as np
import psutil
import pytest
from support import SMALL, command_line, losses, metrics, prepared, train, train_saying
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from dhsl_dist.errors import UserError

JOB = ("train.steps=24", "checkpoint.every=6", "evaluation.every=4", "evaluation.patience=0")
NEWEST = "checkpoints/step-000000024"


@pytest.fixture(scope="module")
def whole(shop, tmp_path_factory):
    return train(shop, tmp_path_factory.mktemp("whole") / "run", *JOB, ranks=2)


@pytest.fixture
def copy(whole, tmp_path):
    return shutil.copytree(whole, tmp_path / "copy")


def curves(run):
    events = EventAccumulator(str(run / "tensorboard")).Reload()
    return {tag: [point.step for point in events.Scalars(tag)] for tag in events.Tags()["scalars"]}


def contents(folder):
    return {
        path: path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file() and path.name[0] != "."
    }


@pytest.mark.parametrize(
    ("before", "after"), [((2, 0), (3, 0)), ((3, 1), (1, 1)), ((2, 0), (2, 2)), ((2, 2), (2, 0))]
)
def test_a_run_goes_on_with_other_ranks_or_zero_stage(shop, whole, tmp_path, before, after):
    train(shop, tmp_path, *JOB, "train.steps=8", f"deepspeed=zero{before[1]}", ranks=before[0])
    said = train_saying(shop, tmp_path, *JOB, f"deepspeed=zero{after[1]}", ranks=after[0])
    assert "Resuming after step 8" in said
    np.testing.assert_allclose(losses(tmp_path), losses(whole), rtol=1e-5)


def start(shop, run, *overrides, until, **options):
    """A job under torchrun, once it has logged `until` steps."""
    settings = f"data.dir={shop}", f"run.dir={run}", *SMALL, *JOB, *overrides
    line = command_line("train", *settings, ranks=2, **options)
    job = subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    steps, deadline = run / "steps.jsonl", time.monotonic() + 180
    while not steps.exists() or steps.read_text().count("\n") < until:
        assert job.poll() is None and time.monotonic() < deadline, job.communicate(timeout=1)[0]
        time.sleep(0.002)
    return job, psutil.Process(job.pid).children()


def test_a_killed_job_resumes_to_exactly_the_same_run(shop, whole, tmp_path):
    job, ranks = start(shop, tmp_path, "train.steps=1000", until=9)
    job.kill()
    job.communicate(timeout=60)  # returns once the orphaned ranks have closed their output too
    assert len(ranks) == 2
    assert "Resuming" in train_saying(shop, tmp_path, *JOB, ranks=2)
    assert losses(tmp_path).tolist() == losses(whole).tolist()
    assert metrics(tmp_path) == metrics(whole)
    assert curves(tmp_path)["loss/total"] == list(range(1, 25))


def test_torchrun_restarts_a_job_whose_rank_died(shop, whole, tmp_path):
    job, ranks = start(shop, tmp_path, until=9, launcher=["--max-restarts=1"])
    ranks[1].kill()
    output = job.communicate(timeout=180)[0]
    assert job.returncode == 0, output
    assert "Resuming after step" in output
    assert losses(tmp_path).tolist() == losses(whole).tolist()


def test_a_signal_to_one_rank_saves_and_a_second_job_is_refused(shop, whole, tmp_path):
    job, ranks = start(shop, tmp_path, "train.steps=100000", "checkpoint.every=100000", until=3)
    with pytest.raises(UserError, match="another job is running"):
        train(shop, tmp_path, *JOB)
    ranks[1].send_signal(signal.SIGTERM)
    output = job.communicate(timeout=60)[0]
    done = len(losses(tmp_path))
    assert job.returncode == 0
    assert f"Stopped and saved after step {done}." in output
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == [f"step-{done:09d}"]


def test_a_stop_file_is_honoured_once(shop, whole, tmp_path):
    (tmp_path / "stop").touch()
    assert "Stopped and saved after step 0" in train_saying(shop, tmp_path, *JOB, ranks=2)
    assert losses(train(shop, tmp_path, *JOB, ranks=2)).tolist() == losses(whole).tolist()


@pytest.mark.parametrize(
    ("file", "harm"),
    [
        ("rank-00001.safetensors", lambda content: content[:-100]),
        ("rank-00000.safetensors", lambda content: content[:-1] + bytes([content[-1] ^ 1])),
        ("checkpoint.json", lambda content: content[:20]),
    ],
)
def test_a_damaged_checkpoint_is_named_and_the_one_before_is_used(shop, whole, copy, file, harm):
    path = copy / NEWEST / file
    path.write_bytes(harm(path.read_bytes()))
    said = train_saying(shop, copy, *JOB, ranks=2)
    assert f"Skipping the checkpoint {copy / NEWEST}" in said
    assert "Resuming after step 18" in said
    assert losses(copy).tolist() == losses(whole).tolist()


def test_a_run_with_only_damaged_checkpoints_is_not_started_again(shop, copy):
    for part in copy.glob("checkpoints/*/rank-00001.safetensors"):
        part.unlink()
    before = contents(copy)
    with pytest.raises(UserError, match=r"no checkpoint in .* is whole|another rank"):
        train(shop, copy, *JOB)
    assert contents(copy) == before


def test_other_settings_are_refused_with_the_difference(shop, copy):
    before = contents(copy)
    with pytest.raises(UserError, match=r"model.contrast.momentum is 0\.\d+ there and 0\.5 here"):
        train(shop, copy, *JOB, "model.contrast.momentum=0.5")
    assert contents(copy) == before


def test_a_changed_log_is_refused_and_the_runs_dataset_stays(shop, tmp_path):
    lines = (shop.parent / "events.csv").read_text().splitlines(keepends=True)
    log, run = tmp_path / "log.csv", tmp_path / "run"
    log.write_text("".join(lines[:2001]))
    train("null", run, f"data.input={log}", "train.steps=1")
    before = contents(run)
    log.write_text("".join(lines[:3001]))
    with pytest.raises(UserError, match="rows_read is 2000 there and 3000 here"):
        train("null", run, f"data.input={log}", "train.steps=1")
    assert contents(run) == before


def test_a_folder_of_other_files_is_not_overwritten(shop, tmp_path):
    (tmp_path / "config.yaml").write_text("mine")
    with pytest.raises(UserError, match="not a run folder"):
        train(shop, tmp_path)
    assert (tmp_path / "config.yaml").read_text() == "mine"


def test_a_loss_that_is_not_finite_reaches_no_checkpoint(shop, tmp_path):
    from safetensors.torch import load_file

    rates = "model.table_lr=1e30", "model.dense_lr=1e30"
    with pytest.raises(UserError, match="not finite at step 2"):
        train(shop, tmp_path, "model=paper", *rates, "checkpoint.every=1", ranks=2)
    parts = list(tmp_path.glob("checkpoints/*/*.safetensors"))
    assert {part.parent.name for part in parts} == {"step-000000001"}
    assert all(tensor.isfinite().all() for part in parts for tensor in load_file(part).values())


def test_training_stops_early_and_keeps_the_best_model(shop, tmp_path):
    settings = "evaluation.every=2", "evaluation.patience=2", "model.table_lr=0.5"
    report = metrics(train(shop, tmp_path, *settings))
    curve = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("valid/ndcg@20")
    best = max(curve[1:], key=lambda point: point.value)
    assert (report["best_step"], report["steps"]) == (best.step, best.step + 4)
    assert report["valid"]["ndcg@20"] == pytest.approx(best.value)


def test_a_run_with_nothing_held_out_exports_its_last_model(shop, tmp_path):
    from dhsl_dist.data.config import SplitConfig

    data = prepared(
        shop.parent / "events.csv", tmp_path / "data", split=SplitConfig(valid=0, test=0)
    )
    report = metrics(train(data, tmp_path / "run", "train.steps=3"))
    assert (report["valid"], report["test"], report["best_step"]) == ({}, {}, 3)
    assert json.loads((tmp_path / "run/model/model.json").read_text())["users"] > 1000


def test_tensorboard_has_the_curves(whole):
    found = curves(whole)
    every_step = """loss/total loss/recommendation loss/contrast curriculum/pacing
    curriculum/admitted curriculum/difficulty target/distance target/drift gate/users/cart
    gate/items/base time/compute time/communication time/waiting speed/edges_per_second
    fullest_rank/memory_gib fullest_rank/edges"""
    for tag in every_step.split():
        assert found[tag] == list(range(1, 25)), tag
    for tag in (
        "valid/auroc",
        "valid_popularity/recall@10",
        "valid_history/ndcg@20",
        "effective_rank/items",
    ):
        assert found[tag] == list(range(0, 25, 4)), tag
    assert "final/test/recall@10" in found
    assert (whole / "tensorboard/projector_config.pbtxt").exists()
