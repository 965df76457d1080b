"""The model at one moment, over the interactions that are known at one stage."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from dhsl_dist.data.pairs import Pairs
from dhsl_dist.data.sides import Sides
from dhsl_dist.graph.hypergraph import Hypergraphs
from dhsl_dist.graph.incidence import distinct
from dhsl_dist.graph.views import View
from dhsl_dist.model.encoder import Encoder
from dhsl_dist.parallel.keyed import Key
from dhsl_dist.parallel.shard import Route
from dhsl_dist.ranking.head import Head, Nodes, degrees, signals_of
from dhsl_dist.ranking.head.held_out import TrainingShard
from dhsl_dist.ranking.profiles import with_profiles
from dhsl_dist.ranking.top_k import BLOCK_ITEMS, ItemBlock, Ranking, top_k


class ObservedEdges:
    """Interactions that a model may use, with the log degrees of this rank's nodes in them."""

    def __init__(self, data: TrainingShard, *parts: Pairs) -> None:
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
        """Propagate over `graphs`, or else over the known pairs. Always in fp32."""
        data, width = self.data, encoder.config.width
        behaviors = len(data.manifest.behaviors)
        graphs = graphs or Hypergraphs(data.shards, self.pairs, behaviors, width, Key(0))
        z, _ = encoder(View.whole(graphs, width, torch.float32), tables, data.attributes)
        return Snapshot(self, z)


@dataclass(frozen=True)
class Snapshot:
    known: ObservedEdges
    embeddings: Sides[Tensor]

    @property
    def nodes(self) -> Sides[Nodes]:
        return self.embeddings.map(Nodes, self.known.log_degrees)

    def knowing(self, known: ObservedEdges) -> "Snapshot":
        return replace(self, known=known)

    def without_embeddings(self) -> "Snapshot":
        """For the simple rules, which need none."""
        return replace(self, embeddings=self.embeddings.map(lambda z: z.new_zeros(len(z), 1)))

    def rank(self, head: Head, users: Tensor, k: int, exclude: int) -> Ranking:
        """The best of all items for these local users. Item blocks come by, one at a time."""
        own = self.known.pairs.of_users(users)
        return top_k(head, self._users(users, own), own, self._item_blocks(head), k, exclude)

    def fetch(self, users: Tensor, place: Tensor, item: Tensor) -> tuple[Nodes, Nodes, Pairs]:
        """What the head needs to score the pairs of `users[place]` and `item`."""
        own = self.known.pairs.of_users(users)
        pairs = Pairs(place, item, own.behaviors_at(place, item))
        return self._users(users, own), *self.fetch_items(pairs)

    def fetch_items(self, pairs: Pairs) -> tuple[Nodes, Pairs]:
        """The items of some pairs; and the pairs, with rows there in place of ids."""
        shard, items = self.known.data.shards.items, self.nodes.items
        wanted, rows = distinct(pairs.item, shard.total)
        route = Route(shard, wanted)
        fetched = Nodes(route.fetch(items.embeddings), route.fetch(items.log_degrees))
        return fetched, replace(pairs, item=rows)

    def _users(self, users: Tensor, own: Pairs) -> Nodes:
        data, nodes = self.known.data, self.nodes.users[users]
        if not signals_of(data.manifest):
            return nodes
        items, own = self.fetch_items(own)
        return with_profiles(nodes, own, items, data.target_bits)

    def _item_blocks(self, head: Head) -> Iterator[ItemBlock]:
        shard, items = self.known.data.shards.items, self.nodes.items
        streams = (shard.blocks(x, BLOCK_ITEMS) for x in (items.embeddings, items.log_degrees))
        for (first, embeddings), (_, log_degrees) in zip(*streams, strict=True):
            nodes = Nodes(embeddings, log_degrees)
            ids = torch.arange(first, first + len(nodes), device=embeddings.device)
            yield ItemBlock.of(ids, nodes, head)
