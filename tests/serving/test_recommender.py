"""The exported model, through the Recommender and the commands that use it."""

import csv
import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import command, metrics, prepared, train

from dhsl_dist import Recommender
from dhsl_dist.data.config import SplitConfig
from dhsl_dist.errors import UserError
from dhsl_dist.preparation.generate import generate_shop


@pytest.fixture(scope="module")
def model(finished_run):
    return Recommender.load(finished_run)


@pytest.fixture(scope="module")
def log(shop):
    return pd.read_csv(shop.parent / "events.csv", dtype=str)


def items_of(table):
    return table["item"].to_pylist()


def test_lists_are_the_best_scores_without_anything_bought(model, log):
    items = np.array(model.items)
    for user in model.users[:20].to_pylist():
        scores = model.score([user] * len(items), items)
        bought = log.item[(log.user == user) & (log.behavior == "buy")]  # held-out ones too
        for keep_seen, masked in (
            (True, scores),
            (False, np.where(np.isin(items, bought), -np.inf, scores)),
        ):
            found = model.recommend(user, k=7, keep_seen=keep_seen)
            assert items_of(found) == items[np.argsort(-masked, kind="stable")[:7]].tolist()
            np.testing.assert_allclose(
                found["score"], np.sort(masked)[::-1][:7], rtol=1e-5, atol=1e-5
            )
            assert found["rank"].to_pylist() == list(range(1, 8))


@pytest.mark.parametrize("options", [{}, {"keep_seen": True}, {"only_new": True}])
def test_a_user_alone_gets_the_same_rows_as_in_a_batch(model, options):
    users = model.users[:50].to_pylist()
    alone = pa.concat_tables(model.recommend(user, **options) for user in users)
    assert alone == model.recommend(users, **options)


def test_a_prepared_filter_gives_the_lists_of_allowed(model):
    users, items = ["stranger", *model.users[:5].to_pylist()], model.items[::3]
    restricted = model.restrict(allowed=items)
    assert restricted.recommend(users) == model.recommend(users, allowed=items)
    assert restricted.similar_items(items[:2]) == model.similar_items(items[:2], allowed=items)
    assert set(items_of(restricted.recommend(users))) <= set(items.to_pylist())
    assert not set(items_of(model.recommend(users))) <= set(items.to_pylist())


def test_only_new_lists_what_a_user_never_touched(model, log):
    user = log.user.mode()[0]
    found = items_of(model.recommend(user, k=1000, only_new=True))
    assert set(found) == set(log.item) - set(log.item[log.user == user])


@pytest.mark.parametrize("form", [list, tuple, np.array, pd.Series, pa.array, iter])
def test_integer_ids_mean_their_text_in_any_container(model, form):
    users = model.users[:3].to_pylist()
    assert model.recommend(form([int(user) for user in users])) == model.recommend(users)


def test_empty_and_odd_requests(model):
    user, (a, b) = model.users[0].as_py(), model.items[:2].to_pylist()
    assert model.recommend([]).schema == model.recommend([user]).schema
    assert len(model.score([], [])) == len(model.similar_items([])) == 0
    assert len(model.recommend([user, "new"], allowed=[])) == 0
    assert sorted(items_of(model.recommend("new", allowed=[a, b, a]))) == sorted([a, b])
    assert sorted(items_of(model.recommend(user, allowed=[a, b], keep_seen=True))) == sorted([a, b])
    assert len(model.recommend([user, user], k=10**9, keep_seen=True)) == 2 * len(model.items)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.score(m.users[:1], ["nothing"]), "unknown item: 'nothing'"),
        (lambda m: m.score(["nobody"], m.items[:1]), "unknown user: 'nobody'"),
        (lambda m: m.score(m.users[:2], m.items[:1]), "2 users and 1 items"),
        (lambda m: m.similar_items(["nothing"]), "unknown item: 'nothing'"),
        (lambda m: m.recommend(["u"], allowed=["nothing"]), "unknown item: 'nothing'"),
        (lambda m: m.recommend([1.5]), "text or an exact whole number"),
        (lambda m: m.recommend(["u"], k=0), "k must be"),
        (lambda m: m.recommend(["u"], events={"user": ["u"], "item": [1]}), "behavior"),
        (lambda m: m.recommend("u", events={"user": ["u"], "item": [1], "behavior": ["x"]}), "'x'"),
    ],
)
def test_bad_requests_name_their_cause(model, call, message):
    with pytest.raises(UserError, match=message):
        call(model)


