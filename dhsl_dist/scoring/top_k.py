"""The k best items of each user, a block at a time: memory never grows with users x items."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from dhsl_dist.data.pairs import Pairs
from dhsl_dist.model.kernels import chunk_rows, dots
from dhsl_dist.scoring.head import Head, Nodes

BLOCK_ITEMS = 2**16
# The best k items lie in the k groups with the best maxima, and a maximum is far cheaper than topk.
GROUP = 32
EXCLUDED = -1e30
NO_ITEM = -1
_LOW_BITS = 2**31 - 1


@dataclass(frozen=True)
class ItemBlock:
    ids: Tensor  # int32, ascending
    nodes: Nodes
    vectors: Tensor  # padded to whole groups with rows that score EXCLUDED

    @classmethod
    def of(cls, ids: Tensor, nodes: Nodes, vectors: Tensor) -> "ItemBlock":
        padded = F.pad(vectors, (0, 0, 0, -len(ids) % GROUP))
        padded[len(ids) :, -1] = EXCLUDED
        # An item with no known edge is listed only because of a held-out one, which would leak.
        padded[: len(ids), -1].masked_fill_(nodes.log_degrees[:, 0] == 0, EXCLUDED)
        return cls(ids.int(), nodes, padded)


class Ranking(NamedTuple):
    """[users, k], best first. Ties go to the lower item id; short lists end in NO_ITEM."""

    scores: Tensor
    items: Tensor


def top_k(
    head: Head, users: Nodes, own: Pairs, blocks: Iterable[ItemBlock], k: int, exclude: int
) -> Ranking:
    """`own` holds the users' known pairs. Those with a behaviour in `exclude` are left out."""
    queries, bias = head.user_vectors(users), head.user_bias(users)
    best = None
    for block in blocks:
        rows, places, values = _own_scores(head, users, bias, own, block, exclude)
        step = min(1024, chunk_rows(queries, len(block.vectors) // 16))
        step = 1 << step.bit_length() - 1
        firsts = torch.arange(0, len(users) + step, step, device=rows.device, dtype=rows.dtype)
        cuts = torch.searchsorted(rows, firsts).tolist()
        found = [queries.new_empty((0, min(k, len(block.vectors))), dtype=torch.int64)]
        for chunk, first in enumerate(range(0, len(users), step)):
            scores = dots(block.vectors, queries[first : first + step])
            mine = slice(cuts[chunk], cuts[chunk + 1])
            scores[places[mine], rows[mine] - first] = values[mine]
            found.append(_select(scores, block.ids, k))
        keys = torch.cat(found)
        best = keys if best is None else _largest(torch.cat([best, keys], 1), k)
    if best is None:
        best = queries.new_empty((len(users), 0), dtype=torch.int64)
    scores, items = _unpack(best)
    return Ranking(scores + bias[:, None], items.masked_fill_(scores < EXCLUDED / 2, NO_ITEM))


def _own_scores(
    head: Head, users: Nodes, bias: Tensor, own: Pairs, block: ItemBlock, exclude: int
) -> tuple[Tensor, Tensor, Tensor]:
    """The user, place in the block and score of each known pair, which dot products get wrong."""
    places = torch.searchsorted(block.ids, own.item, out_int32=True).clamp_(max=len(block.ids) - 1)
    inside = Pairs(own.user, places, own.behaviors)[block.ids[places] == own.item]
    values = bias.new_full((len(inside),), EXCLUDED)
    if len(kept := (inside.behaviors & exclude == 0).nonzero()[:, 0]):
        pairs = inside[kept]
        values[kept] = head.score(users, block.nodes, pairs) - bias[pairs.user]
    return inside.user, inside.item, values


def _select(scores: Tensor, ids: Tensor, k: int) -> Tensor:
    """The keys [users, k] of the best of scores [items, users]."""
    grouped = scores.view(-1, GROUP, scores.shape[1])
    numbers = torch.arange(len(grouped), device=scores.device)
    _, groups = _unpack(_largest(_pack(grouped.amax(1).T.contiguous(), numbers), k))
    places = (groups[:, :, None] * GROUP + torch.arange(GROUP, device=scores.device)).flatten(1)
    return _largest(_pack(scores.T.gather(1, places), ids[places.clamp(max=len(ids) - 1)]), k)


def _pack(scores: Tensor, ids: Tensor) -> Tensor:
    """int64 keys that order by score, then by lower id: topk alone breaks ties as it likes."""
    bits = (scores + 0.0).view(torch.int32)  # adding zero turns -0.0 into 0.0
    bits ^= bits >> 31 & _LOW_BITS
    return bits.long().bitwise_left_shift_(32).bitwise_or_(_LOW_BITS - ids)


def _unpack(keys: Tensor) -> tuple[Tensor, Tensor]:
    bits = (keys >> 32).int()
    return (bits ^ bits >> 31 & _LOW_BITS).view(torch.float32), _LOW_BITS - (keys & _LOW_BITS)


def _largest(keys: Tensor, k: int) -> Tensor:
    if not keys.is_cpu:
        return keys.topk(min(k, keys.shape[1])).values
    rows = keys.numpy()  # NumPy selects and sorts with vector instructions
    if rows.shape[1] > k:
        rows.partition(-k, axis=1)
    rows = rows[:, -k:]
    rows.sort(axis=1)
    return torch.from_numpy(rows[:, ::-1].copy())
