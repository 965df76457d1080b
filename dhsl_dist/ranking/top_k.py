"""The k best items of each user, a block at a time: memory never grows with users x items."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from dhsl_dist.data.pairs import Pairs
from dhsl_dist.ops.kernels import chunk_rows, sort_in_place
from dhsl_dist.ranking.head import DOT, Head, Nodes
from dhsl_dist.ranking.shortlist import RoundedItems

# A user, a score and a place in the block make up one 63-bit sorting key.
USER_BITS, PLACE_BITS = 14, 17
BLOCK_ITEMS = 2**PLACE_BITS
NO_ITEM = -1


@dataclass(frozen=True)
class ItemBlock:
    ids: Tensor  # int32, ascending
    nodes: Nodes
    rounded: RoundedItems

    @classmethod
    def of(cls, ids: Tensor, nodes: Nodes, head: Head) -> "ItemBlock":
        # An item with no known edge is listed only because of a held-out one, which would leak.
        known = nodes.log_degrees[:, 0] > 0
        return cls(ids.int(), nodes, RoundedItems.of(nodes.embeddings, head.bias(nodes), known))

    def within(self, pairs: Pairs) -> Pairs:
        """Those of the pairs whose item is here, with its place in place of its id."""
        places = torch.searchsorted(self.ids, pairs.item, out_int32=True)
        places.clamp_(max=len(self.ids) - 1)
        return Pairs(pairs.user, places, pairs.behaviors)[self.ids[places] == pairs.item]


class Ranking(NamedTuple):
    """[users, k], best first. Ties go to the lower item id; short lists end in NO_ITEM."""

    scores: Tensor
    items: Tensor

    def merged(self, later: "Ranking", k: int) -> "Ranking":
        scores, items = (torch.cat(both, 1) for both in zip(self, later, strict=True))
        scores, order = scores.sort(dim=1, descending=True, stable=True)
        return Ranking(scores[:, :k], items.gather(1, order[:, :k]))


def top_k(
    head: Head, users: Nodes, own: Pairs, blocks: Iterable[ItemBlock], k: int, exclude: int
) -> Ranking:
    """`own` holds the users' known pairs. Those with a behaviour in `exclude` are left out."""
    best = None
    for block in blocks:
        if len(users):  # a rank with none must still take its part in passing the blocks round
            found = _best_of_block(head, users, block.within(own), block, k, exclude)
            best = best.merged(found, k) if best else found
    nothing = users.embeddings[:, :0]
    return best or Ranking(nothing, nothing.int())


def _best_of_block(
    head: Head, users: Nodes, own: Pairs, block: ItemBlock, k: int, exclude: int
) -> Ranking:
    k = min(k, len(block.ids))
    step = min(2**USER_BITS, chunk_rows(own.user, max(len(block.ids) // 24, 8 * k)))
    if len(users) > step:
        firsts = range(0, len(users), step)
        cuts = torch.searchsorted(own.user, own.user.new_tensor([*firsts, len(users)])).tolist()
        parts = []
        for first, (start, stop) in zip(firsts, pairwise(cuts), strict=True):
            rows = own[start:stop]
            theirs = Pairs(rows.user - first, rows.item, rows.behaviors)
            parts.append(
                _best_of_block(head, users[first : first + step], theirs, block, k, exclude)
            )
        return Ranking(*map(torch.cat, zip(*parts, strict=True)))

    user, place = block.rounded.shortlist(users.embeddings * head.weights[0, DOT], own, k)
    kept = own[own.behaviors & exclude == 0]  # these have other weights, so all are candidates
    behaviors = F.pad(kept.behaviors, (0, len(user)))
    pairs = Pairs(torch.cat([kept.user, user]), torch.cat([kept.item, place]), behaviors)
    return _first_of_each(pairs, head.score(users, block.nodes, pairs), block.ids, len(users), k)


def _first_of_each(pairs: Pairs, scores: Tensor, ids: Tensor, users: int, k: int) -> Ranking:
    keys = _ordered((0.0 - scores).view(torch.int32)).long()  # from 0.0, so that no -0.0 is left
    keys.add_(pairs.user, alpha=2**32).add_(2**31).bitwise_left_shift_(PLACE_BITS).add_(pairs.item)
    keys = F.pad(sort_in_place(keys), (0, k))
    counts = torch.bincount(pairs.user, minlength=users)[:, None]
    ranks = torch.arange(k, device=keys.device)
    keys, absent = keys[counts.cumsum(0) - counts + ranks], ranks >= counts
    scores = 0.0 - _ordered(((keys >> PLACE_BITS) - 2**31).int()).view(torch.float32)
    items = ids[(keys & BLOCK_ITEMS - 1).masked_fill_(absent, 0)]
    return Ranking(scores.masked_fill_(absent, -torch.inf), items.masked_fill_(absent, NO_ITEM))


def _ordered(bits: Tensor) -> Tensor:
    """A float's bits to an int32 that rises with the float, and back."""
    return bits ^ bits >> 31 & 2**31 - 1
