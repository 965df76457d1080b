"""Checkpoints, stop requests and the run folder's guards."""

import errno
import json
import os
import shutil
import signal

import numpy as np
import pytest
from jobs import ENDLESS, JOB, MODEL, Job, alive, steps_logged, train_until_killed, wait_for
from safetensors.torch import load_file
from support import command_line, losses, metrics, on_ranks, prepared, train, train_saying
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray

from dhsl_dist.cli.command import job_settings
from dhsl_dist.data.config import SplitConfig
from dhsl_dist.errors import UserError
from dhsl_dist.evaluation.evaluator import Evaluator
from dhsl_dist.training import job

NEWEST = "checkpoints/step-000000016"
AT_STEP_9 = ("dhsl_dist.training.monitoring.logger:MetricsLogger", "step", 9)


@pytest.fixture(scope="module")
def whole(shop, tmp_path_factory):
    return train(shop, tmp_path_factory.mktemp("whole") / "run", *JOB, ranks=2)


@pytest.fixture
def copy(whole, tmp_path):
    return shutil.copytree(whole, tmp_path / "copy")


def curves(run):
    """Each tag's (step, value) points, by the reader that TensorBoard uses."""
    events = EventAccumulator(str(run / "tensorboard"), {"tensors": 0}).Reload()
    return {
        tag: [
            (point.step, make_ndarray(point.tensor_proto).item()) for point in events.Tensors(tag)
        ]
        for tag in events.PluginTagToContent("scalars")
    }


def same_run(run, other):
    """Exactly: the losses, the final metrics, every curve but the gauges', and the model."""
    assert losses(run).tolist() == losses(other).tolist()
    assert metrics(run) == metrics(other)
    found = curves(run)
    for tag, points in curves(other).items():
        if not tag.startswith(("time/", "speed/", "fullest_rank/", "best/")):
            assert found[tag] == points, tag
    assert contents(run / "model") == contents(other / "model")


def contents(folder):
    return {
        path.relative_to(folder): path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file() and path.name[0] != "."
    }


def test_a_killed_job_resumes_to_exactly_the_same_run(shop, whole, tmp_path):
    train_until_killed(shop, tmp_path, *JOB, at=AT_STEP_9)
    assert steps_logged(tmp_path) == 8
    assert "Resuming after step 6" in train_saying(shop, tmp_path, *JOB, ranks=2)
    same_run(tmp_path, whole)


@pytest.mark.parametrize(
    ("before", "after"), [((2, 0), (3, 0)), ((3, 1), (1, 1)), ((2, 0), (2, 2)), ((2, 2), (2, 0))]
)
def test_a_killed_job_goes_on_with_other_ranks_or_zero_stage(shop, whole, tmp_path, before, after):
    stages = f"deepspeed=zero{before[1]}", f"deepspeed=zero{after[1]}"
    train_until_killed(shop, tmp_path, *JOB, stages[0], at=AT_STEP_9, ranks=before[0])
    said = train_saying(shop, tmp_path, *JOB, stages[1], ranks=after[0])
    assert "Resuming after step 6" in said
    np.testing.assert_allclose(losses(tmp_path), losses(whole), rtol=1e-4)


def test_a_job_killed_before_a_checkpoint_is_complete_resumes_from_the_last(shop, whole, tmp_path):
    settings = *JOB, "checkpoint.keep=1"
    train_until_killed(
        shop, tmp_path, *settings, at=("dhsl_dist.training.together", "publish_folder", 2)
    )
    assert "Resuming after step 6" in train_saying(shop, tmp_path, *settings, ranks=2)
    same_run(tmp_path, whole)
    assert list((tmp_path / "checkpoints").iterdir()) == [tmp_path / NEWEST]


def test_a_job_killed_between_the_renames_of_its_export_resumes(shop, whole, copy):
    train_until_killed(shop, copy, *JOB, at=("pathlib:Path", "rename", 2))
    assert not (copy / "model").exists()
    same_run(train(shop, copy, *JOB, ranks=2), whole)
    assert not list(copy.glob(".model*"))


