"""Filters and splits, against plain Python over the rows."""

from collections import Counter, defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from prepare_support import prepared, random_events, stored_events, triples, write_csv

from dhsl_dist.data.manifest import LATER, TEST, TRAIN, VALID
from dhsl_dist.errors import UserError

# No two events share a time, so that "the last" needs no tie-break.
EVENTS = [(*event[:3], 1_700_000_000 + n) for n, event in enumerate(random_events(6000))]
RANDOM = {"kind": "random"}
PARTITIONED = {"partition_rows": 2000, "block_bytes": 60_000}


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return write_csv(tmp_path_factory.mktemp("log") / "log.csv", EVENTS[::-1])


def first_times(target):
    """When each edge was first seen; without a target, when its pair was."""
    first = {}
    for event in EVENTS:
        first.setdefault(event[: 3 if target else 2], event[3])
    return {edge: first[edge[: 3 if target else 2]] for edge in triples(EVENTS)}


def expected_splits(target, period):
    """`period(edge, time)` is a moment's split. An edge that trails its pair's period is LATER."""
    own = first_times("any")
    return {
        edge: LATER if period(edge, own[edge]) > period(edge, time) else period(edge, time)
        for edge, time in first_times(target).items()
    }


def assert_counts_match(dataset):
    target = dataset.manifest.target
    wanted = {(*edge[:2], s) for edge, s in dataset.edges.items() if target in (None, edge[2])}
    counts = Counter(split for *_, split in wanted)
    assert list(dataset.manifest.splits.values()) == [counts[TRAIN], counts[VALID], counts[TEST]]
    users, items, _ = map(
        set, zip(*(e for e, s in dataset.edges.items() if s == TRAIN), strict=True)
    )
    cold = sum(s == TEST and not (user in users and item in items) for user, item, s in wanted)
    assert dataset.manifest.summary["cold_test_pairs"] == cold


def test_a_held_out_pair_is_unseen_in_every_behaviour(log, tmp_path):
    dataset = prepared(log, tmp_path / "a", split=RANDOM, **PARTITIONED)
    assert len({(*edge[:2], s) for edge, s in dataset.edges.items()}) == dataset.manifest.pairs
    shares = [count / dataset.manifest.pairs for count in dataset.manifest.splits.values()]
    assert shares == pytest.approx([0.85, 0.05, 0.1], abs=0.02)
    assert_counts_match(dataset)
    other_seed = prepared(log, tmp_path / "b", seed=1, split=RANDOM)
    assert other_seed.edges != dataset.edges
    assert other_seed.manifest.fingerprint != dataset.manifest.fingerprint


def test_with_a_target_only_its_edges_are_held_out(log, tmp_path):
    dataset = prepared(
        log, tmp_path, target="Buy", split=RANDOM | {"valid": 0, "test": 0.3}, **PARTITIONED
    )
    held_out = {(edge[2], split) for edge, split in dataset.edges.items() if split != TRAIN}
    assert held_out == {("buy", TEST)}
    assert_counts_match(dataset)


@pytest.mark.parametrize("target", [None, "buy"])
def test_a_time_cut_by_shares(target, log, tmp_path):
    dataset = prepared(log, tmp_path, target=target, split={"test": 0.1}, **PARTITIONED)
    first = first_times(target)
    times = sorted({time for edge, time in first.items() if target in (None, edge[2])})
    tests, valids = round(0.1 * len(times)), round(0.05 * len(times))
    cuts = times[-tests - valids], times[-tests]
    expected = expected_splits(target, lambda _, time: sum(time >= cut for cut in cuts))
    assert dataset.edges == expected
    assert (LATER in expected.values()) == (target is None)
    assert_counts_match(dataset)


