"""The published network: both sides have a table, and a step propagates over the whole graph."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from dhsl_dist.data.dataset_shard import DatasetShard
from dhsl_dist.data.sides import Sides
from dhsl_dist.graph.hypergraph import Convolution, Hypergraphs, real_edges
from dhsl_dist.graph.views import Batch, View, augmented_view
from dhsl_dist.model.config import ModelConfig
from dhsl_dist.model.encoder import Encoder
from dhsl_dist.model.losses.recommendation import RecommendationLoss
from dhsl_dist.model.network import Metrics, Network
from dhsl_dist.model.spectral import spectral_start
from dhsl_dist.parallel.keyed import Key


class TableNetwork(Network[Encoder]):
    def __init__(
        self,
        config: ModelConfig,
        data: DatasetShard,
        encoder: Encoder,
        tables: Sides[Tensor] | None,
        key: Key,
        dtype: torch.dtype,
    ) -> None:
        """Trains on `data.train`. Without `tables`, it starts from the spectral embeddings."""
        behaviors, width = len(data.manifest.behaviors), config.encoder.width
        rate = config.views.edge_rate
        self.graphs = Hypergraphs(data.shards, data.train, behaviors, width, key, rate)
        base = Convolution(self.graphs.blocks[0], real_edges, torch.float32)
        self._degrees = base.degrees.map(lambda degrees: degrees[0, :, 0])
        self._recommendation = RecommendationLoss(
            config.recommendation, data, self.graphs.edge_hash, self._degrees.items
        )
        if tables is None:
            tables = spectral_start(
                base, data.shards, config.spectral, config.encoder, key / "start"
            )
        super().__init__(config, data, encoder, tables, key, dtype)

    def objective(self, online: Callable[..., Any], step: int, steps: int) -> Metrics:
        config, data, key = self.config, self.data, self.key / step
        batch = Batch(key / "batch", config.recommendation.batch_share)
        view = self._view(key / "online", batch if config.views.hide_batch else None)
        z, gates = online(view, self.tables, data.attributes)

        rounded = z.map(lambda embeddings: embeddings.to(self.dtype))
        loss = self._recommendation(rounded, batch, key / "negatives")
        metrics = {"loss": loss, "loss/recommendation": loss}
        if target := self.target_network:
            anchors = self.draw_anchors(key)
            rows = anchors.map(lambda sample: sample.local)
            with torch.no_grad():
                view = self._view(key / "target")
                targets, _ = target.encoder(view, target.tables, data.attributes, rows)
            at_anchors = z.map(lambda embeddings, local: embeddings.index_select(0, local), rows)
            metrics |= self.contrast(anchors, at_anchors, targets, self._degrees, step, steps)
            metrics["loss"] = loss + config.contrast.beta * metrics["loss/contrast"]
        return metrics | self.mean_gates(gates, data.shards.map(lambda shard: shard.total))

    def _view(self, key: Key, hidden: Batch | None = None) -> View:
        width = self.config.encoder.width
        return augmented_view(self.graphs, self.config.views, width, self.dtype, key, hidden)
