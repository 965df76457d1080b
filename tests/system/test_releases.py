"""What a released version stored opens whole: datasets, runs, checkpoints and models."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import command, losses, metrics, train

from dhsl_dist import Recommender

RELEASE = Path(__file__).with_name("releases") / "0.1.0"
COMMON = """data.input=events.csv model.encoder.width=8 model.contrast.anchors=16
model.contrast.bank=32 train.steps=6 evaluation.every=3 checkpoint.keep=1"""
COMMANDS = {
    "default": f"{COMMON} run.dir=default data.target=buy",
    "paper": f"""{COMMON} run.dir=paper model=paper data.split.kind=time data.rename={{view:look}}
    data.item_attributes.input=items.csv""",
}

pytestmark = pytest.mark.parametrize("preset", COMMANDS)


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(RELEASE, tmp_path / "stored")


def assert_gives_the_releases_answers(model, preset, tolerance):
    for line in (RELEASE / f"{preset}-answers.jsonl").read_text().splitlines():
        call = json.loads(line)
        found, expected = getattr(model, call["method"])(**call["arguments"]), call["answer"]
        found = {"score": found} if call["method"] == "score" else found.to_pydict()
        np.testing.assert_allclose(found.pop("score"), expected.pop("score"), atol=tolerance)
        assert found == expected, call["arguments"]


def test_the_model_gives_the_same_lists_and_scores(preset):
    assert_gives_the_releases_answers(Recommender.load(RELEASE / preset), preset, 1e-5)


def test_the_dataset_trains(stored, tmp_path, preset):
    run = train(stored / preset / "data", tmp_path / "run", f"model={preset}", "train.steps=4")
    ours, theirs = Recommender.load(run), Recommender.load(stored / preset)
    assert len(losses(run)) == 4
    assert (ours.users, ours.items) == (theirs.users, theirs.items)
    assert metrics(run)["test"]["users"] == metrics(stored / preset)["test"]["users"]


def test_the_run_evaluates_to_its_recorded_metrics(stored, preset):
    done = command("evaluate", f"run.dir={preset}", "output=report.json", cwd=stored)
    assert done.returncode == 0, done.stderr
    found, recorded = json.loads((stored / "report.json").read_text()), metrics(stored / preset)
    for split in ("valid", "test"):
        shared = {name: found[split][name] for name in recorded[split]}
        assert shared == pytest.approx(recorded[split], abs=1e-4)


def test_the_command_that_started_the_run_resumes_it(stored, preset):
    done = command("train", *COMMANDS[preset].split(), cwd=stored)
    assert "Resuming after step 6" in done.stdout, done.stderr
    assert_gives_the_releases_answers(Recommender.load(stored / preset), preset, 1e-3)

    done = command("train", *COMMANDS[preset].split(), "train.steps=9", cwd=stored)
    assert done.returncode == 0, done.stderr
    found = losses(stored / preset)
    assert found[:6].tolist() == losses(RELEASE / preset).tolist()
    assert len(found) == 9
    assert found[6:].mean() == pytest.approx(found[3:6].mean(), rel=0.25)  # no fresh start