def test_a_job_killed_while_it_prepares_starts_again(shop, tmp_path):
    settings = f"data.input={shop.parent}/events.csv", *MODEL, "train.steps=2"
    at = ("dhsl_dist.preparation.folder:DatasetFolder", "replace_with", 1)
    train_until_killed("null", tmp_path, *settings, at=at, ranks=1)
    assert list(tmp_path.glob(".data.*.partial"))
    assert len(losses(train("null", tmp_path, *settings))) == 2
    assert not list(tmp_path.glob(".data.*.partial"))


def test_a_finished_run_goes_on_with_more_steps(shop, whole, tmp_path):
    train(shop, tmp_path, *JOB, "train.steps=5", ranks=2)
    assert "Resuming after step 5" in train_saying(shop, tmp_path, *JOB, ranks=2)
    assert losses(tmp_path).tolist() == losses(whole).tolist()
    assert [step for step, _ in curves(tmp_path)["valid/auroc"]] == [0, 5, 8, 16]


def test_an_extra_last_validation_uses_up_no_patience(shop, tmp_path):
    # Nothing is learned, so no validation after the first is any better.
    frozen = "model.table_lr=1e-30", "model.dense_lr=1e-30", "evaluation.every=2"
    settings = *MODEL, *frozen, "evaluation.patience=2"
    train(shop, tmp_path, *settings, "train.steps=3")
    assert "stopped improving" in train_saying(shop, tmp_path, *settings, "train.steps=20")
    assert (metrics(tmp_path)["best_step"], metrics(tmp_path)["steps"]) == (6, 6)  # a tie


def test_a_run_that_is_cut_short_judges_its_last_step(shop, tmp_path):
    settings = *JOB, "evaluation.every=100", "checkpoint.keep=1"
    train_until_killed(shop, tmp_path, *settings, at=AT_STEP_9, ranks=1)
    # Judging it writes the only checkpoint again, and that too is killed, between its renames.
    at = ("pathlib:Path", "rename", 2)
    train_until_killed(shop, tmp_path, *settings, "train.steps=6", at=at, ranks=1)
    assert not list(tmp_path.glob("checkpoints/step-*"))
    assert "Resuming after step 6" in train_saying(shop, tmp_path, *settings, "train.steps=6")
    assert metrics(tmp_path)["best_step"] == 6


def start(shop, run, *overrides, ranks=2, launcher=()):
    settings = f"data.dir={shop}", f"run.dir={run}", *JOB, ENDLESS, *overrides
    line = command_line("train", *settings, ranks=ranks, launcher=launcher)
    return Job(line, run / "output.log", start_new_session=True)


def test_ranks_do_not_outlive_torchrun_or_keep_the_folder(shop, tmp_path):
    with start(shop, tmp_path) as job:
        job.until(lambda: steps_logged(tmp_path) > 6)
        ranks = job.descendants()
        with pytest.raises(UserError, match="another job is running"):
            train(shop, tmp_path, *JOB)
        job.process.kill()
        assert len(ranks) == 2
        wait_for(lambda: not any(map(alive, ranks)))
    assert "Resuming" in train_saying(shop, tmp_path, *JOB, "train.steps=1")


def test_torchrun_restarts_once_and_then_names_the_dead_rank(shop, whole, tmp_path):
    with start(shop, tmp_path, launcher=["--max-restarts=1"]) as job:
        job.until(lambda: steps_logged(tmp_path) > 6)
        job.descendants()[1].kill()
        job.until_resumed(tmp_path, 16)
        ranks = job.descendants()
        ranks[1].kill()
        assert job.status() != 0
        assert f"Signal 9 (SIGKILL) received by PID {ranks[1].pid}" in job.output()
        assert not any(map(alive, ranks))
    assert losses(tmp_path)[:16].tolist() == losses(whole).tolist()


