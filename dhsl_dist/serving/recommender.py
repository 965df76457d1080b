"""Scores and recommendations from an exported model, under the user's own ids."""

from functools import cached_property
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
import torch.nn.functional as F
from torch import Tensor

from dhsl_dist.data.pairs import ANY_BEHAVIOR, Pairs, target_bits
from dhsl_dist.errors import require
from dhsl_dist.ranking import one_user
from dhsl_dist.ranking.head import DOT, Head, Nodes
from dhsl_dist.ranking.top_k import BLOCK_ITEMS, NO_ITEM, ItemBlock, Ranking, top_k
from dhsl_dist.serving.events import read_events, with_events
from dhsl_dist.serving.ids import UNKNOWN, IdIndex, Ids, as_text
from dhsl_dist.serving.single import SingleLists
from dhsl_dist.serving.stored import StoredModel

SOURCES = pa.array(["model", "events", "popular"])
TRAINED, FOLDED_IN, POPULAR = range(3)


class Recommender:
    """Ids are text; integers are accepted and mean their decimal text."""

    def __init__(self, model: StoredModel) -> None:
        self._model = model
        self._users, self._items = IdIndex("user", model.user_ids), IdIndex("item", model.item_ids)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> "Recommender":
        """From a run folder or its model/ folder."""
        return cls(StoredModel.read(Path(path).expanduser()))

    @property
    def users(self) -> pa.Array:
        return self._model.user_ids

    @property
    def items(self) -> pa.Array:
        return self._model.item_ids

    def score(self, users: Ids, items: Ids) -> np.ndarray:
        """One score for each pair, higher for likelier. Nothing is masked."""
        model, user, item = self._model, self._users.require(users), self._items.require(items)
        require(len(user) == len(item), f"{len(user)} users and {len(item)} items do not pair up")
        rows, place = user.unique(return_inverse=True)
        own = model.history.of_users(rows)
        pairs = Pairs(place, item, own.behaviors_at(place, item))
        return model.head.score(model.profiled(model.users[rows], own), model.items, pairs).numpy()

    @torch.inference_mode()
    def recommend(
        self,
        users: Ids,
        k: int = 10,
        *,
        allowed: Ids | None = None,
        events: Any = None,
        keep_seen: bool = False,
        only_new: bool = False,
    ) -> pa.Table:
        """Up to k rows for each user: user, item, rank (from 1), score and source.

        `allowed` limits the items. `events` is a table of user, item and behavior that came after
        training. `keep_seen` keeps the items that a user already has in the target behaviour;
        `only_new` leaves out those that they have in any.
        `source` is "model", "events" where events were used, or "popular" for an unknown user.
        """
        model, names, k = self._model, as_text(users), self._length(k)
        require(not (keep_seen and only_new), "set keep_seen or only_new, not both")
        exclude = 0 if keep_seen else target_bits(None if only_new else model.head.target)
        alone = len(names) == 1 and allowed is None and events is None and one_user.AVAILABLE
        if alone and (row := self._users.row(names[0])) != UNKNOWN:
            return self._single_lists.table(names[0], row, k, exclude)
        rows = self._users.find(names)
        nodes, own = model.users[rows], model.history.of_users(rows)
        source = np.where(rows.numpy() == UNKNOWN, POPULAR, TRAINED)
        if source.any():
            for table in (nodes.embeddings, nodes.log_degrees):
                table[rows == UNKNOWN] = 0
        if events is not None:
            new = read_events(events, names, self._items, model.behaviors)
            nodes, own = with_events(model, nodes, own, new)
            source[new.user.numpy()] = FOLDED_IN

        ids = self._candidates(allowed)
        blocks = self._all_blocks if allowed is None else _blocks(model.head, model.items, ids)
        ranking = top_k(model.head, model.profiled(nodes, own), own, blocks, k, exclude)
        if (strangers := source == POPULAR).any():
            self._fill_with_popular(ranking, torch.from_numpy(strangers), ids)
        table, owners = self._table(("user", "item"), names, ranking)
        return table.append_column("source", SOURCES.take(source[owners]))

    @torch.inference_mode()
    def similar_items(self, items: Ids, k: int = 10, *, allowed: Ids | None = None) -> pa.Table:
        """Up to k rows for each item: item, similar, rank (from 1) and score, which is a cosine."""
        names, k = as_text(items), self._length(k)
        rows, (head, unit) = self._items.require(names), self._cosines
        itself = Pairs(torch.arange(len(rows), dtype=torch.int32), rows, torch.ones_like(rows))
        blocks = (
            self._cosine_blocks
            if allowed is None
            else _blocks(head, unit, self._candidates(allowed))
        )
        ranking = top_k(head, unit[rows], itself, blocks, k, ANY_BEHAVIOR)
        return self._table(("item", "similar"), names, ranking)[0]

    @cached_property
    def _single_lists(self) -> SingleLists:
        return SingleLists(self._model, SOURCES[TRAINED])

    def _length(self, k: int) -> int:
        require(isinstance(k, Integral) and k >= 1, f"k must be a whole number from 1, not {k!r}")
        return min(int(k), len(self.items))

    def _candidates(self, allowed: Ids | None) -> Tensor:
        return self._all_items if allowed is None else self._items.require(allowed).unique()

    @cached_property
    def _all_items(self) -> Tensor:
        return torch.arange(len(self.items), dtype=torch.int32)

    @cached_property
    def _all_blocks(self) -> list[ItemBlock]:
        return _blocks(self._model.head, self._model.items, self._all_items)

    @cached_property
    def _cosines(self) -> tuple[Head, Nodes]:
        weights, items = torch.zeros_like(self._model.head.weights), self._model.items
        weights[:, DOT] = 1
        unit = Nodes(F.normalize(items.embeddings, dim=1), items.log_degrees)
        return self._model.head.with_weights(weights), unit

    @cached_property
    def _cosine_blocks(self) -> list[ItemBlock]:
        return _blocks(*self._cosines, self._all_items)

    def _fill_with_popular(self, ranking: Ranking, users: Tensor, candidates: Tensor) -> None:
        popularity = self._model.items.log_degrees[candidates, self._model.head.target_relation]
        scores, order = popularity.sort(descending=True, stable=True)
        length = min(ranking.items.shape[1], len(order))
        ranking.scores[users, :length] = scores[:length]
        ranking.items[users, :length] = candidates[order[:length]]

    def _table(
        self, columns: tuple[str, str], names: list[str], ranking: Ranking
    ) -> tuple[pa.Table, np.ndarray]:
        """The lists as rows, and each row's place in `names`."""
        scores, items = ranking.scores.numpy(), ranking.items.numpy()
        owners, places = np.nonzero(filled := items != NO_ITEM)
        ids = pa.array(names, pa.string()).take(owners), self.items.take(items[filled])
        values = [*ids, (places + 1).astype(np.int32), scores[filled]]
        return pa.table(values, names=[*columns, "rank", "score"]), owners


def _blocks(head: Head, items: Nodes, ids: Tensor) -> list[ItemBlock]:
    return [ItemBlock.of(part, items[part], head) for part in ids.split(BLOCK_ITEMS) if len(part)]
