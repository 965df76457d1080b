"""Write the exported model. Each rank writes its own rows, a batch of users at a time."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import safetensors.torch
import torch
from torch import Tensor

from dhsl_dist.evaluation.snapshot import Snapshot
from dhsl_dist.ranking.fold_in import fit_fold_in
from dhsl_dist.ranking.head.features import profiles
from dhsl_dist.ranking.head.linear import LinearHead
from dhsl_dist.ranking.head.temporal import TemporalHead
from dhsl_dist.ranking.inputs import Nodes
from dhsl_dist.serving.folder import sha256, write_index
from dhsl_dist.storage.atomic import sync
from dhsl_dist.storage.formats import Fields
from dhsl_dist.storage.formats.model import USER_ENCODER
from dhsl_dist.training.together import writing_together

PROJECTOR_ITEMS = 2000
FOLD_IN_USERS = 200_000
BATCH_ROWS = 2**16
# Of a dataset's settings, these say nothing about how a log's rows are read.
NOT_FOR_READING = ("split", "user_attributes", "item_attributes")


def export(snapshot: Snapshot, head: LinearHead | TemporalHead, folder: Path) -> None:
    data, items = snapshot.observed.data, snapshot.items
    world, name = data.world, f"part-{data.world.rank:05d}.parquet"
    side = snapshot.user_side
    states = {} if isinstance(side, Tensor) else _matrices(state=side.states)
    item_table = _table(data.read_ids("items"), head.index_vectors(items), items, **states)
    # In memory first: embedding users needs the other ranks, which a failed write would strand.
    parts = {
        f"users/{name}": _parquet(_user_tables(snapshot, head)),
        f"items/{name}": _parquet([item_table]),
    }
    fields = _description(snapshot, head)
    if world.is_main and not isinstance(side, Tensor):
        parts[USER_ENCODER] = safetensors.torch.save(side.encoder.state_dict())
    sums = world.texts(json.dumps({path: sha256(content) for path, content in parts.items()}))
    with writing_together(world, folder) as draft:
        for path, content in parts.items():
            (draft / path).parent.mkdir(exist_ok=True)
            (draft / path).write_bytes(content)
            sync(draft / path)
        if world.is_main:
            files = {path: found for text in sums for path, found in json.loads(text).items()}
            write_index(draft, fields | {"files": files})


def _description(snapshot: Snapshot, head: LinearHead | TemporalHead) -> Fields:
    manifest, clock = snapshot.observed.data.manifest, snapshot.observed.history.clock
    settings, side = manifest.source["settings"], snapshot.user_side
    return {
        "users": manifest.users,
        "items": manifest.items,
        "behaviors": list(manifest.behaviors),
        "target": manifest.target,
        "data_settings": {key: settings[key] for key in settings if key not in NOT_FOR_READING},
        "clock": clock and clock._asdict(),
        "head": {"kind": head.KIND, **vars(head.roles), **head.describe()},
        "user_encoder": None if isinstance(side, Tensor) else asdict(side.encoder.shape),
        "fold_in": _fit_fold_in(snapshot).tolist() if isinstance(side, Tensor) else None,
    }


def _user_tables(snapshot: Snapshot, head: LinearHead | TemporalHead) -> Iterator[pa.Table]:
    data = snapshot.observed.data
    shard, ids = data.shards.users, data.read_ids("users")
    for first in range(0, max(shard.sizes), BATCH_ROWS):  # as many batches on every rank
        rows = (shard.ids() - shard.start)[first : first + BATCH_ROWS]
        users = snapshot.users(rows)
        vectors = head.index_queries(users.nodes)
        pairs, attributes = users.history, data.attributes.users[rows]
        lists = _lists(
            len(rows), pairs.user, history_items=pairs.item, history_behaviors=pairs.behaviors
        )
        if users.timed is not None:
            events = users.timed.timed_events
            columns = {"items": events.item, "behaviors": events.behavior, "times": events.time}
            lists |= _lists(len(rows), events.user, **{f"event_{k}": v for k, v in columns.items()})
        more = _matrices(attributes=attributes) | lists
        yield _table(ids[first : first + BATCH_ROWS], vectors, users.nodes, **more)


def _table(ids: pa.ChunkedArray, vectors: Tensor, nodes: Nodes, **more: pa.Array) -> pa.Table:
    matrices = _matrices(vector=vectors, log_degrees=nodes.log_degrees, features=nodes.features)
    return pa.table({"id": ids, **matrices, **more})


def _matrices(**matrices: Tensor) -> dict[str, pa.Array]:
    return {
        name: pa.FixedSizeListArray.from_arrays(matrix.cpu().numpy().ravel(), matrix.shape[1])
        for name, matrix in matrices.items()
        if matrix.shape[1]
    }


def _lists(rows: int, owners: Tensor, **columns: Tensor) -> dict[str, pa.Array]:
    offsets = np.searchsorted(owners.cpu().numpy(), np.arange(rows + 1))
    return {
        name: pa.LargeListArray.from_arrays(offsets, values.cpu().numpy())
        for name, values in columns.items()
    }


def _parquet(tables: Iterable[pa.Table]) -> pa.Buffer:
    sink, writer = pa.BufferOutputStream(), None
    for table in tables:
        writer = writer or pq.ParquetWriter(
            sink,
            table.schema,
            use_dictionary=False,
            compression="none",
            write_statistics=False,
            write_page_checksum=True,
        )
        writer.write_table(table, BATCH_ROWS)
    assert writer is not None
    writer.close()
    return sink.getvalue()


def _fit_fold_in(snapshot: Snapshot) -> Tensor:
    shard = snapshot.observed.data.shards.users
    users = snapshot.users(shard.spread(FOLD_IN_USERS))
    items, rows = snapshot.catalogue.fetch(snapshot.items, users.history.item)
    profile = profiles(replace(users.history, item=rows), len(users), items)
    return fit_fold_in(shard.world, profile, users.nodes.embeddings)


def item_sample(snapshot: Snapshot) -> tuple[Tensor, list[str]]:
    """The embeddings and ids of rank 0's most popular items, for TensorBoard's projector."""
    items = snapshot.items
    rows = torch.topk(items.log_degrees[:, 0], min(PROJECTOR_ITEMS, len(items.embeddings))).indices
    ids = snapshot.observed.data.read_ids("items").take(rows.cpu().numpy())
    return items.embeddings[rows].cpu(), ids.to_pylist()