@pytest.mark.parametrize("request_", ["SIGTERM to one rank", "Ctrl-C", "Ctrl-C in a sweep"])
def test_a_signal_saves_at_the_next_step(shop, tmp_path, request_):
    sweep = ("seed=1,2", "--multirun") if "sweep" in request_ else ()
    run = tmp_path / "seed=1" if sweep else tmp_path
    with start(shop, tmp_path, "checkpoint.every=1000000", *sweep, ranks=0 if sweep else 2) as job:
        job.until(lambda: steps_logged(run))
        if "Ctrl-C" in request_:
            os.killpg(job.process.pid, signal.SIGINT)
        else:
            job.descendants()[1].terminate()
        # torchrun reports failure whenever it was signalled itself.
        assert job.status() == 0 or request_ == "Ctrl-C", job.output()
    done = len(losses(run))
    assert f"Stopped and saved after step {done}." in job.output()
    assert list(tmp_path.rglob("step-*")) == [run / f"checkpoints/step-{done:09d}"]


def test_a_stop_file_is_honoured_once(shop, whole, tmp_path):
    (tmp_path / "stop").touch()
    assert "Stopped and saved after step 0" in train_saying(shop, tmp_path, *JOB, ranks=2)
    same_run(train(shop, tmp_path, *JOB, ranks=2), whole)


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
    assert "Resuming after step 12" in said
    assert (copy / f"{NEWEST}.damaged").is_dir()
    same_run(copy, whole)


def test_a_checkpoint_of_a_later_release_is_refused_and_left_alone(shop, copy):
    index = copy / NEWEST / "checkpoint.json"
    index.write_text(json.dumps({"format": "dhsl-dist checkpoint", "format_version": 99}))
    before = contents(copy)
    with pytest.raises(
        UserError, match=r"format version 99 and this release reads up to .*: upgrade"
    ):
        train(shop, copy, *JOB, ranks=2)
    assert contents(copy) == before


def _train_with_no_space_on_rank_1(world, settings):
    from dhsl_dist.training.checkpoint import store

    def refuse(path):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    if world.rank == 1:
        store.sync = refuse
    with pytest.raises(UserError) as failure:
        job.train(job_settings(*settings), world, lambda _: None)
    return str(failure.value)


def test_one_ranks_failed_write_fails_all_and_leaves_the_checkpoints(shop, copy):
    before = contents(copy / "checkpoints")
    settings = f"data.dir={shop}", f"run.dir={copy}", *JOB, "train.steps=17", "checkpoint.keep=1"
    for message in on_ranks(2, _train_with_no_space_on_rank_1, settings):
        assert "step-000000017" in message
        assert "No space left on device" in message
    assert contents(copy / "checkpoints") == before


def test_a_run_with_only_damaged_checkpoints_is_not_started_again(shop, copy):
    for part in copy.glob("checkpoints/*/rank-00001.safetensors"):
        part.unlink()
    before = contents(copy)
    with pytest.raises(UserError, match=r"no checkpoint in .* is whole"):
        train(shop, copy, *JOB)
    assert contents(copy) == before


def test_other_settings_are_refused_with_the_difference(shop, copy):
    before = contents(copy)
    with pytest.raises(UserError, match=r"model.contrast.momentum is 0\.9 there and 0\.5 here"):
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


def test_a_loss_that_is_not_finite_reaches_no_checkpoint(shop, tmp_path):
    rates = "model.table_lr=1e30", "model.dense_lr=1e30", "evaluation.every=100"
    with pytest.raises(UserError, match="not finite at step 2"):
        train(shop, tmp_path, *MODEL, *rates, "checkpoint.every=1", ranks=2)
    parts = list(tmp_path.glob("checkpoints/*/*.safetensors"))
    assert {part.parent.name for part in parts} == {"step-000000001"}
    assert all(tensor.isfinite().all() for part in parts for tensor in load_file(part).values())


def test_training_stops_early_and_keeps_the_best_model(shop, tmp_path):
    judging = "evaluation.every=2", "evaluation.patience=2", "evaluation.metric=auroc"
    report = metrics(train(shop, tmp_path, *MODEL, *judging, "model.table_lr=0.5", ENDLESS))
    curve = dict(curves(tmp_path)["valid/auroc"][1:])
    assert curve[report["best_step"]] == max(curve.values())
    assert report["steps"] == max(curve, key=curve.get) + 4
    assert report["valid"]["auroc"] == pytest.approx(max(curve.values()))


