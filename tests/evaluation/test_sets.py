"""`evaluate test=FILE` reads the file as the run's log was read."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from support import command, prepared, train

from dhsl_dist import Recommender
from dhsl_dist.data.config import ColumnsConfig


def ratings(seed, each):
    """Users of four tastes. The behaviour is in a column with an unusual name."""
    random, user = np.random.default_rng(seed), np.arange(200).repeat(each)
    columns = {
        "user": user,
        "item": user % 4 * 25 + random.integers(25, size=len(user)),
        "what": random.choice(["pv", "order"], len(user)),
        "rating": random.choice([1, 5], len(user)),
    }
    return pd.DataFrame(columns)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("settings")
    ratings(0, 30).to_csv(folder / "log.csv", index=False)
    settings = {"rename": {"pv": "view", "order": "buy"}, "min_rating": 4, "target": "buy"}
    data = prepared(
        folder / "log.csv", folder / "data", columns=ColumnsConfig(behavior="what"), **settings
    )
    return train(data, folder / "run", "train.steps=3", "evaluation.ks=[7,20]")


@pytest.mark.parametrize(
    ("overrides", "positive"),
    [
        ([], "what == 'order' and rating == 5"),
        (["data.min_rating=null"], "what == 'order'"),
        (["data.rename={pv:buy,order:view}"], "what == 'pv' and rating == 5"),
    ],
)
def test_the_runs_data_settings_hold_unless_overridden(run, tmp_path, overrides, positive):
    test = ratings(1, 6)
    spelled = test.assign(user=[f" {u}.0" if n % 2 else u for n, u in enumerate(test.user)])
    spelled.to_csv(tmp_path / "test.csv", index=False)
    (tmp_path / "report.json").write_text('{"test": {}, "rules": {}}')
    if overrides:  # the settings travel with the model
        run, overrides = (
            shutil.copytree(run / "model", tmp_path / "m"),
            [*overrides, "evaluation.ks=[7]"],
        )
    files = "test=test.csv", "output=report.json"
    done = command("evaluate", f"run.dir={run}", *files, *overrides, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "the best simple baseline" in done.stdout.splitlines()[-1]

    relevant = test.query(positive)[["user", "item"]].drop_duplicates().astype(str)
    wanted = relevant.groupby("user").size()
    lists = Recommender.load(run).recommend(wanted.index, k=7, keep_seen=True).to_pandas()
    recall = (lists.merge(relevant).groupby("user").size() / wanted).fillna(0).mean()
    found = json.loads((tmp_path / "report.json").read_text())["test"]
    assert found["with_repeats/users"] == len(wanted)
    assert found["with_repeats/recall@7"] == pytest.approx(recall)
