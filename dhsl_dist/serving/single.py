"""One known user's list: the request that a service makes, where every microsecond is overhead."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from dhsl_dist.ranking.one_user import OneUserRanker
from dhsl_dist.serving.stored import StoredModel

SCHEMA = pa.schema(
    {"user": "string", "item": "string", "rank": "int32", "score": "float32", "source": "string"}
)


class SingleLists:
    def __init__(self, model: StoredModel, source: pa.Scalar) -> None:
        self._model, self._ranker = model, OneUserRanker(model.head, model.items)
        users, self._items, self._behaviors = (c.numpy() for c in vars(model.history).values())
        self._firsts = users.searchsorted(np.arange(len(model.users) + 1, dtype=np.int32))
        self._item_ids = model.item_ids.to_numpy(zero_copy_only=False)
        self._ranks = pa.array(np.arange(1, len(model.items) + 1, dtype=np.int32))
        self._sources = pa.repeat(source, len(model.items))

    def table(self, name: str, row: int, k: int, exclude: int) -> pa.Table:
        model, known = self._model, slice(self._firsts[row], self._firsts[row + 1])
        user = model.users[row : row + 1]
        if model.head.signals:
            own = model.history[known]
            user = model.profiled(user, replace(own, user=own.user - row))
        scores, items = self._ranker.rank(
            user, self._items[known], self._behaviors[known], k, exclude
        )
        count = len(items)
        ids = (pa.array(texts, pa.string()) for texts in ([name] * count, self._item_ids[items]))
        columns = [
            *ids,
            self._ranks.slice(0, count),
            pa.array(scores),
            self._sources.slice(0, count),
        ]
        return pa.Table.from_arrays(columns, schema=SCHEMA)
