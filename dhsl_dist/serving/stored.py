"""The exported model's format: Parquet for the users and items, JSON for the rest."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import torch
import torch.nn.functional as F
from torch import Tensor

from dhsl_dist.data.manifest import Manifest, read_versioned
from dhsl_dist.data.pairs import Pairs
from dhsl_dist.errors import UserError, require
from dhsl_dist.ranking.head.linear import LinearHead
from dhsl_dist.ranking.inputs import BehaviorRoles, Nodes, Users
from dhsl_dist.serving.ids import UNKNOWN
from dhsl_dist.storage.atomic import retired, sync, write_text

FORMAT, FORMAT_VERSION = "dhsl-dist model", 1
DESCRIPTION = "model.json"
ROW_GROUP = 2**16


@dataclass(frozen=True)
class StoredModel:
    user_ids: pa.Array
    item_ids: pa.Array
    users: Nodes
    items: Nodes
    history: Pairs
    behaviors: list[str]
    head: LinearHead
    fold_in: Tensor

    def users_at(self, rows: Tensor) -> Users:
        """A row of UNKNOWN gives a stranger, who has no embedding and no history."""
        history = self.history.of_users(rows)
        if UNKNOWN not in rows.numpy():
            return Users(self.users.take(rows), history)
        nodes, is_stranger = self.users.take(rows.clamp(min=0)), rows == UNKNOWN
        nodes.embeddings[is_stranger] = nodes.log_degrees[is_stranger] = 0
        return Users(nodes, history, is_stranger)

    @classmethod
    def read(cls, path: Path) -> "StoredModel":
        """From a run folder or its model/ folder."""
        places = (path, path / "model", retired(path / "model"), retired(path))
        folder = next((place for place in places if (place / DESCRIPTION).is_file()), None)
        if folder is None:
            raise UserError(f"{path} holds no exported model: has its training finished?")
        fields = read_versioned(folder / DESCRIPTION, FORMAT, FORMAT_VERSION)
        users, items = (_read_side(folder / side, fields[side]) for side in ("users", "items"))
        history = (pc.list_flatten(users[name]) for name in ("history_items", "history_behaviors"))
        owners = pc.list_parent_indices(users["history_items"]).cast(pa.int32())
        head = fields["head"]
        roles = BehaviorRoles(head["target"], head["signals"])
        return cls(
            users["id"].combine_chunks(),
            items["id"].combine_chunks(),
            _nodes(users),
            _nodes(items),
            Pairs(*(torch.tensor(column.to_numpy()) for column in (owners, *history))),
            fields["behaviors"],
            LinearHead(roles, items["log_degrees"].type.list_size, torch.tensor(head["weights"])),
            torch.tensor(fields["fold_in"]),
        )


def write_description(folder: Path, manifest: Manifest, head: LinearHead, fold_in: Tensor) -> None:
    fields = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "users": manifest.users,
        "items": manifest.items,
        "behaviors": list(manifest.behaviors),
        "target": manifest.target,
        "head": {
            "signals": head.roles.auxiliary,
            "target": head.roles.target,
            "weights": head.weights.tolist(),
        },
        "fold_in": fold_in.tolist(),
    }
    write_text(folder / DESCRIPTION, json.dumps(fields))


def write_users(
    folder: Path, part: int, ids: pa.ChunkedArray, users: Nodes, history: Pairs
) -> None:
    user, item, behaviors = (column.cpu().numpy() for column in vars(history).values())
    offsets = np.searchsorted(user, np.arange(len(ids) + 1))
    lists = {
        "history_items": pa.LargeListArray.from_arrays(offsets, item),
        "history_behaviors": pa.LargeListArray.from_arrays(offsets, behaviors),
    }
    _write_side(folder / "users", part, ids, users, F.pad(users.embeddings, (0, 1), value=1), lists)


def write_items(
    folder: Path, part: int, ids: pa.ChunkedArray, items: Nodes, head: LinearHead
) -> None:
    """With the last number, inner products with users order untouched items as the model does."""
    bias = head.item_factors(items).bias / head.untouched_weights.dot
    vectors = torch.column_stack([items.embeddings, bias])
    _write_side(folder / "items", part, ids, items, vectors, {})


def _write_side(
    folder: Path,
    part: int,
    ids: pa.ChunkedArray,
    nodes: Nodes,
    vectors: Tensor,
    more: dict[str, pa.Array],
) -> None:
    matrices = {"vector": vectors, "log_degrees": nodes.log_degrees}
    lists = {
        name: pa.FixedSizeListArray.from_arrays(matrix.cpu().numpy().ravel(), matrix.shape[1])
        for name, matrix in matrices.items()
    }
    folder.mkdir(exist_ok=True)
    path = folder / f"part-{part:05d}.parquet"
    pq.write_table(
        pa.table({"id": ids, **lists, **more}),
        path,
        ROW_GROUP,
        use_dictionary=False,
        compression="none",
        write_statistics=False,
        write_page_checksum=True,
    )
    sync(path)


def _read_side(folder: Path, rows: int) -> pa.Table:
    try:
        parts = [
            pq.ParquetFile(path, page_checksum_verification=True).read()
            for path in sorted(folder.glob("part-*.parquet"))
        ]
        table = pa.concat_tables(parts)
    except (OSError, pa.ArrowException) as error:
        raise UserError(f"{folder} is damaged: {error}") from error
    require(len(table) == rows, f"{folder} is incomplete: it has {len(table)} of {rows} rows")
    return table


def _nodes(table: pa.Table) -> Nodes:
    def matrix(name: str, columns: slice) -> Tensor:
        width = table[name].type.list_size
        chunks = [np.asarray(chunk.flatten()).reshape(-1, width) for chunk in table[name].chunks]
        return torch.from_numpy(np.concatenate([chunk[:, columns] for chunk in chunks]))

    return Nodes(matrix("vector", slice(-1)), matrix("log_degrees", slice(None)))
