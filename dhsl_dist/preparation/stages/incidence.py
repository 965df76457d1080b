"""Step 3: split each partition's edges and events, and write them under their dense ids."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dhsl_dist.data.manifest import LATER, TEST, TRAIN, VALID, edges_dir, events_dir
from dhsl_dist.preparation.ids import checksum, rank, run_starts
from dhsl_dist.preparation.stages.edges import Edges, Graph
from dhsl_dist.preparation.stages.spill import Partition, atomically, gather, save
from dhsl_dist.preparation.stages.split import SplitEvents, Splitter

ROW_GROUP_ROWS = 2**18  # a rank skips, by their statistics, the groups outside its users
SPLITS = {"train": TRAIN, "valid": VALID, "test": TEST}


@dataclass(frozen=True)
class WrittenEdges:
    splits: dict[str, int]  # target pairs
    checksum: int
    target_events: int  # distinct by user, item and time
    last_time: int


def write_edges(
    part: Partition,
    graph: Graph,
    first_users: list[int],
    behaviors: list[int],
    splitter: Splitter,
    dataset: Path,
) -> WrittenEdges:
    edges = graph.edges(part)
    split, events = splitter.split(edges)
    user = edges.user + np.int32(first_users[part.number])
    item = graph.item_numbers(edges.item_keys).take(edges.item)
    total = 0
    for number, behavior in enumerate(behaviors):
        rows = np.flatnonzero(edges.behavior == behavior)
        columns = {"user": user[rows], "item": item[rows], "split": split[rows]}
        write_part(pa.table(columns), edges_dir(dataset, number), part)
        pair = columns["user"].astype(np.uint64) << np.uint64(32) | columns["item"].view(np.uint32)
        total += checksum(pair, columns["split"].view(np.uint8) + np.uint8((LATER + 1) * number))

    is_target, target_events, last_time = edges.is_target(splitter.target), 0, 0
    if events is not None:
        numbers = np.searchsorted(behaviors, np.arange(max(behaviors) + 1)).astype(np.int8)
        ends = {"user": user, "item": item, "behavior": numbers.take(edges.behavior)}
        columns = {name: values.take(events.edge) for name, values in ends.items()}
        total += _write_events(columns, events, dataset, part)
        moments = (
            values[is_target.take(events.edge)]
            for values in (columns["user"], columns["item"], events.time)
        )
        target_events, last_time = int(run_starts(*moments).sum()), int(events.time.max(initial=0))

    pairs = {name: _pairs(edges, is_target & (split == value)) for name, value in SPLITS.items()}
    _note_warmth(edges, split == TRAIN, pairs["test"], graph.path("warmth", part))
    return WrittenEdges(
        {name: len(rows) for name, rows in pairs.items()}, total, target_events, last_time
    )


def _write_events(
    columns: dict[str, np.ndarray], events: SplitEvents, dataset: Path, part: Partition
) -> int:
    """Returns their checksum."""
    table = pa.table(columns | {"time": events.time, "split": events.split})
    write_part(table, events_dir(dataset), part)
    pair = columns["user"].astype(np.uint64) << np.uint64(32) | columns["item"].view(np.uint32)
    kind = columns["behavior"].view(np.uint8) * np.uint8(LATER + 1) + events.split.view(np.uint8)
    return checksum(pair, events.time.view(np.uint64) * np.uint64(129) + kind)


def write_part(table: pa.Table, folder: Path, part: Partition) -> None:
    """Sorted integers are stored as differences, which takes about half the space."""
    deltas = {
        field.name: "DELTA_BINARY_PACKED"
        for field in table.schema
        if field.type in ("int32", "int64")
    }
    with atomically(folder / part.file_name, durable=True) as draft:
        pq.write_table(
            table,
            draft,
            ROW_GROUP_ROWS,
            use_dictionary=["split", "behavior"],
            column_encoding=deltas,
        )


def count_warm_test_pairs(part: Partition, graph: Graph) -> int:
    """Of the test pairs on this partition's items, those whose both ends are seen in training."""
    warmth = gather(graph.paths("warmth"), part)
    keys, trained, test_pairs = (column.to_numpy(zero_copy_only=False) for column in warmth.columns)
    _, item = rank(keys)
    return int(test_pairs[np.bincount(item, trained)[item] > 0].sum())


def _pairs(edges: Edges, chosen: np.ndarray) -> np.ndarray:
    """One of the chosen edges for each pair that has any."""
    rows = np.flatnonzero(chosen)
    return rows[run_starts(edges.user[rows], edges.item[rows])]


def _note_warmth(edges: Edges, is_train: np.ndarray, test_rows: np.ndarray, path: Path) -> None:
    """Tell each item's owner whether it is trained here, and its test pairs with trained users."""
    trained_user = np.bincount(edges.user[is_train], minlength=len(edges.user_keys)) > 0
    trained_item = np.bincount(edges.item[is_train], minlength=len(edges.item_keys)) > 0
    test_items = edges.item[test_rows[trained_user[edges.user[test_rows]]]]
    test_pairs = np.bincount(test_items, minlength=len(edges.item_keys)).astype(np.int32)
    save(path, key=edges.item_keys, trained=trained_item, test_pairs=test_pairs)