def test_an_unknown_user_gets_the_most_bought_items_marked_as_such(model, log):
    buyers = log[log.behavior == "buy"].groupby("item").user.nunique()
    found = model.recommend(["stranger", model.users[0].as_py()], k=5)
    assert buyers[items_of(found)[:5]].tolist() == buyers.nlargest(5).tolist()
    assert found["source"].to_pylist() == ["popular"] * 5 + ["model"] * 5


def test_a_new_user_with_anothers_events_gets_much_the_same_list(model, log):
    users = log.user.value_counts().index[100:200]
    events = log[log.user.isin(users)].assign(user=lambda rows: "new-" + rows.user)
    new = model.recommend("new-" + users, events=events).to_pandas()
    same = model.recommend(users).to_pandas().assign(user=lambda rows: "new-" + rows.user)
    assert set(new.source) == {"events"}
    assert len(new.merge(same, on=["user", "item"])) > 0.75 * len(same)


def test_new_events_join_a_users_history(model):
    user, other = model.users[:2].to_pylist()
    first, *_, last = items_of(model.recommend(user, k=100))
    events = {"user": [user] * 2, "item": [first, last], "behavior": ["BUY ", "cart"]}
    found = model.recommend([user, other], events=events)
    assert first not in items_of(found[:10])
    after = model.recommend(user, allowed=[last], events=events)["score"][0].as_py()
    assert after > model.score([user], [last])[0] + 1
    assert items_of(found[10:]) == items_of(model.recommend(other))


def stored_vectors(run, side):
    table = pq.read_table(run / "model" / side)
    return table["id"].to_pylist(), np.stack(table["vector"].to_numpy())


def test_similar_items_are_the_nearest_by_cosine(model, finished_run):
    ids, vectors = stored_vectors(finished_run, "items")
    unit = vectors[:, :-1] / np.linalg.norm(vectors[:, :-1], axis=1, keepdims=True)
    nearest = np.argsort(-unit @ unit[3])[1:6]
    found = model.similar_items(ids[3], k=5)
    assert found["similar"].to_pylist() == [ids[row] for row in nearest]
    np.testing.assert_allclose(found["score"], unit[nearest] @ unit[3], atol=1e-5)


def test_stored_vectors_order_untouched_items_as_the_model_does(model, finished_run, log):
    (users, queries), (items, vectors) = (
        stored_vectors(finished_run, s) for s in ("users", "items")
    )
    touched = set(log.item[log.user == users[0]])
    by_index = [
        items[row] for row in np.argsort(-vectors @ queries[0]) if items[row] not in touched
    ]
    assert by_index[:10] == items_of(model.recommend(users[0], allowed=by_index))


def test_a_moved_model_loads_without_the_trainers_dependencies(finished_run, model, tmp_path):
    moved = shutil.copytree(finished_run / "model", tmp_path / "elsewhere")
    program = (
        "import sys; from dhsl_dist import Recommender\n"
        "model = Recommender.load(sys.argv[1])\n"
        "assert not {'deepspeed', 'dask', 'hydra'} & set(sys.modules)\n"
        "print(model.recommend(model.users[:1])['item'].to_pylist())"
    )
    printed = subprocess.check_output([sys.executable, "-c", program, moved], text=True)
    assert printed.strip() == str(items_of(model.recommend(model.users[:1])))


def test_recommend_writes_the_same_file_on_three_ranks(finished_run, model, tmp_path):
    output = tmp_path / "top.parquet"
    done = command("recommend", f"run.dir={finished_run}", "k=300", f"output={output}", ranks=3)
    assert done.returncode == 0, done.stderr
    columns = ["user", "rank", "source"]
    found, expected = pq.read_table(output), model.recommend(model.users, k=300)
    assert found.select(columns) == expected.select(columns)
    np.testing.assert_allclose(found["score"], expected["score"], atol=1e-4)


def test_ids_that_look_like_formulas_stay_text_in_a_csv(finished_run, tmp_path):
    ids = ["=1+1", "@SUM(A1)", "+x", "-2+3", "-7", "007", 'a,"b']
    (tmp_path / "users.txt").write_text("\r\n".join([*ids, ""]), encoding="utf-8-sig")
    files = f"users_file={tmp_path}/users.txt", f"output={tmp_path}/top.csv"
    assert command("recommend", f"run.dir={finished_run}", "k=1", *files).returncode == 0
    written = [row["user"] for row in csv.DictReader((tmp_path / "top.csv").open())]
    assert written == ["'=1+1", "'@SUM(A1)", "'+x", "'-2+3", "-7", "007", 'a,"b']


