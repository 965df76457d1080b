"""The training edges that are set aside to fit the head. No graph or feature may see them."""

from dataclasses import dataclass, replace

from torch import Tensor

from dhsl_dist.data.dataset_shard import DatasetShard
from dhsl_dist.data.pairs import ANY_BEHAVIOR, Pairs
from dhsl_dist.model.config import ModelConfig
from dhsl_dist.parallel.keyed import Key, threshold


@dataclass(frozen=True, kw_only=True)
class TrainingShard(DatasetShard):
    head: Pairs  # taken out of `train`


def set_aside(data: DatasetShard, model: ModelConfig, key: Key) -> TrainingShard:
    """Move some of the target's training edges to `head`, if the model fits a head."""
    config, manifest = model.head_fit, data.manifest
    most = min(config.pairs, config.graph_fraction * manifest.pairs) if model.head else 0
    fraction = min(config.target_fraction, most / max(1, manifest.splits["train"]))
    pairs, target = data.train, data.target_bits
    draws = key.hash32(pairs.ids(data.shards.users.start))
    aside = (draws < threshold(fraction)) * target
    whole = (draws < threshold(fraction * config.hide_history)) & (pairs.behaviors & target != 0)
    aside = aside.masked_fill_(whole, ANY_BEHAVIOR).int()
    remaining = replace(data, train=_keep(pairs, ~aside))
    return TrainingShard(**vars(remaining), head=_keep(pairs, aside))


def _keep(pairs: Pairs, bits: Tensor) -> Pairs:
    remaining = pairs.behaviors & bits
    return Pairs(pairs.user, pairs.item, remaining)[remaining != 0]
