"""A cheap, rounded pass over all items that keeps every one that could be among a query's best k.

An item's score is `query . vector + bias`. Each kernel bounds its own rounding error, so the
exact scores of the shortlist give the same best k as the exact scores of all items.
"""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dhsl_dist.ops.dense import chunk_rows, fastest_dtype, matmul_no_grad
from dhsl_dist.ops.indexing import kth_smallest

# The k-th best of the groups' maxima bounds the k-th best score, and maxima are cheap.
GROUP, GROUPS_FOR_EACH_PLACE = 32, 8
BARRED = -1.0
FLOAT_ERROR = 2**-16  # relative, and more than any sum for one query makes

# torch has no public product of bytes, and without VNNI its private one is a plain loop.
_int8_product = getattr(torch, "_int_mm", None)
_HAS_VNNI = hasattr(torch.cpu, "get_capabilities") and torch.cpu.get_capabilities().get(
    "avx512_vnni"
)
USE_INT8 = bool(_int8_product and _HAS_VNNI and torch.backends.mkldnn.is_available())

Places = tuple[np.ndarray, np.ndarray]  # queries (ascending) and items


class Shortlister:
    """Over `rows` of the two tables. Items are named by their place in `rows`."""

    def __init__(self, vectors: Tensor, bias: Tensor, rows: Tensor) -> None:
        self._vectors, self._bias, self._rows = vectors, bias, rows

    def shortlists(self, queries: Tensor, barred: Places, k: int) -> Iterator[Places]:
        """The candidates of some queries at a time, so that memory stays bounded."""
        k = min(k, len(self._rows))
        if queries.shape[0] == 1 and queries.is_cpu:
            items = self._one_query.shortlist(queries.numpy(), barred[1], k)
            yield np.zeros_like(items), items
            return
        step = chunk_rows(queries, max(len(self._rows) // 24, 8 * k))
        for first in range(0, len(queries), step):
            part = slice(*barred[0].searchsorted(np.array([first, first + step], np.int32)))
            places = barred[0][part] - first, barred[1][part]
            query, item = self._batch.shortlist(queries[first : first + step], places, k)
            yield query.cpu().numpy() + first, item.cpu().numpy()

    @cached_property
    def _batch(self) -> "_BatchKernel":
        return _BatchKernel(self._vectors[self._rows], self._bias[self._rows])

    @cached_property
    def _one_query(self) -> "_OneQueryKernel":
        return _OneQueryKernel(self._vectors[self._rows].numpy(), self._bias[self._rows].numpy())


class _BatchKernel:
    """In bf16 where that is faster. Each query's scores are moved and scaled to between 0 and 2."""

    def __init__(self, vectors: Tensor, bias: Tensor) -> None:
        count, centred = len(bias), bias - sum(bias.aminmax()) / 2
        self._longest, self._widest = float(vectors.norm(dim=1).max()), float(centred.abs().max())
        # Each item's vector, centred bias and 1, padded to whole groups.
        shape = count + -count % GROUP, vectors.shape[1] + 2
        self._table = table = vectors.new_zeros(shape, dtype=fastest_dtype(bias))
        table[:count, :-2], table[:count, -2] = vectors, centred
        table[:count, -1], table[count:, -1] = 1, 2 * BARRED

    def shortlist(self, queries: Tensor, barred: Places, k: int) -> tuple[Tensor, Tensor]:
        reach = queries.norm(dim=1, keepdim=True).mul_(self._longest).add_(self._widest + 1e-20)
        scaled = F.pad(F.pad(queries, (0, 1), value=1).div_(reach.mul_(1.02)), (0, 1), value=1)
        scores = matmul_no_grad(scaled.to(self._table.dtype), self._table)
        scores[tuple(torch.from_numpy(end).to(scores.device) for end in barred)] = BARRED
        size = GROUP
        while size > 1 and scores.shape[1] < size * GROUPS_FOR_EACH_PLACE * k:
            size //= 2
        grouped = scores.view(len(scores), size, -1)
        # Positive floats order as their bits do, and integers have the faster maximum.
        bits = grouped.view(torch.int16 if scores.itemsize == 2 else torch.int32)
        maxima, groups = bits.amax(1).view(scores.dtype).float(), grouped.shape[2]
        # Of the two factors and the result, and of the sum in fp32.
        error = 1.5 * torch.finfo(scores.dtype).eps + scaled.shape[1] * 2**-22
        least = kth_smallest(maxima, max(1, groups + 1 - k)).sub_(2 * error).clamp_(min=0)[:, None]
        query, group = (maxima >= least).nonzero(as_tuple=True)
        row, member = (grouped[query, :, group] >= least[query]).nonzero(as_tuple=True)
        return query[row], member.mul_(groups).add_(group[row])


class _OneQueryKernel:
    """For a CPU, where reading the items and calling torch take all the time. So it works in
    NumPy, and on 8-bit items where the CPU multiplies those fast."""

    def __init__(self, vectors: np.ndarray, bias: np.ndarray) -> None:
        padding, self._product = (0, -len(bias) % GROUP), _int8_product if USE_INT8 else None
        table, self._step = _quantize(vectors) if self._product else (vectors, 1.0)
        self._error = _longest(table * np.float32(self._step) - vectors)
        self._longest = _longest(vectors) + self._error
        rows = torch.from_numpy(np.pad(table, (padding, (0, 0))))
        # torch misreads the strides of a transposed single column.
        self._table = rows.T if rows.shape[1] > 1 else rows.view(1, -1)
        self._bias = np.pad(bias, padding, constant_values=-np.inf)
        self._bias_error = FLOAT_ERROR * (1 + float(np.abs(bias).max()))

    def shortlist(self, query: np.ndarray, barred: np.ndarray, k: int) -> np.ndarray:
        if self._product:
            whole, step = _quantize(query)
            scores = self._product(torch.from_numpy(whole), self._table).numpy()[0]
            scores = np.multiply(scores, step * self._step, dtype=np.float32)
        else:
            scores, step = query[0] @ self._table.numpy(), 0.0
        scores += self._bias
        scores[barred] = -np.inf
        many = len(scores) >= GROUP * GROUPS_FOR_EACH_PLACE * k
        maxima = scores.reshape(GROUP if many else 1, -1).max(0)
        maxima.partition(-k)
        length, rounding = math.sqrt(np.vdot(query, query)), step * math.sqrt(query.size) / 2
        error = (rounding + FLOAT_ERROR * length) * self._longest + length * self._error
        return (scores > maxima[-k] - 2 * (error + self._bias_error)).nonzero()[0]


def _quantize(vectors: np.ndarray) -> tuple[np.ndarray, float]:
    """Whole numbers, and the step between them."""
    step = float(np.abs(vectors).max()) / 127 or 1e-30
    return np.rint(vectors / step).astype(np.int8), step


def _longest(vectors: np.ndarray) -> float:
    return float(np.vecdot(vectors, vectors).max()) ** 0.5
