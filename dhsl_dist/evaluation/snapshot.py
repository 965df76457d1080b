"""The model at one moment, over the edges that are observed at one stage."""

from dataclasses import dataclass

import torch
from torch import Tensor

from dhsl_dist.data.dataset_shard import DatasetShard
from dhsl_dist.data.pairs import Pairs
from dhsl_dist.data.sides import Sides
from dhsl_dist.graph.hypergraph import Hypergraphs
from dhsl_dist.graph.views import View
from dhsl_dist.model.encoder import Encoder
from dhsl_dist.ops.indexing import distinct
from dhsl_dist.parallel.keyed import Key
from dhsl_dist.parallel.shard import Route
from dhsl_dist.ranking.catalogue import Catalogue
from dhsl_dist.ranking.inputs import Nodes, Users, degrees


class ObservedEdges:
    """Edges that a model may use, with the log degrees of this rank's nodes in them."""

    def __init__(self, data: DatasetShard, *parts: Pairs) -> None:
        self.data = data
        self.pairs = pairs = parts[0] if len(parts) == 1 else Pairs.merge(parts)
        users, items = data.shards
        behaviors = len(data.manifest.behaviors)
        touched, rows = distinct(pairs.item, items.total)
        at_items = Route(items, touched).add_up(degrees(pairs, rows, len(touched), behaviors))
        at_users = degrees(pairs, pairs.user, len(users), behaviors)
        self.log_degrees = Sides(at_users.log1p_(), at_items.log1p_())

    @torch.no_grad()
    def encode(
        self, encoder: Encoder, tables: Sides[Tensor], graphs: Hypergraphs | None = None
    ) -> "Snapshot":
        """Propagate over `graphs`, or else over the observed pairs. Always in fp32."""
        data, width = self.data, encoder.config.width
        behaviors = len(data.manifest.behaviors)
        graphs = graphs or Hypergraphs(data.shards, self.pairs, behaviors, width, Key(0))
        z, _ = encoder(View.whole(graphs, width, torch.float32), tables, data.attributes)
        return Snapshot(self, z)


@dataclass(frozen=True)
class Snapshot:
    observed: ObservedEdges
    embeddings: Sides[Tensor]  # of this rank's rows

    @property
    def nodes(self) -> Sides[Nodes]:
        return self.embeddings.map(Nodes, self.observed.log_degrees)

    @property
    def catalogue(self) -> Catalogue:
        shard = self.observed.data.shards.items
        return Catalogue(self.nodes.items, shard if shard.world.size > 1 else None)

    def users(self, rows: Tensor) -> Users:
        return Users(self.nodes.users, self.observed.pairs).take(rows)
