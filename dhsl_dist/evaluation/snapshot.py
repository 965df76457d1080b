"""The model at one moment, over the events that are observed at one stage."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from dhsl_dist.data.dataset_shard import DatasetShard
from dhsl_dist.data.history import History
from dhsl_dist.data.sides import Sides
from dhsl_dist.graph.hyperedges import ItemGraph, TouchedItems
from dhsl_dist.graph.hypergraph import Hypergraphs
from dhsl_dist.graph.views import View
from dhsl_dist.model.encoder import Encoder
from dhsl_dist.model.network import AnyEncoder
from dhsl_dist.model.spectral import spectral_embeddings
from dhsl_dist.parallel.keyed import Key
from dhsl_dist.ranking.catalogue import Catalogue
from dhsl_dist.ranking.head.temporal_features import node_features
from dhsl_dist.ranking.inputs import Nodes, Users, degrees
from dhsl_dist.ranking.users import UserEmbedder, describe_users

SPECTRAL_DEGREE_POWER = 0.25  # a rare item says more about its user than a popular one


class Observed:
    """The history that a model may use, with what it says of this rank's items."""

    def __init__(self, data: DatasetShard, history: History, key: Key) -> None:
        self.data, self.history, self._key, pairs = data, history, key, history.pairs
        self._touched = touched = TouchedItems(data.shards.items, pairs.item)
        rows, behaviors = touched.rows_of(pairs.item), len(data.manifest.behaviors)
        self.log_degrees = touched.combine(degrees(pairs, rows, touched.count, behaviors)).log1p_()
        self.features, self._spectral = self.log_degrees[:, :0], self.log_degrees[:, :0]
        if history.events is not None:
            bits = data.target_bits
            self.features = node_features(history, rows, touched.count, bits, touched.combine)

    @cached_property
    def _graph(self) -> ItemGraph:
        return ItemGraph(self._touched, self.history.pairs, self.history.users)

    @torch.no_grad()
    def encode(
        self, encoder: AnyEncoder, tables: Sides[Tensor], graphs: Hypergraphs | None = None
    ) -> "Snapshot":
        """Always in fp32. An encoder with a user table may be given these pairs' `graphs`."""
        data, width = self.data, encoder.config.width
        if isinstance(encoder, Encoder):
            pairs, behaviors = self.history.pairs, len(data.manifest.behaviors)
            graphs = graphs or Hypergraphs(data.shards, pairs, behaviors, width, Key(0))
            z, _ = encoder(View.whole(graphs, width, torch.float32), tables, data.attributes)
            return Snapshot(self, z.items, z.users)
        x = encoder.items.features(tables.items, data.attributes.items)
        graph, shard = self._graph, data.shards.items
        items = encoder.items.embed(x, graph.convolve(x), graph.degrees, x.new_ones(width))
        if self.history.events is not None and not self._spectral.shape[1]:
            # They need no training, so they know the newest items as well as the oldest.
            key = self._key / "spectral"
            self._spectral = spectral_embeddings(graph, shard, encoder.spectral_width, key)
        rarity = graph.degrees.clamp(min=1) ** -SPECTRAL_DEGREE_POWER
        states = torch.cat([items.states, self._spectral * rarity], 1)
        embedder = UserEmbedder(encoder.users, states, shard if shard.world.size > 1 else None)
        return Snapshot(self, torch.cat([items.embeddings, self._spectral], 1), embedder)


@dataclass(frozen=True)
class Snapshot:
    observed: Observed
    item_embeddings: Tensor  # of this rank's rows
    user_side: Tensor | UserEmbedder  # their embeddings, or what makes those from their histories

    def observing(self, observed: Observed) -> "Snapshot":
        """The same item embeddings, with other histories, degrees and features."""
        return replace(self, observed=observed)

    @property
    def items(self) -> Nodes:
        return Nodes(self.item_embeddings, self.observed.log_degrees, self.observed.features)

    @property
    def catalogue(self) -> Catalogue:
        shard = self.observed.data.shards.items
        return Catalogue(self.items, shard if shard.world.size > 1 else None)

    def users(self, rows: Tensor) -> Users:
        """Some local users. Every rank must call it."""
        data, history = self.observed.data, self.observed.history.of_users(rows)
        roles = len(data.manifest.behaviors), data.target_bits
        if isinstance(self.user_side, Tensor):
            return describe_users(history, self.user_side.index_select(0, rows), *roles)
        users = describe_users(
            history, self.user_side(history, data.attributes.users[rows]), *roles
        )
        return replace(users, is_stranger=~users.nodes.has_edges)  # as they would be in serving
