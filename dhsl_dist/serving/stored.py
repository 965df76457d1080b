"""An exported model in memory, and how it is read from its folder."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import safetensors.torch
import torch
from torch import Tensor

from dhsl_dist.data.events import Events
from dhsl_dist.data.history import Clock, History
from dhsl_dist.data.normalize import UNKNOWN, BehaviorRules
from dhsl_dist.data.pairs import Pairs
from dhsl_dist.errors import require
from dhsl_dist.model.history_encoder import UserEncoder, UserShape
from dhsl_dist.parallel.world import World
from dhsl_dist.ranking.head.linear import LinearHead
from dhsl_dist.ranking.head.temporal import TemporalHead
from dhsl_dist.ranking.inputs import BehaviorRoles, Nodes, Users
from dhsl_dist.ranking.users import UserEmbedder
from dhsl_dist.serving.folder import read_file, read_side, read_whole
from dhsl_dist.serving.ids import IdIndex
from dhsl_dist.storage.formats import Fields
from dhsl_dist.storage.formats.model import USER_ENCODER

MOST_STRING_BYTES = 2**31 - 2  # in one Arrow array of type `string`


@dataclass(frozen=True)
class StoredModel:
    user_ids: IdIndex
    item_ids: IdIndex
    users: Nodes
    items: Nodes
    user_attributes: Tensor
    history: History
    behaviors: list[str]
    head: LinearHead | TemporalHead
    embedder: UserEmbedder | Tensor  # for a model with a user table, its fold-in matrix
    data_settings: Fields  # the `data.*` settings that its log was read under
    fingerprint: str

    @cached_property
    def behavior_rules(self) -> BehaviorRules:
        return BehaviorRules.from_settings(self.data_settings)

    def users_at(self, rows: Tensor) -> Users:
        """A row of UNKNOWN gives a stranger, who has no embedding and no history."""
        history = self.history.of_users(rows)
        if UNKNOWN not in rows.numpy():
            return Users.of(self.users.take(rows), history)
        nodes, is_stranger = self.users.take(rows.clamp(min=0)), rows == UNKNOWN
        for table in nodes:
            table[is_stranger] = 0
        return Users.of(nodes, history, is_stranger)

    @classmethod
    def read(cls, path: Path) -> "StoredModel":
        """From a run folder or its model/ folder."""
        return read_whole(path, cls._from_index)

    @classmethod
    def _from_index(cls, fields: Fields) -> "StoredModel":
        users, items, head = read_side(fields, "users"), read_side(fields, "items"), _head(fields)
        user_nodes, item_nodes = _nodes(users), _nodes(items)
        if isinstance(head, TemporalHead):  # a stored vector is a query, with the gates in it
            user_nodes.embeddings.div_(head.query_scales(user_nodes)[0])
        elif fields["files"] is None:  # with no checksums, only this ties the items to the head
            stored = _matrix(items, "vector", slice(-1, None))[:, 0]
            require(
                torch.allclose(stored, head.index_vectors(item_nodes)[:, -1], rtol=1e-3, atol=1e-4),
                f"{fields['folder']} is damaged: its items and model.json are of different models",
            )
        return cls(
            IdIndex("user", _one_array(users["id"])),
            IdIndex("item", _one_array(items["id"])),
            user_nodes,
            item_nodes,
            _matrix(users, "attributes"),
            _history(users, fields["clock"]),
            fields["behaviors"],
            head,
            _embedder(fields, items),
            fields["data_settings"],
            fields["fingerprint"],
        )

    def require_on_all_ranks(self, world: World) -> None:
        same = len(set(world.texts(self.fingerprint))) == 1
        require(same, "the model was replaced while the ranks were loading it: try again")


def _head(fields: Fields) -> LinearHead | TemporalHead:
    head = fields["head"]
    kind = TemporalHead if head["kind"] == TemporalHead.KIND else LinearHead
    return kind.from_description(BehaviorRoles(head["target"], head["auxiliary"]), head)


def _embedder(fields: Fields, items: pa.Table) -> UserEmbedder | Tensor:
    if fields["user_encoder"] is None:
        return torch.tensor(fields["fold_in"])
    encoder = UserEncoder(UserShape(**fields["user_encoder"]))
    encoder.load_state_dict(safetensors.torch.load(read_file(fields, USER_ENCODER)))
    return UserEmbedder(encoder.requires_grad_(False), _matrix(items, "state"))


def _history(users: pa.Table, clock: Fields | None) -> History:
    def columns(*names: str) -> list[Tensor]:
        owners = pc.list_parent_indices(users[names[0]]).cast(pa.int32())
        lists = (pc.list_flatten(users[name]) for name in names)
        return [torch.tensor(column.to_numpy()) for column in (owners, *lists)]

    pairs = Pairs(*columns("history_items", "history_behaviors"))
    if clock is None:
        return History(len(users), pairs)
    user, item, behavior, time = columns("event_items", "event_behaviors", "event_times")
    events = Events(user, item, behavior, time, torch.zeros_like(behavior))
    return History(len(users), pairs, events, Clock(**clock))


def _one_array(ids: pa.ChunkedArray) -> pa.Array:
    kind = pa.large_string() if ids.nbytes > MOST_STRING_BYTES else pa.string()
    return ids.cast(kind).combine_chunks()


def _nodes(table: pa.Table) -> Nodes:
    embeddings = _matrix(table, "vector", slice(-1))
    return Nodes(embeddings, _matrix(table, "log_degrees"), _matrix(table, "features"))


def _matrix(table: pa.Table, name: str, columns: slice = slice(None)) -> Tensor:
    """A matrix with no columns is not stored."""
    if name not in table.column_names:
        return torch.zeros(len(table), 0)
    width = table[name].type.list_size
    chunks = [np.asarray(chunk.flatten()).reshape(-1, width) for chunk in table[name].chunks]
    return torch.from_numpy(np.concatenate([chunk[:, columns] for chunk in chunks]))
