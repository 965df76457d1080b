"""The commands as users type them."""

import json
import subprocess
import sys
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pytest
import torch
from support import SMALL, command, free_port, losses, metrics, train

from dhsl_dist.cli import command as plumbing
from dhsl_dist.errors import UserError
from dhsl_dist.parallel.world import World
from dhsl_dist.prepare import PrepareConfig
from dhsl_dist.training.config import JobConfig


def test_with_no_arguments_it_trains_on_a_generated_shop_without_noise(tmp_path):
    done = command("train", *SMALL, "train.steps=5", "run.profile=true", fresh=True, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "generated demo shop" in done.stdout
    assert "DeepSpeed" not in done.stdout
    assert "\r" not in done.stdout
    assert [line for line in done.stderr.splitlines() if "profiler" not in line] == []
    assert [path.name for path in tmp_path.iterdir()] == ["runs"]
    run = tmp_path / "runs/demo"
    assert len(losses(run)) == 5
    assert {"auroc", "auprc", "precision", "recall", "recall@10", "ndcg@20"} < set(
        metrics(run)["test"]
    )
    assert list(run.glob("tensorboard/rank-0*.trace.json"))


def test_prepare_then_a_sweep_under_torchrun(shop, tmp_path):
    data = f"data.dir={tmp_path}/data"
    assert command("prepare", f"data.input={shop.parent}/*.csv", data).returncode == 0
    assert json.loads((tmp_path / "data/manifest.json").read_text())["rows_read"] == 24_000
    settings = data, f"run.dir={tmp_path}/sweep", "train.steps=2", *SMALL
    done = command("train", "--multirun", *settings, "seed=1,2", ranks=2)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("The model is in") == 2
    assert losses(tmp_path / "sweep/seed=1")[0] != losses(tmp_path / "sweep/seed=2")[0]


@pytest.mark.cluster
def test_the_deepspeed_launcher_trains_the_same_model(shop, tmp_path):
    launcher = Path(sys.executable).with_name("deepspeed")
    meet = "--master_addr=127.0.0.1", f"--master_port={free_port()}"
    settings = f"data.dir={shop}", f"run.dir={tmp_path}/run", *SMALL, "train.steps=3"
    line = [launcher, "--num_gpus=2", *meet, "--module", "dhsl_dist.train", *settings]
    done = subprocess.run(line, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    assert "on 2 CPU rank(s)" in done.stdout
    expected = losses(train(shop, tmp_path / "forked", "train.steps=3", ranks=2))
    assert losses(tmp_path / "run") == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("override", "message"),
    [("train.stpes=5", "did you mean train.steps?"), ("data.input=nothing.csv", "nothing.csv")],
)
def test_all_ranks_fail_with_one_message(tmp_path, override, message):
    done = command("train", override, "run.dir=run", ranks=2, cwd=tmp_path)
    errors = [line for line in done.stderr.splitlines() if line.startswith("error:")]
    assert done.returncode != 0
    assert len(errors) == 1
    assert message in errors[0]
    assert message in done.stderr.partition("Root Cause")[2]  # the end of torchrun's own report
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("+train.stpes=5", "there is no setting train.stpes"),
        ("model.contrast.bta=1", "did you mean model.contrast.beta?"),
        ("train.steps=many", "could not be converted to Integer"),
        ("train.steps=-1", "train.steps must be at least 0"),
        ("train.precision=fp16", "expected one of [fp32, bf16]"),
        ("model=papr", "model=papr does not exist; choose from"),
        ("model.contrast.momentum=1.5", "model.contrast.momentum must be at most 1"),
        ("model.table_lr=nan", "must be a finite number"),
        ("deepspeed.zero_stage=3", "ZeRO 3 is not supported"),
        ("data.split.test=1", "data.split.test must be"),
        ("steps", "missing EQUAL"),
    ],
)
def test_a_bad_setting_gets_one_line(monkeypatch, capsys, override, message):
    monkeypatch.setattr("sys.argv", ["train", override])
    with pytest.raises(SystemExit, match="2"):
        plumbing.run_command("train", JobConfig, print)
    printed = capsys.readouterr()
    assert (printed.out, printed.err.count("\n")) == ("", 1)
    assert message in printed.err


@pytest.mark.parametrize(
    "allocate",
    [
        lambda: np.empty(2**60, np.uint8),
        lambda: torch.empty(2**60, dtype=torch.uint8),
        lambda: pa.allocate_buffer(2**60),
        lambda: duckdb.connect(config={"memory_limit": "1MB"}).execute(
            "select list(range) from range(9000000)"
        ),
    ],
    ids=["numpy", "torch", "arrow", "duckdb"],
)
def test_running_out_of_memory_gets_one_line(monkeypatch, capsys, allocate):
    monkeypatch.setattr("sys.argv", ["prepare"])
    with pytest.raises(SystemExit, match="2"):
        plumbing.run_command("prepare", PrepareConfig, lambda _: allocate())
    [line] = capsys.readouterr().err.splitlines()
    assert line.startswith("error: out of memory")


@pytest.mark.parametrize("module", ["prepare", "train", "evaluate", "recommend"])
def test_help_shows_an_example(module):
    done = command(module, "--help")
    assert done.returncode == 0
    assert f"-m dhsl_dist.{module} " in done.stdout


def test_a_setting_that_a_prepared_dataset_does_not_follow_is_refused(shop, tmp_path):
    done = command("train", f"data.dir={shop}", "data.target=cart", f"run.dir={tmp_path}")
    assert "was prepared with data.target=buy, not cart" in done.stderr


def test_more_ranks_than_gpus_is_refused(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "8")
    with pytest.raises(UserError, match=r"8 ranks .* 2 GPU\(s\): use --nproc_per_node=2"):
        World().choose_device()
