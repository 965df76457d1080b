"""DHSL-Cu as a whole: one step's objective over this rank's shard of the dataset."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from dhsl_dist.data.dataset_shard import DatasetShard
from dhsl_dist.data.sides import SIDE_NAMES, Sides
from dhsl_dist.graph.hypergraph import Convolution, Hypergraphs, real_edges, relations_of
from dhsl_dist.graph.views import Batch, View, augmented_view
from dhsl_dist.model.bank import Bank
from dhsl_dist.model.config import ModelConfig
from dhsl_dist.model.encoder import Encoder
from dhsl_dist.model.losses.contrast import contrast_loss
from dhsl_dist.model.losses.recommendation import RecommendationLoss
from dhsl_dist.model.spectral import spectral_start
from dhsl_dist.model.target_network import TargetNetwork
from dhsl_dist.parallel.keyed import Key
from dhsl_dist.parallel.shard import Sample, Shard

# Named scalars. Each rank gives its part, and the parts add up to the metric.
Metrics = dict[str, Tensor]


def new_encoder(config: ModelConfig, data: DatasetShard) -> Encoder:
    relations = len(relations_of(len(data.manifest.behaviors)))
    widths = data.attributes.map(lambda attributes: attributes.shape[1])
    return Encoder(config.encoder, relations, widths).to(data.world.device)


class Network:
    """The online and target networks, the banks, and the training graph that they work on."""

    def __init__(
        self, config: ModelConfig, data: DatasetShard, key: Key, dtype: torch.dtype
    ) -> None:
        self.config, self.data, self.key, self.dtype = config, data, key, dtype
        world, pairs, width = data.world, data.train, config.encoder.width
        behaviors = len(data.manifest.behaviors)
        self.graphs = Hypergraphs(data.shards, pairs, behaviors, width, key, config.views.edge_rate)
        base = Convolution(self.graphs.blocks[0], real_edges, torch.float32)
        self._degrees = base.degrees.map(lambda degrees: degrees[0, :, 0])
        self._recommendation = RecommendationLoss(
            config.recommendation, data, self.graphs.edge_hash, self._degrees.items
        )

        self.encoder = new_encoder(config, data)
        start = spectral_start(base, data.shards, config.spectral, config.encoder, key / "start")
        self.tables = start.map(Tensor.requires_grad_)
        self.target_network = (
            TargetNetwork(world, self.encoder, self.tables) if config.contrast.beta else None
        )
        self.banks = data.shards.map(lambda _: Bank(world, config.contrast.bank, width))

    def objective(self, online: Callable[..., Any], step: int, steps: int) -> Metrics:
        """This rank's part of `loss`, among other metrics. `online` runs the online encoder."""
        config, key = self.config, self.key / step
        batch = Batch(key / "batch", config.recommendation.batch_share)
        view = self._view(key / "online", batch if config.views.hide_batch else None)
        z, gates = online(view, self.tables, self.data.attributes)

        rounded = z.map(lambda embeddings: embeddings.to(self.dtype))
        recommendation = self._recommendation(rounded, batch, key / "negatives")
        metrics = {"loss": recommendation, "loss/recommendation": recommendation}
        if self.target_network:
            metrics |= self._contrast(self.target_network, z, step, steps)
            metrics["loss"] = recommendation + config.contrast.beta * metrics["loss/contrast"]
        return metrics | self._mean_gates(gates)

    @property
    def served(self) -> tuple[Encoder, Sides[Tensor]]:
        """The encoder and tables that are validated and exported."""
        source = self.target_network if self.target_network and self.config.serve_target else self
        return source.encoder, source.tables

    def update_target(self) -> None:
        if self.target_network:
            self.target_network.ema_update(self.encoder, self.tables, self.config.contrast.momentum)

    def _view(self, key: Key, hidden: Batch | None = None) -> View:
        width = self.config.encoder.width
        return augmented_view(self.graphs, self.config.views, width, self.dtype, key, hidden)

    def _contrast(
        self, target_network: TargetNetwork, z: Sides[Tensor], step: int, steps: int
    ) -> Metrics:
        """The mean over both sides, each with a sample of its nodes as anchors."""
        config, key = self.config, self.key / step

        def draw_anchors(shard: Shard, side: str) -> Sample:
            return Sample(shard, (key / side).choose(shard.total, config.contrast.anchors))

        def contrast(
            anchors: Sample, z: Tensor, target: Tensor, degrees: Tensor, bank: Bank
        ) -> Metrics:
            online, trained = z.index_select(0, anchors.local), degrees[anchors.local] > 0
            settings = config.contrast, config.curriculum
            return contrast_loss(anchors, online, target, trained, bank, *settings, step, steps)

        anchors = self.data.shards.map(draw_anchors, SIDE_NAMES)
        with torch.no_grad():
            view, rows = self._view(key / "target"), anchors.map(lambda sample: sample.local)
            targets, _ = target_network.encoder(
                view, target_network.tables, self.data.attributes, rows
            )
        users, items = anchors.map(contrast, z, targets, self._degrees, self.banks)
        return {name: (users[name] + items[name]) / 2 for name in users}

    def _mean_gates(self, gates: Sides[Tensor]) -> Metrics:
        relations = ["base", *self.data.manifest.behaviors]
        return {
            f"gate/{side}/{relation}": gate.sum(dtype=torch.float32) / shard.total
            for side, side_gates, shard in zip(SIDE_NAMES, gates, self.data.shards, strict=True)
            for relation, gate in zip(relations, side_gates, strict=False)
        }
