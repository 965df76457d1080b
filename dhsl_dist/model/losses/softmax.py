"""The default recommendation loss: a softmax over sampled items, on cosines and popularity."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from omegaconf import MISSING
from torch import Tensor

from dhsl_dist.errors import require_range
from dhsl_dist.model.losses.positives import Positives
from dhsl_dist.ops.sampled_softmax import sampled_softmax
from dhsl_dist.ops.sparse import pair_dots
from dhsl_dist.parallel.keyed import Key
from dhsl_dist.parallel.shard import Sample, Shard, boundaries

# Groups of queries get different negatives: more items get a gradient for the same arithmetic.
MOST_GROUPS, LEAST_GROUP = 32, 512


@dataclass
class SoftmaxConfig:
    negatives: int = MISSING  # items that each user is scored against
    temperature: float = 0.1
    popularity: float = 0.0  # weight of the item's log degree in its logit

    def __post_init__(self) -> None:
        require_range("model.recommendation.negatives", self.negatives, 1, 65536)
        require_range("model.recommendation.temperature", self.temperature, 0.02)
        require_range("model.recommendation.popularity", self.popularity, 0, 1)


class Negatives(NamedTuple):
    """Each group of queries shares a set of items."""

    embeddings: Tensor  # [items, d]
    degrees: Tensor  # [items]
    picks: Tensor  # [groups, count]: each group's rows of those two
    catalogue: int  # the number of items that they were drawn from


def group_sizes(queries: int, local: Tensor) -> list[int]:
    """Cut the queries of all ranks into groups, and count the ascending `local` ones in each."""
    groups = max(1, min(MOST_GROUPS, queries // LEAST_GROUP))
    return torch.searchsorted(local, local.new_tensor(boundaries(queries, groups))).diff().tolist()


def draw_negatives(
    shard: Shard, embeddings: Tensor, degrees: Tensor, groups: int, count: int, key: Key
) -> Negatives:
    """Uniform items, the same on all ranks. `embeddings` and `degrees` are the local items'."""
    drawn = torch.stack([(key / group).choose(shard.total, count) for group in range(groups)])
    ids, picks = drawn.unique(return_inverse=True)
    sample, picks = Sample(shard, ids), picks.to(embeddings.device)
    return Negatives(sample.read(embeddings), sample.read(degrees), picks, shard.total)


def softmax_loss(
    queries: Tensor,
    sizes: Sequence[int],
    positives: Positives,
    negatives: Negatives,
    config: SoftmaxConfig,
) -> Tensor:
    """The weighted sum over the positives of -log softmax, against their group's negatives.

    `queries` [n, d] come group by group, with `sizes` rows in each. An item's logit is
    query . item / temperature + popularity * log(1 + degree).
    """

    def popularity(degrees: Tensor) -> Tensor:
        # An item with no training edge is no negative: nothing would ever pull it back.
        return torch.where(degrees > 0, config.popularity * degrees.log1p(), -1e4)

    users, items = positives.users, positives.items
    logits = pair_dots(queries, positives.item_table, users, items) / config.temperature
    logits = logits + popularity(positives.item_degrees)[items]
    # Each negative stands for this many items of the catalogue.
    stands_for = negatives.catalogue / negatives.picks.shape[1]
    bias = popularity(negatives.degrees) + math.log(stands_for)
    keys, picks = negatives.embeddings / config.temperature, negatives.picks
    return sampled_softmax(queries, keys, bias, logits, positives.weights, users, picks, sizes)