@pytest.mark.parametrize(("split", "fraction"), [({}, 0.01), ({"valid": 0.2}, 0.2)])
def test_a_large_log_gives_less_to_validation_unless_asked(
    split, fraction, log, tmp_path, monkeypatch
):
    pairs = len({event[:2] for event in EVENTS})
    monkeypatch.setattr("dhsl_dist.data.config.MOST_VALID_PAIRS", pairs // 100)
    held_out = prepared(log, tmp_path, split=RANDOM | split).manifest.splits["valid"]
    assert held_out / pairs == pytest.approx(fraction, rel=0.4)


def test_a_time_cut_by_dates(log, tmp_path):
    split = {"kind": "time", "valid_from": 1_700_002_000, "test_from": "2023-11-15T00:20:00+01:00"}
    dataset = prepared(log, tmp_path, target="buy", split=split)
    cuts = 1_700_002_000, 1_700_004_000
    assert dataset.edges == {e: sum(t >= c for c in cuts) for e, t in first_times("buy").items()}


@pytest.mark.parametrize("target", [None, "buy"])
@pytest.mark.parametrize("how", [{"split": {"kind": "last"}}, {"columns": {"order": "time"}}])
def test_leaving_the_last_visits_out_hides_all_that_follows(target, how, tmp_path):
    events = [(*event[:3], event[3] // 400 - 4_250_005) for event in EVENTS]  # ties, and below 0
    log = write_csv(tmp_path / "log.csv", events)
    dataset = prepared(log, tmp_path / "out", target=target, **how, **PARTITIONED)
    visits, target_visits = defaultdict(set), defaultdict(set)
    for user, _, behavior, time in events:
        visits[user].add(time)
        if target in (None, behavior):
            target_visits[user].add(time)

    def period(user, time):
        held_out = sorted(target_visits[user])[1:][::-1]  # the first always stays
        reached = [s for s, cut in zip((TEST, VALID), held_out, strict=False) if time >= cut]
        return reached[0] if reached else TRAIN

    assert stored_events(dataset) == {
        (user, item, behavior, sorted(visits[user]).index(time)): period(user, time)
        for user, item, behavior, time in events
    }
    assert dataset.edges == expected_splits(
        target, lambda edge, time: period(edge[0], time // 400 - 4_250_005)
    )
    assert dataset.manifest.timeline.kind == "order"
    assert_counts_match(dataset)


def test_the_row_split_holds_an_edge_out_only_with_all_its_rows(tmp_path):
    rows = [
        (n, n % 50, behavior, 0) for n in range(3000) for behavior in ("once", "twice", "twice")
    ]
    split = {"kind": "rows", "valid": 0, "test": 0.5}
    dataset = prepared(write_csv(tmp_path / "log.csv", rows), tmp_path / "out", split=split)
    tested = Counter(edge[2] for edge, split in dataset.edges.items() if split == TEST)
    assert [tested["once"] / 3000, tested["twice"] / 3000] == pytest.approx([0.5, 0.25], abs=0.03)
    assert_counts_match(dataset)


@pytest.mark.parametrize("kind", ["random", "time", "last"])
def test_one_user_who_has_every_item(kind, tmp_path):
    log = write_csv(tmp_path / "log.csv", [("ann", n, "buy", n) for n in range(40)])
    dataset = prepared(log, tmp_path / "out", split={"kind": kind}, partition_rows=10)
    assert (dataset.manifest.users, dataset.manifest.items, len(dataset.edges)) == (1, 40, 40)
    assert_counts_match(dataset)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "by"}, "data.target=by .* buy, cart, view"),
        ({"split": {"kind": "time", "test_from": "2001-01-01"}}, "nothing to train on"),
        ({"split": {"kind": "time", "test_from": "soon"}}, "data.split.test_from=soon"),
        (
            {"split": {"kind": "time", "valid_from": "2040-01-01", "test": 0.1}},
            "valid_from is after",
        ),
        ({"min_user_interactions": 999}, "leave nothing"),
        ({"min_rating": 4}, "which column is the rating"),
    ],
)
def test_settings_that_the_log_cannot_meet(options, message, log, tmp_path):
    with pytest.raises(UserError, match=message):
        prepared(log, tmp_path / "out", **options)


def test_behaviours_are_renamed_and_then_chosen(log, tmp_path):
    dataset = prepared(log, tmp_path, rename={"Cart": 4, "buy": 4, "fav": 4}, keep=4, target=4)
    assert dataset.edges.keys() == {(*e[:2], "4") for e in EVENTS if e[2] != "view"}
    assert dataset.manifest.rows_skipped == sum(event[2] == "view" for event in EVENTS)
    assert "data.rename names 'fav'" in dataset.report


def test_a_minimum_rating(tmp_path):
    rows = [(1, n, rating) for n, rating in enumerate(["5", "3.5", "4.0", "", "10"])]
    log = write_csv(tmp_path / "log.csv", rows, ("userId", "movieId", "rating"))
    dataset = prepared(log, tmp_path / "out", min_rating=4)
    assert {item for _, item, _ in dataset.edges} == {"0", "2", "4"}
    write_csv(log, [*rows, (1, 9, "good")], ("userId", "movieId", "rating"))
    with pytest.raises(UserError, match="line 7: 'good' is not a number"):
        prepared(log, tmp_path / "out", min_rating=4)


edges = st.tuples(st.sampled_from("abcdefgh"), st.sampled_from("stuvwxyz"), st.sampled_from("12"))


@settings(max_examples=12, deadline=None, derandomize=True, database=None)
@given(st.lists(edges, min_size=12, max_size=30), st.integers(1, 3), st.integers(2, 3))
def test_minimum_interactions_leave_the_core(rows, least_items, least_users):
    rows = rows + [(user, item, "1") for user in "abc" for item in "stu"]  # never empty
    core, before = {row[:2] for row in rows}, None
    while core != before:
        items, users = (Counter(pair[end] for pair in core) for end in (0, 1))
        before = core
        core = {(u, i) for u, i in core if items[u] >= least_items and users[i] >= least_users}
    with TemporaryDirectory() as folder:
        dataset = prepared(
            write_csv(Path(folder, "log.csv"), rows, ("user", "item", "event")),
            Path(folder, "out"),
            min_user_interactions=least_items,
            min_item_interactions=least_users,
            partition_rows=20,
        )
    assert dataset.edges.keys() == {row for row in rows if row[:2] in core}
    assert dataset.manifest.users == len({user for user, _ in core})
    assert dataset.manifest.items == len({item for _, item in core})
