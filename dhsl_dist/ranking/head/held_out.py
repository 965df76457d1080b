"""The training edges that are set aside to fit the head. No graph or feature may see them."""

from dataclasses import dataclass

from torch import Tensor

from dhsl_dist.data.dataset_shard import DatasetShard
from dhsl_dist.data.pairs import ANY_BEHAVIOR, Pairs
from dhsl_dist.parallel.keyed import Key, threshold

UNANNOUNCED = 1 / 3


@dataclass(frozen=True, kw_only=True)
class TrainingShard(DatasetShard):
    head: Pairs  # taken out of `train`


def set_aside(data: DatasetShard, fraction: float, key: Key) -> TrainingShard:
    """Move `fraction` of the target's training edges to `head`."""
    pairs, target = data.train, data.target_bits
    draws = key.hash32(pairs.ids(data.shards.users.start))
    aside = (draws < threshold(fraction)) * target
    whole = (draws < threshold(fraction * UNANNOUNCED)) & (pairs.behaviors & target != 0)
    aside = aside.masked_fill_(whole, ANY_BEHAVIOR).int()
    return TrainingShard(**vars(data) | {"train": _keep(pairs, ~aside)}, head=_keep(pairs, aside))


def _keep(pairs: Pairs, bits: Tensor) -> Pairs:
    remaining = pairs.behaviors & bits
    return Pairs(pairs.user, pairs.item, remaining)[remaining != 0]
