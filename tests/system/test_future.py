"""The default model on logs with times or an order: trained on the past, judged on the future."""

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from safetensors.torch import load_file
from support import SMALL, losses, metrics, on_ranks, prepared, train, train_saying

from dhsl_dist import Recommender
from dhsl_dist.cli.command import job_settings
from dhsl_dist.data.config import ColumnsConfig, SplitConfig
from dhsl_dist.errors import UserError
from dhsl_dist.preparation.generate import DAYS, START, generate_shop

DAY = 86_400
END = START + DAYS * DAY
VALID_FROM, TEST_FROM = END - 14 * DAY, END - 7 * DAY
# A batch holds a part of the users, so steps read the cached convolution.
JOB = (
    "train.steps=12",
    "evaluation.every=6",
    "checkpoint.every=6",
    "model.history.timed_batch_users=500",
    "model.history.refresh=4",
    "model.history.spectral_width=8",
    "model.backtest.steps=40",
    "model.backtest.best_items=16",
)


def dataset(log, folder):
    folder.mkdir(exist_ok=True)
    log.to_parquet(folder / "log.parquet")
    split = SplitConfig(valid_from=VALID_FROM, test_from=TEST_FROM, kind="time")
    return prepared(
        folder / "log.parquet", folder / "data", target="buy", horizon="7d", split=split
    )


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    file = generate_shop(tmp_path_factory.mktemp("log"), users=900, items=200, events=30_000)
    return pd.read_parquet(file).astype({"user": str, "item": str})


@pytest.fixture(scope="module")
def data(log, tmp_path_factory):
    return dataset(log, tmp_path_factory.mktemp("timed"))


@pytest.fixture(scope="module")
def run(data):
    return train(data, data.parent / "run", *JOB)


@pytest.fixture(scope="module")
def model(run):
    return Recommender.load(run)


def test_the_model_beats_every_baseline_on_both_kinds_of_list(run):
    report = metrics(run)
    assert set(report["rules"]["test"]) == {"popularity", "trending", "history"}
    for rule in report["rules"]["test"].values():
        for name in ("ndcg@10", "with_repeats/ndcg@10"):
            assert report["test"][name] > rule[name]


def test_a_run_that_changes_its_ranks_and_zero_stage_midway_gives_one_ranks_model(
    data, run, model, tmp_path
):
    train(data, tmp_path, *JOB, "train.steps=6", ranks=3)
    assert "after step 6" in train_saying(data, tmp_path, *JOB, "deepspeed=zero2", ranks=2)
    np.testing.assert_allclose(losses(tmp_path), losses(run), rtol=1e-4)
    assert metrics(tmp_path)["test"] == pytest.approx(metrics(run)["test"], abs=0.01)
    pairs = model.users[:150], model.items[:150]
    np.testing.assert_allclose(
        Recommender.load(tmp_path).score(*pairs), model.score(*pairs), atol=0.02
    )


@pytest.mark.parametrize("cut", [VALID_FROM, TEST_FROM])
def test_events_after_a_cut_change_nothing_that_judges_the_period_before_it(
    log, run, model, tmp_path, cut
):
    changed, later = log.copy(), log.time >= cut
    changed.loc[later, "item"] = np.roll(log.item[later], 1000)
    other = train(dataset(changed, tmp_path), tmp_path / "run", *JOB)
    assert losses(other).tolist() == losses(run).tolist()
    ours, theirs = (load_file(max(r.glob("checkpoints/*/*.safetensors"))) for r in (run, other))
    # Validation chooses the best model, so that may depend on the validation period.
    judged = [name for name in ours if cut == TEST_FROM or not name.startswith("best/")]
    assert all(ours[name].equal(theirs[name]) for name in judged)
    assert (metrics(other)["valid"] == metrics(run)["valid"]) == (cut == TEST_FROM)
    assert metrics(other)["test"] != metrics(run)["test"]


def test_the_encoder_never_trains_on_the_period_that_labels_the_head(log, run, tmp_path):
    changed, labels = log.copy(), log.time.between(VALID_FROM - 7 * DAY, VALID_FROM - 1)
    changed.loc[labels, "item"] = np.roll(log.item[labels], 1000)
    other = train(dataset(changed, tmp_path), tmp_path / "run", *JOB)
    assert losses(other).tolist() == losses(run).tolist()


def test_the_exported_model_has_learned_from_the_held_out_periods(log, tmp_path):
    """Two launches in the last week, of which the second follows the first."""
    buyers = log.user.drop_duplicates()[:200]
    launch = [
        pd.DataFrame({"user": buyers, "item": item, "behavior": "buy", "time": END - days * DAY})
        for item, days in (("console", 3), ("game", 2))
    ]
    data = dataset(pd.concat([log, *launch]), tmp_path)
    visits = {"user": ["a", "b"], "item": ["console", "game"], "behavior": ["buy"] * 2}
    leads = []
    for fraction in (0, 3):
        run = train(data, tmp_path / str(fraction), *JOB, f"model.final_fit={fraction}")
        model = Recommender.load(run)
        found = model.recommend(["a", "b"], allowed=visits["item"], events=visits)
        leads.append(found["score"][0].as_py() - found["score"][1].as_py())
    assert leads[1] > leads[0] + 0.1  # the graph has no direction, so only training can tell
    assert model.recommend("a", k=1, events=visits)["item"].to_pylist() == ["game"]
    assert metrics(tmp_path / "0") == metrics(run)


