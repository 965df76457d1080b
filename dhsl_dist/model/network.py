"""DHSL-Cu as a whole: one step's objective over this rank's share."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from dhsl_dist.data.dataset_shard import DatasetShard
from dhsl_dist.data.sides import SIDE_NAMES, Sides
from dhsl_dist.graph.hypergraph import Convolution, Hypergraphs, real_edges, relations_of
from dhsl_dist.graph.incidence import distinct
from dhsl_dist.graph.views import Batch, View, augmented_view
from dhsl_dist.model.bank import EMPTY, Bank
from dhsl_dist.model.config import Loss, ModelConfig
from dhsl_dist.model.curriculum import pace
from dhsl_dist.model.encoder import Encoder
from dhsl_dist.model.losses.contrast import info_nce
from dhsl_dist.model.losses.positives import Positives
from dhsl_dist.model.losses.softmax import softmax_loss
from dhsl_dist.model.losses.two_ended import two_ended_loss
from dhsl_dist.model.spectral import spectral_start
from dhsl_dist.model.target_network import TargetNetwork
from dhsl_dist.ops.kernels import true_places
from dhsl_dist.parallel.keyed import Key
from dhsl_dist.parallel.shard import Route, Sample

# Named scalars. Each rank gives its part, and the parts add up to the figure.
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

        touched, self._item_rows = distinct(pairs.item, data.shards.items.total)
        self._touched = Route(data.shards.items, touched)
        self._touched_degrees = self._touched.fetch(self._degrees.items)
        is_target = pairs.behaviors & data.target_bits != 0
        weights = torch.where(is_target, config.recommendation.target_weight, 1.0)
        # By the batch's expected weight, so that the loss needs no count of each batch.
        expected = world.sum(weights.sum(dtype=torch.float64)) * config.recommendation.batch_share
        self._weights = weights / expected.clamp(min=1)

        self.encoder = new_encoder(config, data)
        start = spectral_start(base, data.shards, config, key / "start")
        self.tables = start.map(Tensor.requires_grad_)
        self.target_network = (
            TargetNetwork(world, self.encoder, self.tables) if config.contrast.beta else None
        )
        self.banks = data.shards.map(lambda _: Bank(world, config.contrast.bank, width))

    def objective(self, online: Callable[..., Any], step: int, steps: int) -> Metrics:
        """This rank's part of `loss`, among other figures. `online` runs the online encoder."""
        config, key = self.config, self.key / step
        batch = Batch(key / "batch", config.recommendation.batch_share)
        view = self._view(key / "online", batch if config.views.hide_batch else None)
        z, gates = online(view, self.tables, self.data.attributes)

        recommendation = self._recommendation(z, batch, key / "negatives")
        metrics = {"loss": recommendation, "loss/recommendation": recommendation}
        if self.target_network:
            paced = pace(config.curriculum.pacing, step, config.curriculum.full_at or steps)
            metrics |= self._contrast(self.target_network, z, paced, step)
            metrics["loss"] = recommendation + config.contrast.beta * metrics["loss/contrast"]
        relations = ["base", *self.data.manifest.behaviors]
        for side, totals, shard in zip(SIDE_NAMES, gates, self.data.shards, strict=True):
            names = (f"gate/{side}/{relation}" for relation in relations)
            metrics.update(zip(names, totals / shard.total, strict=False))
        return metrics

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

    def _recommendation(self, z: Sides[Tensor], batch: Batch, key: Key) -> Tensor:
        config, shards = self.config.recommendation, self.data.shards
        z = z.map(lambda embeddings: embeddings.to(self.dtype))
        edges = true_places(batch.holds(self.graphs.edge_hash))
        positives = Positives(
            users=self.data.train.user.index_select(0, edges),
            items=self._item_rows.index_select(0, edges),
            item_table=self._touched.fetch(z.items),
            item_degrees=self._touched_degrees,
            weights=self._weights.index_select(0, edges),
            edge_hash=self.graphs.edge_hash.index_select(0, edges),
        )
        if config.loss is Loss.softmax:
            return softmax_loss(z, shards, positives, self._degrees.items, config, key)
        return two_ended_loss(z, shards, positives, config, key)

    def _contrast(
        self, target: TargetNetwork, z: Sides[Tensor], paced: float, step: int
    ) -> Metrics:
        config, scoring, key = self.config.contrast, self.config.curriculum.scoring, self.key / step
        samples = self.data.shards.map(
            lambda shard, side: Sample(shard, (key / side).choose(shard.total, config.anchors)),
            SIDE_NAMES,
        )
        rows = samples.map(lambda sample: sample.local)
        with torch.no_grad():
            view = self._view(key / "target")
            positives, _ = target.encoder(view, target.tables, self.data.attributes, rows)

        parts = []
        for sample, online, positive, degrees, bank in zip(
            samples, z, positives, self._degrees, self.banks, strict=True
        ):
            trained = degrees[sample.local] > 0  # the others all have the same, empty embedding
            nodes = torch.where(sample.all_gather(trained.long()) > 0, sample.ids, EMPTY)
            filled = bank.push(step, nodes, sample.all_gather(positive))
            admitted = max(1, round(paced * filled)) if paced < 1 else None
            anchors = F.embedding(sample.local, online, sparse=True)  # else a table of zeros
            found = info_nce(sample, anchors, positive, bank, config.temperature, scoring, admitted)
            agreement = torch.cosine_similarity(anchors.detach(), positive).sum()
            sums = (found.losses * trained).sum(), found.admitted, found.similarity, agreement
            parts.append(torch.stack(sums) / len(sample.ids) / len(samples))
        loss, negatives, similarity, agreement = parts[0] + parts[1]
        return {
            "loss/contrast": loss,
            "curriculum/pacing": loss.new_tensor(paced / self.data.world.size),
            "curriculum/admitted": negatives,
            "curriculum/difficulty": similarity,
            "target/cosine": agreement,
        }
