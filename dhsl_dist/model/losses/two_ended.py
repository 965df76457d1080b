"""The published recommendation loss: each edge against random negatives from both of its ends."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from omegaconf import MISSING
from torch import Tensor

from dhsl_dist.data.sides import Sides
from dhsl_dist.errors import require_range
from dhsl_dist.model.losses.positives import Positives
from dhsl_dist.ops.sparse import pair_dots
from dhsl_dist.parallel.keyed import Key
from dhsl_dist.parallel.shard import Sample, Shard

# Edges draw their negatives from a fresh pool of this many nodes, which all ranks share.
POOL = 4096


@dataclass
class TwoEndedConfig:
    negatives: int = MISSING  # n, for each end of an edge
    positive_weight: float = 0.5  # w

    def __post_init__(self) -> None:
        require_range("model.recommendation.negatives", self.negatives, 1, 65536)
        require_range("model.recommendation.positive_weight", self.positive_weight, 0, 1)


def two_ended_loss(
    z: Sides[Tensor],
    shards: Sides[Shard],
    batch: Positives,
    edge_hash: Tensor,
    config: TwoEndedConfig,
    key: Key,
) -> Tensor:
    """The weighted sum over this rank's edges (u, i), with s the sigmoid, of

    -w log s(z_u . z_i) - (1 - w) sum_j [log(1 - s(z_u . z_ij)) + log(1 - s(z_uj . z_i))]

    An edge's hash picks its negatives ij and uj, so they are the same on any number of ranks.
    """
    ends = Sides(z.users, batch.item_table)
    count = config.negatives

    def rejections(own: Tensor, rows: Tensor, other: Tensor, shard: Shard, key: Key) -> Tensor:
        pool = Sample(shard, (key / "pool").choose(shard.total, POOL)).read(other)
        draws = torch.stack([(key / n).redraw(edge_hash) for n in range(count)], 1)
        picks = (draws.flatten().long() + 2**31) * len(pool) >> 32
        scores = pair_dots(own, pool, rows.repeat_interleave(count), picks)
        return F.softplus(scores).view(-1, count).sum(1)

    negative = rejections(ends.users, batch.users, z.items, shards.items, key / "items")
    negative = negative + rejections(ends.items, batch.items, z.users, shards.users, key / "users")
    positive = F.softplus(-pair_dots(*ends, batch.users, batch.items))
    return batch.weights @ torch.lerp(negative, positive, config.positive_weight)
