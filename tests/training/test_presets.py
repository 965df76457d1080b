"""Settings for programs, built without Hydra."""

from pathlib import Path

import pytest
from hydra.core.global_hydra import GlobalHydra

from dhsl_dist import UserError
from dhsl_dist.cli.command import run_command
from dhsl_dist.training.config import JobConfig
from dhsl_dist.training.presets import compose
from dhsl_dist.training.resolution import job_config
from dhsl_dist.training.settings import CONF, build, dotted


@pytest.mark.parametrize(
    "file",
    [file for file in sorted(CONF.glob("*/*.yaml")) if file.stem != "default"],
    ids=lambda file: file.stem,
)
def test_each_preset_is_what_hydra_composes(monkeypatch, file):
    group, hydras = file.parent.name, []
    add = "+" if group == "evaluation" else ""
    monkeypatch.setattr("sys.argv", ["train", f"{add}{group}={file.stem}"])
    run_command("train", JobConfig, hydras.append)
    assert [build(JobConfig, dotted(compose({group: file.stem})))] == hydras


def test_a_programs_values_are_taken_as_they_are():
    given = {"model": "paper", "data.input": Path("${a}/b.csv"), "data.rename": {"a.b": "buy"}}
    config = job_config(given | {"data.split": {"test": 0.2}})
    assert (config.data.input, config.data.rename) == ("${a}/b.csv", {"a.b": "buy"})
    assert (config.data.split.test, config.evaluation.metric) == (0.2, "auroc")
    assert not GlobalHydra.instance().is_initialized()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"train.stpes": 5}, "there is no setting train.stpes; did you mean train.steps"),
        ({"train.steps": "many"}, "train.steps: .* could not be converted to Integer"),
        ({"model": "papr"}, "model=papr does not exist; choose from"),
        ({"run.dir": "s3://bucket/run"}, "run.dir must be on a local"),
    ],
)
def test_a_bad_setting_is_a_user_error(given, message):
    with pytest.raises(UserError, match=message):
        job_config(given)
