"""Scores and recommendations from an exported model, under the user's own ids."""

from dataclasses import replace
from functools import cached_property
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
import torch.nn.functional as F

from dhsl_dist.data.normalize import UNKNOWN
from dhsl_dist.data.pairs import ANY_BEHAVIOR, Pairs
from dhsl_dist.errors import UserError, require
from dhsl_dist.ranking.catalogue import Catalogue
from dhsl_dist.ranking.scorer import Scorer
from dhsl_dist.ranking.top_k import Factors, Lists, top_k
from dhsl_dist.serving.events import read_events
from dhsl_dist.serving.ids import IdIndex, Ids, as_text
from dhsl_dist.serving.live_users import with_events
from dhsl_dist.serving.stored import StoredModel
from dhsl_dist.storage.paths import local_path

SOURCES = pa.array(["model", "events", "popular"])
TRAINED, EVENTS, POPULAR = range(3)


class Recommender:
    """Ids are text, read as in training: outer spaces go, and a whole number means its digits."""

    def __init__(self, model: StoredModel) -> None:
        self._model, self._scorer = model, Scorer.of(model.head, Catalogue(model.items))

    @classmethod
    def load(cls, path: str | PathLike[str]) -> "Recommender":
        """From a run folder or its model/ folder."""
        return cls(StoredModel.read(local_path("the model", Path(path))))

    @property
    def users(self) -> IdIndex:
        return self._model.user_ids

    @property
    def items(self) -> IdIndex:
        return self._model.item_ids

    @torch.inference_mode()
    def score(self, users: Ids, items: Ids) -> np.ndarray:
        """One score for each pair, higher for likelier. Nothing is masked."""
        user, item = self.users.require(users), self.items.require(items)
        require(len(user) == len(item), f"{len(user)} users and {len(item)} items do not pair up")
        rows, place = user.unique(return_inverse=True)
        return self._scorer.score(self._model.users_at(rows), place, item).numpy()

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

        `allowed` limits the items. `events` is a table of user, item, behavior and, if wanted,
        time, that came after training. `keep_seen` lets the items that a user already has in the
        target behaviour compete; `only_new` leaves out those that they have in any.
        `source` is "model", "events" where events were used, or "popular" for an unknown user.
        """
        model, names, k = self._model, as_text(users), self._length(k)
        require(not (keep_seen and only_new), "set keep_seen or only_new, not both")
        exclude = 0 if keep_seen else ANY_BEHAVIOR if only_new else model.head.roles.target_bits
        rows = self.users.rows(names)
        source = np.where(rows.numpy() == UNKNOWN, POPULAR, TRAINED)
        if events is None:
            batch = model.users_at(rows)
        else:
            new = read_events(events, names, model)
            batch = with_events(model, rows, new)
            source[new.user.numpy()] = EVENTS
        lists = self._restricted(self._scorer, allowed).top_k(batch, k, exclude)
        columns = [*self._columns(names, lists), _take(SOURCES, source[lists.user])]
        return pa.Table.from_arrays(columns, ["user", "item", "rank", "score", "source"])

    @torch.inference_mode()
    def similar_items(self, items: Ids, k: int = 10, *, allowed: Ids | None = None) -> pa.Table:
        """Up to k rows for each item: item, similar, rank (from 1) and score, which is a cosine."""
        names, k = as_text(items), self._length(k)
        rows, scorer = self.items.require(names), self._restricted(self._cosines, allowed)
        itself = Pairs(torch.arange(len(rows), dtype=torch.int32), rows, torch.ones_like(rows))
        lists = top_k(Factors(*(table[rows] for table in scorer.factors)), itself, scorer.blocks, k)
        return pa.table(self._columns(names, lists), names=["item", "similar", "rank", "score"])

    def restrict(self, *, allowed: Ids) -> "Recommender":
        """A Recommender whose lists hold only these items. It prepares the filter once."""
        restricted = Recommender(self._model)
        restricted._scorer = self._restricted(self._scorer, allowed)
        return restricted

    def _length(self, k: int) -> int:
        require(isinstance(k, Integral) and k >= 1, f"k must be a whole number from 1, not {k!r}")
        return min(int(k), len(self.items))

    def _restricted(self, scorer: Scorer, allowed: Ids | None) -> Scorer:
        return scorer if allowed is None else scorer.restricted(self.items.require(allowed))

    @cached_property
    def _cosines(self) -> Scorer:
        unit = F.normalize(self._model.items.embeddings, dim=1)
        return replace(self._scorer, factors=Factors(unit, unit.new_zeros(len(unit))))

    def _columns(self, names: list[str], lists: Lists) -> list[pa.Array]:
        try:
            owners = _take(pa.array(names, self.users.ids.type), lists.user)
        except UnicodeEncodeError as error:
            raise UserError(f"an id is not valid Unicode text: {error.object!r}") from None
        items = _take(self.items.ids, lists.item)
        return [owners, items, pa.array(lists.rank.astype(np.int32)), pa.array(lists.score)]


def _take(texts: pa.Array, rows: np.ndarray) -> pa.Array:
    return texts.take(pa.array(rows))