@pytest.mark.parametrize("options", [{}, {"keep_seen": True}])
@pytest.mark.parametrize(
    "spell", [int, lambda t: pd.Timestamp(t, unit="s"), lambda t: str(pd.Timestamp(t, unit="s"))]
)
def test_events_give_the_list_that_they_would_in_the_stored_history(model, log, options, spell):
    users = log.user.drop_duplicates()[:40]
    events = log[log.user.isin(users)].sample(frac=1, random_state=0)
    events = events.assign(time=events.time.map(spell))
    expected = model.recommend(users, **options)
    as_new = model.recommend("n" + users, events=events.assign(user="n" + events.user), **options)
    sent_twice = model.recommend(users, events=events[::2], **options)
    for found in (as_new, sent_twice):
        assert found["item"] == expected["item"]
        np.testing.assert_allclose(found["score"], expected["score"], atol=1e-3)


def test_events_without_times_happen_now_in_the_order_given(model):
    items = model.items[:3].to_pylist()
    visit = {"user": ["new"] * 3, "item": items, "behavior": ["view"] * 3}
    stated = model.recommend("new", events=visit | {"time": [END - 2, END - 1, END]})
    np.testing.assert_allclose(
        model.recommend("new", events=visit)["score"], stated["score"], atol=0.02
    )
    backwards = model.recommend("new", events=visit | {"item": items[::-1]})
    assert not np.allclose(backwards["score"], stated["score"], atol=0.02)
    with pytest.raises(UserError, match="'01/02/2024' in events is unreadable or ambiguous"):
        model.recommend("new", events=visit | {"time": ["01/02/2024"] * 3})


def test_a_stranger_gets_what_is_trending(model, log):
    bought = log[log.behavior == "buy"].drop_duplicates()
    trend = (0.5 ** ((END - bought.time) / (7 * DAY / 4))).groupby(bought.item).sum()
    assert model.recommend("stranger", k=5)["item"].to_pylist() == list(trend.nlargest(5).index)


def test_repeats_compete_with_new_items(model, log):
    lists = model.recommend(model.users, keep_seen=True).to_pandas()
    bought = log[log.behavior == "buy"][["user", "item"]].drop_duplicates().assign(repeat=True)
    repeat = lists.merge(bought, how="left").repeat.notna().groupby(lists.user)
    in_order = repeat.apply(lambda flags: flags.is_monotonic_decreasing)
    assert 0 < repeat.mean().mean() < 1
    assert not in_order.all()  # a new item outranks a repeat


def test_stored_vectors_order_untouched_items_as_the_model_does(run, model, log):
    users, items = (pq.read_table(run / "model" / side).to_pandas() for side in ("users", "items"))
    scores = np.stack(items.vector) @ users.vector[0]
    touched = set(log.item[log.user == users.id[0]])
    expected = [item for item in items.id[np.argsort(-scores)] if item not in touched][:10]
    assert model.recommend(users.id[0], only_new=True)["item"].to_pylist() == expected


def test_an_ordered_log_teaches_what_comes_next(tmp_path):
    """Each user walks one way round a ring of items, so only the order tells the next one."""
    starts = np.random.default_rng(0).integers(40, size=400)
    rows = [(user, (start + n) % 40, n) for user, start in enumerate(starts) for n in range(7)]
    pd.DataFrame(rows, columns=["user", "item", "place"]).to_csv(tmp_path / "log.csv", index=False)
    data = prepared(tmp_path / "log.csv", tmp_path / "data", columns=ColumnsConfig(order="place"))
    settings = "train.steps=30", "evaluation.ks=[1,20]", "model.backtest.steps=40"
    run = train(data, tmp_path / "run", *settings, ranks=2)
    assert metrics(run)["test"]["hit@1"] > 0.9
    visit = {"user": ["new"] * 3, "item": [12, 10, 11], "place": [30, 5, 8]}
    assert Recommender.load(run).recommend("new", 1, events=visit)["item"].to_pylist() == ["13"]


def test_empty_requests_and_events_of_other_users_change_nothing(model):
    user = model.users[:1]
    others = {"user": ["other"], "item": model.items[:1], "behavior": ["buy"], "time": [END]}
    for events in (others, {name: [] for name in others}):
        assert model.recommend(user, events=events)["item"] == model.recommend(user)["item"]
    assert len(model.recommend([], keep_seen=True)) == len(model.score([], [])) == 0


def _train_until_the_final_fit(world, settings):
    from dhsl_dist.training import job

    said = []
    config = job_settings(*SMALL, *settings)
    return job.train(config, world, said.append, stop_requested=lambda: "more step" in said[-1])


def test_a_job_that_stops_in_the_final_fit_resumes_to_the_same_model(data, run, tmp_path):
    settings = f"data.dir={data}", f"run.dir={tmp_path}", *JOB
    assert on_ranks(1, _train_until_the_final_fit, settings) == [False]
    assert not (tmp_path / "model").exists()
    ours, theirs = (r / "model/model.json" for r in (train(data, tmp_path, *JOB), run))
    assert ours.read_bytes() == theirs.read_bytes()  # it has the checksums of the other files
