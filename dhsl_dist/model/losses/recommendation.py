"""A step's batch of training pairs, and the choice of the loss on it."""

from dataclasses import dataclass
from enum import Enum

import torch
from omegaconf import MISSING
from torch import Tensor

from dhsl_dist.data.dataset_shard import DatasetShard
from dhsl_dist.data.sides import Sides
from dhsl_dist.errors import require_range
from dhsl_dist.graph.views import Batch
from dhsl_dist.model.losses.positives import Positives
from dhsl_dist.model.losses.softmax import SoftmaxConfig, draw_negatives, group_sizes, softmax_loss
from dhsl_dist.model.losses.two_ended import TwoEndedConfig, two_ended_loss
from dhsl_dist.ops.indexing import distinct, true_places
from dhsl_dist.parallel.keyed import Key
from dhsl_dist.parallel.shard import Route


class Loss(Enum):
    two_ended = "two_ended"
    softmax = "softmax"


@dataclass
class RecommendationConfig(SoftmaxConfig, TwoEndedConfig):
    """`model.recommendation` has the keys of every loss. A loss reads its own class alone."""

    loss: Loss = MISSING
    batch_share: float = MISSING  # the fraction of the training pairs in each step
    target_weight: float = 1.0  # of a pair that has the target behaviour, beside the others' 1

    def __post_init__(self) -> None:
        SoftmaxConfig.__post_init__(self)
        TwoEndedConfig.__post_init__(self)
        require_range("model.recommendation.batch_share", self.batch_share, most=1, above=0)
        require_range("model.recommendation.target_weight", self.target_weight, above=0)


class RecommendationLoss:
    """`edge_hash` is that of this rank's training pairs, and `item_degrees` of its items."""

    def __init__(
        self,
        config: RecommendationConfig,
        data: DatasetShard,
        edge_hash: Tensor,
        item_degrees: Tensor,
    ) -> None:
        self.config, self.shards, self._users = config, data.shards, data.train.user
        self._edge_hash, self._item_degrees = edge_hash, item_degrees
        touched, self._items = distinct(data.train.item, data.shards.items.total)
        self._route = Route(data.shards.items, touched)
        self._touched_degrees = self._route.fetch(item_degrees)
        is_target = data.train.behaviors & data.target_bits != 0
        weights = torch.where(is_target, config.target_weight, 1.0)
        # Divided by the batch's expected weight, so that no step has to count its batch.
        expected = data.world.sum(weights.sum(dtype=torch.float64)) * config.batch_share
        self._weights = weights / expected.clamp(min=1)

    def __call__(self, z: Sides[Tensor], batch: Batch, key: Key) -> Tensor:
        """This rank's part of the batch's mean loss."""
        config, shards = self.config, self.shards
        pairs = true_places(batch.holds(self._edge_hash))
        positives = Positives(
            users=self._users.index_select(0, pairs),
            items=self._items.index_select(0, pairs),
            item_table=self._route.fetch(z.items),
            item_degrees=self._touched_degrees,
            weights=self._weights.index_select(0, pairs),
        )
        match config.loss:
            case Loss.two_ended:
                return two_ended_loss(z, shards, positives, self._edge_hash[pairs], config, key)
            case Loss.softmax:
                sizes = group_sizes(shards.users.total, shards.users.ids())
                negatives = draw_negatives(
                    shards.items, z.items, self._item_degrees, len(sizes), config.negatives, key
                )
                return softmax_loss(z.users, sizes, positives, negatives, config)
