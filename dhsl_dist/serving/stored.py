"""The exported model's format: Parquet for the users and items, JSON for the rest."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import torch
import torch.nn.functional as F
from torch import Tensor

from dhsl_dist.data.manifest import Manifest
from dhsl_dist.data.normalize import UNKNOWN, BehaviorRules
from dhsl_dist.data.pairs import Pairs
from dhsl_dist.errors import require
from dhsl_dist.parallel.world import World
from dhsl_dist.ranking.head.features import Features
from dhsl_dist.ranking.head.linear import LinearHead
from dhsl_dist.ranking.inputs import BehaviorRoles, Nodes, Users
from dhsl_dist.serving.folder import read_side, read_whole, write_index
from dhsl_dist.serving.ids import IdIndex
from dhsl_dist.storage.formats import Fields

ROW_GROUP = 2**16
MOST_STRING_BYTES = 2**31 - 2  # in one Arrow array of type `string`
# Of a dataset's settings, these say nothing about how a log's rows are read.
NOT_FOR_READING = ("split", "user_attributes", "item_attributes")


@dataclass(frozen=True)
class StoredModel:
    user_ids: IdIndex
    item_ids: IdIndex
    users: Nodes
    items: Nodes
    history: Pairs
    behaviors: list[str]
    head: LinearHead
    fold_in: Tensor
    data_settings: Fields  # the `data.*` settings that its log was read under
    fingerprint: str

    @cached_property
    def behavior_rules(self) -> BehaviorRules:
        return BehaviorRules.from_settings(self.data_settings)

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
        return read_whole(path, cls._from_index)

    @classmethod
    def _from_index(cls, fields: Fields) -> "StoredModel":
        users, items = read_side(fields, "users"), read_side(fields, "items")
        history = (pc.list_flatten(users[name]) for name in ("history_items", "history_behaviors"))
        owners = pc.list_parent_indices(users["history_items"]).cast(pa.int32())
        weights = Features(**{k: torch.tensor(v) for k, v in fields["head"]["weights"].items()})
        roles = BehaviorRoles(fields["head"]["target"], fields["head"]["auxiliary"])
        model = cls(
            IdIndex("user", _one_array(users["id"])),
            IdIndex("item", _one_array(items["id"])),
            _nodes(users),
            _nodes(items),
            Pairs(*(torch.tensor(column.to_numpy()) for column in (owners, *history))),
            fields["behaviors"],
            LinearHead(roles, weights.item_degrees.shape[1], torch.cat(weights, 1)),
            torch.tensor(fields["fold_in"]),
            fields["data_settings"],
            fields["fingerprint"],
        )
        if fields["files"] is None:  # with no checksums, only this ties the items to the head
            stored = _matrix(items, "vector", slice(-1, None))[:, 0]
            require(
                torch.allclose(stored, _bias_term(model.head, model.items), rtol=1e-3, atol=1e-4),
                f"{fields['folder']} is damaged: its items and model.json are of different models",
            )
        return model

    def require_on_all_ranks(self, world: World) -> None:
        same = len(set(world.texts(self.fingerprint))) == 1
        require(same, "the model was replaced while the ranks were loading it: try again")


def encode_users(ids: pa.ChunkedArray, users: Nodes, history: Pairs) -> pa.Buffer:
    user, item, behaviors = (column.cpu().numpy() for column in vars(history).values())
    offsets = np.searchsorted(user, np.arange(len(ids) + 1))
    lists = {
        "history_items": pa.LargeListArray.from_arrays(offsets, item),
        "history_behaviors": pa.LargeListArray.from_arrays(offsets, behaviors),
    }
    return _encode(ids, users, F.pad(users.embeddings, (0, 1), value=1), lists)


def encode_items(ids: pa.ChunkedArray, items: Nodes, head: LinearHead) -> pa.Buffer:
    return _encode(ids, items, torch.column_stack([items.embeddings, _bias_term(head, items)]), {})


def _bias_term(head: LinearHead, items: Nodes) -> Tensor:
    """As a vector's last number, it makes inner products order untouched items as `head` does."""
    return head.item_factors(items).bias / head.untouched_weights.dot


def write_description(
    folder: Path, manifest: Manifest, head: LinearHead, fold_in: Tensor, files: dict[str, str]
) -> None:
    """`files` has the SHA-256 of each part."""
    weights = {name: values.tolist() for name, values in head.named_weights._asdict().items()}
    settings = manifest.source["settings"]
    fields = {
        "users": manifest.users,
        "items": manifest.items,
        "behaviors": list(manifest.behaviors),
        "target": manifest.target,
        "data_settings": {key: settings[key] for key in settings if key not in NOT_FOR_READING},
        "head": vars(head.roles) | {"weights": weights},
        "fold_in": fold_in.tolist(),
        "files": files,
    }
    write_index(folder, fields)


def _encode(
    ids: pa.ChunkedArray, nodes: Nodes, vectors: Tensor, more: dict[str, pa.Array]
) -> pa.Buffer:
    matrices = {"vector": vectors, "log_degrees": nodes.log_degrees}
    lists = {
        name: pa.FixedSizeListArray.from_arrays(matrix.cpu().numpy().ravel(), matrix.shape[1])
        for name, matrix in matrices.items()
    }
    sink = pa.BufferOutputStream()
    pq.write_table(
        pa.table({"id": ids, **lists, **more}),
        sink,
        ROW_GROUP,
        use_dictionary=False,
        compression="none",
        write_statistics=False,
        write_page_checksum=True,
    )
    return sink.getvalue()


def _one_array(ids: pa.ChunkedArray) -> pa.Array:
    kind = pa.large_string() if ids.nbytes > MOST_STRING_BYTES else pa.string()
    return ids.cast(kind).combine_chunks()


def _nodes(table: pa.Table) -> Nodes:
    return Nodes(_matrix(table, "vector", slice(-1)), _matrix(table, "log_degrees", slice(None)))


def _matrix(table: pa.Table, name: str, columns: slice) -> Tensor:
    width = table[name].type.list_size
    chunks = [np.asarray(chunk.flatten()).reshape(-1, width) for chunk in table[name].chunks]
    return torch.from_numpy(np.concatenate([chunk[:, columns] for chunk in chunks]))
