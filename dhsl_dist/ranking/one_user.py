"""`top_k` for one user on a CPU, where reading the items and calling torch take all the time.

So the shortlist comes from 8-bit items and NumPy. The head still gives the scores.
"""

import math

import numpy as np
import torch

from dhsl_dist.data.pairs import Pairs
from dhsl_dist.ranking.head import DOT, Head, Nodes
from dhsl_dist.ranking.shortlist import GROUP, GROUPS_FOR_EACH_PLACE

# Without these instructions torch multiplies bytes in a plain loop.
AVAILABLE = torch.backends.mkldnn.is_available() and torch.cpu._is_vnni_supported()
LEVELS = 127
FLOAT_ERROR = 2**-16  # relative, and more than any sum here makes


def _in_bytes(vectors: np.ndarray) -> tuple[np.ndarray, float]:
    """Whole numbers, and the step between them."""
    step = float(np.abs(vectors).max()) / LEVELS or 1e-30
    return np.rint(vectors / step).astype(np.int8), step


def _longest(vectors: np.ndarray) -> float:
    return float(np.vecdot(vectors, vectors).max()) ** 0.5


class OneUserRanker:
    def __init__(self, head: Head, items: Nodes) -> None:
        self._head, self._items, self._dot_weight = head, items, float(head.weights[0, DOT])
        embeddings, padding = items.embeddings.numpy(), (0, -len(items) % GROUP)
        whole, self._step = _in_bytes(embeddings)
        self._error = _longest(whole * np.float32(self._step) - embeddings)
        rows = torch.from_numpy(np.pad(whole, (padding, (0, 0))))
        # torch misreads the strides of a transposed single column.
        self._bytes = rows.T if rows.shape[1] > 1 else rows.view(1, -1)
        self._longest = _longest(embeddings) + self._error
        bias = head.bias(items).numpy()
        self._bias_error = FLOAT_ERROR * (1 + float(np.abs(bias).max()))
        known = items.log_degrees[:, 0].numpy() > 0
        self._bias = np.pad(np.where(known, bias, -np.inf), padding, constant_values=-np.inf)

    def rank(
        self, user: Nodes, own: np.ndarray, behaviors: np.ndarray, k: int, exclude: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The best scores and their items. `own` are the user's items, with their `behaviors`."""
        untouched, kept = self._shortlist(user.embeddings.numpy(), own, k), behaviors & exclude == 0
        pairs = np.zeros((3, len(untouched) + np.count_nonzero(kept)), np.int32)
        items = np.concatenate([untouched, own[kept]], out=pairs[1])
        pairs[2, len(untouched) :] = behaviors[kept]
        scores = self._head.score(user, self._items, Pairs(*map(torch.from_numpy, pairs))).numpy()
        best = np.lexsort((items, -scores))[:k]
        return scores[best], items[best]

    def _shortlist(self, embedding: np.ndarray, barred: np.ndarray, k: int) -> np.ndarray:
        """No rounding can keep one of the best k out."""
        query = embedding * self._dot_weight
        whole, step = _in_bytes(query)
        scores = torch._int_mm(torch.from_numpy(whole), self._bytes).numpy()[0].astype(np.float32)
        scores *= step * self._step
        scores += self._bias
        scores[barred] = -np.inf
        many = len(scores) >= GROUP * GROUPS_FOR_EACH_PLACE * k
        maxima = scores.reshape(GROUP if many else 1, -1).max(0)
        maxima.partition(-k)
        length, rounding = math.sqrt(np.vdot(query, query)), step * math.sqrt(query.size) / 2
        error = (rounding + FLOAT_ERROR * length) * self._longest + length * self._error
        error += self._bias_error
        return (scores > maxima[-k] - 2 * error).nonzero()[0]
