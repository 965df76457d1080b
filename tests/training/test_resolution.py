"""A run goes on under its recorded settings after defaults and presets have changed."""

import shutil
from pathlib import Path

import pytest
from omegaconf import OmegaConf

from dhsl_dist import UserError
from dhsl_dist.cli.command import job_settings
from dhsl_dist.training import presets
from dhsl_dist.training.run_folder import RunFolder
from dhsl_dist.training.settings import dotted

RELEASE = Path(__file__).parents[1] / "system/releases/0.1.0"
CHANGES = {
    "model/default": {"table_lr": 0.123, "encoder": {"residual": 0.75}},
    "model/paper": {"table_lr": 0.456},
    "data/default": {"min_user_interactions": 7, "split": {"test": 0.3}},
    "train/default": {"steps": 777},
}


@pytest.fixture
def runs(tmp_path, monkeypatch, finished_run):
    """Today's run and the release's two, which then meet other presets."""
    monkeypatch.chdir(shutil.copytree(RELEASE, tmp_path / "runs"))
    shutil.copytree(finished_run, "today")
    before = {run: dotted(RunFolder(run).read_config()) for run in ("today", "default", "paper")}
    monkeypatch.setattr(presets, "CONF", shutil.copytree(presets.CONF, tmp_path / "conf"))
    for name, change in CHANGES.items():
        file = presets.CONF / f"{name}.yaml"
        OmegaConf.save(OmegaConf.merge(OmegaConf.load(file), change), file)
    assert job_settings("run.dir=new").model.table_lr == 0.123
    return before


@pytest.mark.parametrize(
    "command",
    ["today", "today model=default", "default model=default", "paper", "paper model=paper"],
)
def test_a_setting_that_is_left_out_takes_its_recorded_value(runs, command):
    run, *overrides = command.split()
    config = job_settings(f"run.dir={run}", *overrides, "checkpoint.every=7")
    per_job = {"run.dir": run, "data.input": None, "data.dir": None, "checkpoint.every": 7}
    assert dotted(config) == runs[run] | per_job
    assert dotted(RunFolder(run).read_config()) == runs[run]
    with RunFolder(run).claimed(config):
        assert config.preset == ("paper" if run == "paper" else "default")


@pytest.mark.parametrize(
    ("command", "difference"),
    [
        ("today model=paper", "model.encoder."),
        ("paper model=default", "model.encoder."),
        ("paper model=ablation_m", "model.curriculum.pacing is linear there and none here"),
        ("default model.table_lr=0.123", "model.table_lr is 0.02 there and 0.123 here"),
        ("default seed=1", "seed is 0 there and 1 here"),
    ],
)
def test_asking_for_another_model_is_refused_with_the_difference(runs, command, difference):
    run, *overrides = command.split()
    config = job_settings(f"run.dir={run}", *overrides)
    with pytest.raises(UserError, match=difference), RunFolder(run).claimed(config):
        pass
