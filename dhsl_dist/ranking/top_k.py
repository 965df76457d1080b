"""The k best items for each query, a block at a time: memory never grows with users x items."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dhsl_dist.data.pairs import Pairs
from dhsl_dist.ops.shortlist import Shortlister
from dhsl_dist.ops.sparse import pair_dots


class Factors(NamedTuple):
    """Users or items, for pairs that score `user vector . item vector + both biases`."""

    vectors: Tensor  # [nodes, d]
    bias: Tensor  # [nodes]


def factor_scores(queries: Factors, items: Factors, user: Tensor, item: Tensor) -> Tensor:
    dots = pair_dots(queries.vectors, items.vectors, user, item)
    return dots.add_(items.bias.index_select(0, item)).add_(queries.bias.index_select(0, user))


class Lists(NamedTuple):
    """A row for each listed item, on the host. `best_of` sorts them by user, then best first."""

    user: np.ndarray
    item: np.ndarray
    score: np.ndarray

    @property
    def rank(self) -> np.ndarray:
        """From 1."""
        return np.arange(1, len(self.user) + 1) - self.user.searchsorted(self.user)


NO_LISTS = Lists(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, np.float32))


def best_of(parts: Sequence[Lists], k: int) -> Lists:
    """Each user's best k rows. Ties go to the lower item id."""
    user, item, score = _joined(parts)
    order = np.lexsort((item, -score, user))
    users, kept = user[order], np.ones(len(order), bool)
    kept[k:] = users[k:] != users[:-k]
    order = order[kept]
    return Lists(user[order], item[order], score[order])


def _joined(parts: Sequence[Lists]) -> Lists:
    if len(parts) == 1:
        return parts[0]
    return Lists(*map(np.concatenate, zip(NO_LISTS, *parts, strict=True)))


class ItemBlock:
    """Consecutive items from the id `first`. Only the `eligible` ones are ever listed."""

    def __init__(self, first: int, items: Factors, eligible: Tensor) -> None:
        self._first, self._items, rows = first, items, eligible.nonzero()[:, 0]
        self._ids = (rows + first).int().cpu().numpy()
        self._shortlister = Shortlister(*items, rows)

    def best(self, queries: Factors, barred: Pairs, k: int) -> Lists:
        if not len(self._ids):
            return NO_LISTS
        user, item = barred.user.cpu().numpy(), barred.item.cpu().numpy()
        place = self._ids.searchsorted(item)
        here = self._ids.take(place, mode="clip") == item
        parts = []
        for query, found in self._shortlister.shortlists(
            queries.vectors, (user[here], place[here]), k
        ):
            ids = self._ids[found]
            ends = (torch.from_numpy(x).to(queries.bias.device) for x in (query, ids - self._first))
            scores = factor_scores(queries, self._items, *ends).cpu().numpy()
            parts.append(best_of([Lists(query, ids, scores)], k))
        return _joined(parts)


def top_k(queries: Factors, barred: Pairs, blocks: Iterable[ItemBlock], k: int) -> Lists:
    """`barred` holds the items that each query may not get."""
    best = NO_LISTS
    for block in blocks:  # a rank with no queries must still take its part in passing them round
        found = block.best(queries, barred, k)
        best = best_of([best, found], k) if len(best.user) else found
    return best
