import numpy as np
from prepare_support import nodes, prepared, random_events, stored_events, write_csv
from support import on_ranks

from dhsl_dist.data.dataset_shard import DatasetShard
from dhsl_dist.data.manifest import TEST, TRAIN, VALID


def load(world, directory):
    shard = DatasetShard.load(world, directory)
    start, events = shard.shards.users.start, shard.events
    columns = events.user + start, events.time, events.item, events.behavior, events.split
    pairs = [
        np.column_stack([part.user + start, part.item]).tolist()
        for part in (shard.train, shard.valid, shard.test)
    ]
    return np.column_stack(columns).tolist(), *pairs


def test_ranks_hold_all_events_in_order_and_each_pair_in_its_first_period(tmp_path):
    log = write_csv(tmp_path / "log.csv", random_events(1500))
    dataset = prepared(log, tmp_path / "out", partition_rows=400)
    by_rank = on_ranks(3, load, dataset.path)
    events, *pairs = ([row for rows in part for row in rows] for part in zip(*by_rank, strict=True))
    users, items = (nodes(dataset.path, side)["id"] for side in ("users", "items"))
    names = list(dataset.manifest.behaviors)
    assert events == sorted(events)
    assert {(users[u], items[i], names[b], t): s for u, t, i, b, s in events} == stored_events(
        dataset
    )
    first = {(user, item): split for user, _, item, _, split in reversed(events)}
    for split, found in zip((TRAIN, VALID, TEST), pairs, strict=True):
        assert found == sorted([*pair] for pair in first if first[pair] == split) != []