def test_the_last_model_within_a_hundredth_of_the_best_list_is_kept(shop, tmp_path):
    judging = "evaluation.every=2", "evaluation.patience=4", "model.table_lr=0.2"
    report = metrics(train(shop, tmp_path, *MODEL, *judging, ENDLESS))
    curve = dict(curves(tmp_path)["valid/ndcg@20"][1:])
    highest = max(curve, key=curve.get)
    assert report["steps"] == highest + 8
    assert report["best_step"] == max(s for s, v in curve.items() if v >= 0.99 * curve[highest])


def test_a_start_that_is_clearly_better_than_every_later_model_is_kept(shop, tmp_path):
    ruinous = *MODEL, "model.table_lr=100", "model.head=false", "evaluation.every=2"
    train(shop, tmp_path, *ruinous, "train.steps=2", ranks=2)
    assert "clearly worse" in train_saying(shop, tmp_path, *ruinous, "train.steps=4")
    start, *later = (value for _, value in curves(tmp_path)["valid/ndcg@20"])
    assert metrics(tmp_path)["best_step"] == 0
    assert metrics(tmp_path)["valid"]["ndcg@20"] == pytest.approx(start, rel=1e-3)
    assert start > max(later)


def _train_with_a_lucky_start(world, settings):
    validate, luck = Evaluator.validate, [0.001]

    def lucky(*arguments):
        found = validate(*arguments)
        return found | {"ndcg@20": found["ndcg@20"] + (luck.pop() if luck else 0)}

    Evaluator.validate = lucky
    job.train(job_settings(*settings), world, lambda _: None)


def test_a_start_that_leads_within_noise_gives_way(shop, tmp_path):
    frozen = "model.table_lr=1e-30", "model.dense_lr=1e-30", "train.steps=1"
    on_ranks(
        1, _train_with_a_lucky_start, (f"data.dir={shop}", f"run.dir={tmp_path}", *MODEL, *frozen)
    )
    (_, start), (_, later) = curves(tmp_path)["valid/ndcg@20"]
    assert start > later
    assert metrics(tmp_path)["best_step"] == 1


def test_a_run_with_nothing_held_out_exports_its_last_model(shop, tmp_path):
    data = prepared(
        shop.parent / "events.csv", tmp_path / "data", split=SplitConfig(valid=0, test=0)
    )
    report = metrics(train(data, tmp_path / "run", "train.steps=3"))
    assert (report["valid"], report["test"], report["best_step"]) == ({}, {}, 3)
    assert json.loads((tmp_path / "run/model/model.json").read_text())["users"] > 1000


def test_tensorboard_has_the_curves(whole):
    found = {tag: [step for step, _ in points] for tag, points in curves(whole).items()}
    every_step = """loss/total loss/recommendation loss/contrast curriculum/pacing
    curriculum/admitted curriculum/difficulty target/distance target/drift gate/users/cart
    gate/items/base time/compute time/communication time/waiting speed/edges_per_second
    fullest_rank/memory_gib fullest_rank/edges"""
    for tag in every_step.split():
        assert found[tag] == list(range(1, 17)), tag
    for tag in (
        "valid/auroc",
        "valid_popularity/recall@10",
        "valid_history/ndcg@20",
        "effective_rank/items",
    ):
        assert found[tag] == [0, 8, 16], tag
    assert "best/test/recall@10" in found
    events = EventAccumulator(str(whole / "tensorboard")).Reload()
    assert b"model.table_lr" in events.PluginTagToContent("hparams")["_hparams_/session_start_info"]
    ids = (whole / "tensorboard/item_ids.tsv").read_text().splitlines()
    assert np.loadtxt(whole / "tensorboard/items.tsv").shape[0] == len(set(ids)) > 100
