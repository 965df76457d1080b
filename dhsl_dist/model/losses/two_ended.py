"""The published recommendation loss: each edge against random negatives from both of its ends."""

import torch
import torch.nn.functional as F
from torch import Tensor

from dhsl_dist.data.sides import Sides
from dhsl_dist.model.config import RecommendationConfig
from dhsl_dist.model.losses.positives import Positives
from dhsl_dist.ops.kernels import pair_dots
from dhsl_dist.parallel.keyed import Key
from dhsl_dist.parallel.shard import Sample, Shard

# Edges draw their negatives from a fresh pool of this many nodes, which all ranks share.
POOL = 4096


def two_ended_loss(
    z: Sides[Tensor],
    shards: Sides[Shard],
    batch: Positives,
    config: RecommendationConfig,
    key: Key,
) -> Tensor:
    """The weighted sum over this rank's edges."""
    ends = Sides(z.users, batch.item_table)
    count = config.negatives

    def rejections(own: Tensor, rows: Tensor, other: Tensor, shard: Shard, key: Key) -> Tensor:
        pool = Sample(shard, (key / "pool").choose(shard.total, POOL)).read(other)
        draws = torch.stack([(key / n).redraw(batch.edge_hash) for n in range(count)], 1)
        picks = (draws.flatten().long() + 2**31) * len(pool) >> 32
        scores = pair_dots(own, pool, rows.repeat_interleave(count), picks)
        return F.softplus(scores).view(-1, count).sum(1)

    negative = rejections(ends.users, batch.users, z.items, shards.items, key / "items")
    negative = negative + rejections(ends.items, batch.items, z.users, shards.users, key / "users")
    positive = F.softplus(-pair_dots(*ends, batch.users, batch.items))
    return batch.weights @ torch.lerp(negative, positive, config.positive_weight)
