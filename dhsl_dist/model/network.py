"""What every DHSL-Cu network has: an online and a target network, the banks, and the contrast."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from dhsl_dist.data.dataset_shard import DatasetShard
from dhsl_dist.data.sides import SIDE_NAMES, Sides
from dhsl_dist.model.bank import Bank
from dhsl_dist.model.config import ModelConfig
from dhsl_dist.model.encoder import Encoder
from dhsl_dist.model.history_encoder import HistoryEncoder
from dhsl_dist.model.losses.contrast import contrast_loss
from dhsl_dist.model.target_network import TargetNetwork
from dhsl_dist.parallel.keyed import Key
from dhsl_dist.parallel.shard import Sample, Shard

# Named scalars. Each rank gives its part, and the parts add up to the metric.
Metrics = dict[str, Tensor]
AnyEncoder = Encoder | HistoryEncoder
E = TypeVar("E", bound=AnyEncoder)


class Network(ABC, Generic[E]):
    """`tables` has this rank's rows. Without a user table, the users' has no columns."""

    def __init__(
        self,
        config: ModelConfig,
        data: DatasetShard,
        encoder: E,
        tables: Sides[Tensor],
        key: Key,
        dtype: torch.dtype,
    ) -> None:
        self.config, self.data, self.key, self.dtype = config, data, key, dtype
        self.encoder, self.tables = encoder, tables.map(Tensor.requires_grad_)
        world, width = data.world, config.encoder.width
        self.target_network = (
            TargetNetwork(world, self.encoder, self.tables) if config.contrast.beta else None
        )
        self.banks = data.shards.map(lambda _: Bank(world, config.contrast.bank, width))
        self.step_pairs = len(data.train)  # those of this rank that the latest step worked on
        self.caches: dict[str, Tensor] = {}  # other rows of the items that later steps read

    @abstractmethod
    def objective(self, online: Callable[..., Any], step: int, steps: int) -> Metrics:
        """This rank's part of `loss`, among other metrics. `online` runs the online encoder."""

    @property
    def served(self) -> tuple[E, Sides[Tensor]]:
        """The encoder and tables that are validated and exported."""
        source = self.target_network if self.target_network and self.config.serve_target else self
        return source.encoder, source.tables

    def update_target(self) -> None:
        if self.target_network:
            self.target_network.ema_update(self.encoder, self.tables, self.config.contrast.momentum)

    def draw_anchors(self, key: Key) -> Sides[Sample]:
        def draw(shard: Shard, side: str) -> Sample:
            return Sample(shard, (key / side).choose(shard.total, self.config.contrast.anchors))

        return self.data.shards.map(draw, SIDE_NAMES)

    def contrast(
        self,
        anchors: Sides[Sample],
        online: Sides[Tensor],
        targets: Sides[Tensor],
        degrees: Sides[Tensor],
        step: int,
        steps: int,
    ) -> Metrics:
        """The mean over both sides. The embeddings are the local anchors' alone."""
        settings = self.config.contrast, self.config.curriculum, step, steps

        def of_side(
            anchors: Sample, z: Tensor, target: Tensor, degrees: Tensor, bank: Bank
        ) -> Metrics:
            return contrast_loss(anchors, z, target, degrees[anchors.local] > 0, bank, *settings)

        users, items = anchors.map(of_side, online, targets, degrees, self.banks)
        return {name: (users[name] + items[name]) / 2 for name in users}

    def mean_gates(self, gates: Sides[Tensor], nodes: Sides[float]) -> Metrics:
        relations = ["base", *self.data.manifest.behaviors]
        return {
            f"gate/{side}/{relation}": gate.sum(dtype=torch.float32) / total
            for side, side_gates, total in zip(SIDE_NAMES, gates, nodes, strict=True)
            for relation, gate in zip(relations, side_gates, strict=False)
        }
