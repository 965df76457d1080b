"""One rank's share of a prepared dataset: its users' edges, and its rows of the node tables."""

from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from torch import Tensor

from dhsl_dist.data.events import Events
from dhsl_dist.data.manifest import (
    LATER,
    TEST,
    TRAIN,
    VALID,
    Manifest,
    edges_dir,
    events_dir,
    nodes_dir,
)
from dhsl_dist.data.pairs import Pairs, target_bits
from dhsl_dist.data.sides import Sides
from dhsl_dist.errors import UserError, require
from dhsl_dist.parallel.shard import Shard
from dhsl_dist.parallel.world import World


@dataclass(frozen=True)
class DatasetShard:
    """In every `Pairs` here, users are local rows and items are global ids."""

    directory: Path
    manifest: Manifest
    shards: Sides[Shard]
    attributes: Sides[Tensor]  # [local nodes, width]; the width may be 0
    train: Pairs
    valid: Pairs
    test: Pairs
    export_only: Pairs  # only the exported model sees them
    events: Events | None  # all of them, if the manifest has a timeline; the pairs are their first

    @classmethod
    def load(cls, world: World, directory: Path) -> "DatasetShard":
        manifest = Manifest.read(directory)
        shards = Sides(Shard(world, manifest.users), Shard(world, manifest.items))
        splits = _read_edges(directory, manifest, shards.users)
        events = _read_events(directory, shards.users) if manifest.timeline else None
        pa.default_memory_pool().release_unused()
        widths = Sides(manifest.user_attributes, manifest.item_attributes)
        folders = Sides(nodes_dir(directory, "users"), nodes_dir(directory, "items"))
        attributes = folders.map(_read_attributes, shards, widths)
        pairs = splits[TRAIN], splits[VALID], splits[TEST], splits[LATER]
        return cls(directory, manifest, shards, attributes, *pairs, events)

    @property
    def world(self) -> World:
        return self.shards.users.world

    @property
    def target_bits(self) -> int:
        return target_bits(self.manifest.target_index)

    def read_ids(self, side: str) -> pa.ChunkedArray:
        """The users' own ids for this rank's rows of "users" or "items"."""
        shard = getattr(self.shards, side)
        return _read_range(nodes_dir(self.directory, side), "node", shard, ["id"])["id"]


def _read_range(folder: Path, key: str, shard: Shard, columns: list[str]) -> pa.Table:
    """Row-group statistics let the filter skip the other ranks' rows."""
    within = [(key, ">=", shard.start), (key, "<", shard.stop)]
    try:
        return pq.read_table(folder, columns=columns, filters=within, partitioning=None)
    except (OSError, pa.ArrowException) as error:
        raise UserError(f"cannot read {folder}; prepare the dataset again: {error}") from error


def _read_edges(directory: Path, manifest: Manifest, users: Shard) -> dict[int, Pairs]:
    parts: dict[int, list[Pairs]] = {TRAIN: [], VALID: [], TEST: [], LATER: []}
    rows = 0
    for behavior in range(len(manifest.behaviors)):
        columns = ["user", "item", "split"]
        table = _read_range(edges_dir(directory, behavior), "user", users, columns)
        user, item, split = (_tensor(table[name].to_numpy(), users.world) for name in columns)
        edges = Pairs(user - users.start, item, torch.full_like(item, 1 << behavior))
        rows += len(edges)
        for code, found in parts.items():
            found.append(edges[split == code])
    require(
        users.world.count(rows) >= sum(manifest.behaviors.values()),
        f"{directory} has fewer edges than its manifest lists: prepare the dataset again",
    )
    return {code: Pairs.merge(found) for code, found in parts.items()}


def _read_events(directory: Path, users: Shard) -> Events:
    names = [field.name for field in fields(Events)]
    table = _read_range(events_dir(directory), "user", users, names)
    events = Events(*(_tensor(table[name].to_numpy(), users.world) for name in names))
    events.user.sub_(users.start)
    return events


def _read_attributes(folder: Path, shard: Shard, width: int) -> Tensor:
    if not width:
        return torch.zeros(len(shard), 0, device=shard.world.device)
    column = _read_range(folder, "node", shard, ["attributes"])["attributes"].combine_chunks()
    return _tensor(np.asarray(column.flatten()), shard.world).view(len(shard), width)


def _tensor(values: np.ndarray, world: World) -> Tensor:
    return torch.tensor(values, device=world.device)