def evaluated(run, output, *overrides, ranks=0):
    done = command("evaluate", f"run.dir={run}", f"output={output}", *overrides, ranks=ranks)
    assert done.returncode == 0, done.stderr
    assert "popularity" in done.stdout
    return json.loads(output.read_text())


def test_evaluate_repeats_the_runs_metrics_on_three_ranks(finished_run, tmp_path):
    found = evaluated(finished_run, tmp_path / "report.json", ranks=3)
    for split in ("valid", "test"):
        assert found[split] == pytest.approx(metrics(finished_run)[split], abs=1e-5)


@pytest.mark.parametrize("ranks", [0, 3])
def test_evaluate_on_a_brought_file_equals_plain_metrics(finished_run, model, log, tmp_path, ranks):
    test = log[log.behavior == "cart"][["user", "item"]].drop_duplicates()
    test = pd.concat(
        [test, pd.DataFrame({"user": ["new", test.user.iloc[0]], "item": ["0", "new"]})]
    )
    test.to_csv(tmp_path / "test.csv", index=False)
    found = evaluated(
        finished_run, tmp_path / "report.json", f"test={tmp_path}/test.csv", ranks=ranks
    )
    bought = set(log[log.behavior == "buy"][["user", "item"]].itertuples(index=False))
    new = test[[pair not in bought for pair in test.itertuples(index=False)]]
    assert found["test"]["repeat_fraction"] == pytest.approx(1 - len(new) / len(test))
    for prefix, pairs in (("", new), ("with_repeats/", test)):
        wanted = pairs.groupby("user").size()
        lists = model.recommend(wanted.index, keep_seen=bool(prefix)).to_pandas()
        recall = (lists.merge(pairs).groupby("user").size() / wanted).fillna(0).mean()
        assert found["test"][f"{prefix}recall@10"] == pytest.approx(recall)


@pytest.mark.parametrize(("behaviors", "target"), [(1, "view"), (12, "buy"), (12, "gift")])
def test_the_head_copes_with_one_behaviour_twelve_and_a_rare_target(tmp_path, behaviors, target):
    log = generate_shop(tmp_path, users=150, items=80, events=1500, behaviors=behaviors)
    for kind in ("time", "random"):
        data = prepared(log, tmp_path / f"{kind}-data", target=target, split=SplitConfig(kind=kind))
        run = train(data, tmp_path / kind, "train.steps=5", "model.backtest.steps=30")
        model = Recommender.load(run)
        top = model.recommend(model.users)
        assert len(top) == 10 * len(model.users)
        assert np.isfinite(top["score"]).all()
    assert metrics(run)["test"]["auroc"] > 0.6  # the last period may hold a single gift


def test_events_that_training_would_skip_are_skipped(tmp_path):
    rows = [(user, (user + n) % 9, "play", 5) for user in range(30) for n in range(3)]
    columns = ["user", "item", "behavior", "stars"]
    pd.DataFrame(rows, columns=columns).to_csv(tmp_path / "log.csv", index=False)
    data = prepared(tmp_path / "log.csv", tmp_path / "data", min_rating=4)
    model = Recommender.load(train(data, tmp_path / "run", "train.steps=0"))
    liked = [("new", 1, "play", 5)]
    others = [("new", 5, "dislike", 5), ("new", 7, "play", 1)]
    one, other = (
        model.recommend("new", events=pd.DataFrame(rows, columns=columns))
        for rows in (liked, liked + others)
    )
    assert one == other


PUBLIC_LOGS = {
    "logs/taobao.csv": ["data.columns={user:0,item:1,behavior:3}", "data.target=buy"],
    "logs/rees46.csv": ["data.target=purchase"],
    "logs/tianchi.csv": ["data.target=4"],
    "logs/diginetica.csv": [],
    "logs/online-retail": [],
    "paper/Amazon/amazon_edges.txt": [],
    "paper/Alibaba_s/alibaba_s.txt": ["data.columns={user:0,item:1,behavior:2}"],
}


@pytest.mark.parametrize("name", PUBLIC_LOGS)
def test_public_logs_train_and_recommend(real_data, tmp_path, name):
    settings = f"data.input={real_data / name}", "train.steps=3", *PUBLIC_LOGS[name]
    model = Recommender.load(train("null", tmp_path, *settings))
    top = model.recommend(model.users)
    assert len(top) == 10 * len(model.users)
    assert np.isfinite(top["score"]).all()
