"""The default network: a step takes a batch of users, and predicts what follows their views."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from dhsl_dist.data.dataset_shard import DatasetShard
from dhsl_dist.data.history import History
from dhsl_dist.data.pairs import Pairs
from dhsl_dist.data.sides import Sides
from dhsl_dist.graph.hyperedges import BatchGraph, ItemGraph, TouchedItems
from dhsl_dist.graph.user_views import (
    UserView,
    cut_histories,
    hide_pairs,
    whole_view,
    without_some_edges,
)
from dhsl_dist.graph.views import feature_mask
from dhsl_dist.model.config import ModelConfig
from dhsl_dist.model.history_encoder import HistoryEncoder, Items, Step
from dhsl_dist.model.losses.positives import Positives
from dhsl_dist.model.losses.softmax import draw_negatives, group_sizes, softmax_loss
from dhsl_dist.model.network import Metrics, Network
from dhsl_dist.model.spectral import item_start
from dhsl_dist.ops.indexing import distinct, true_places
from dhsl_dist.parallel.keyed import Key, threshold
from dhsl_dist.parallel.shard import Route, Sample

MOST_CUT_RATE = 0.25  # a history's view lacks all the visits that it predicts


class HistoryNetwork(Network[HistoryEncoder]):
    def __init__(
        self,
        config: ModelConfig,
        data: DatasetShard,
        history: History,
        encoder: HistoryEncoder,
        tables: Sides[Tensor] | None,
        key: Key,
        dtype: torch.dtype,
    ) -> None:
        """Trains on `history`. Without `tables`, it starts from the spectral embeddings."""
        users, items = data.shards
        self._history, self._whole = history, ItemGraph.of(items, history.pairs, history.users)
        self._user_hash = (key / "users").hash32(users.ids())
        self._user_degrees = torch.bincount(history.pairs.user, minlength=history.users)
        self._batch_fraction = config.history.batch_fraction(users.total, data.events is not None)
        events = data.world.count(len(history.events or ())) * self._batch_fraction
        self._cut_rate = min(MOST_CUT_RATE, config.history.cuts / max(1, events))
        if tables is None:
            table = item_start(self._whole, items, config.spectral, config.encoder, key / "start")
            tables = Sides(table.new_zeros(len(users), 0), table)
        super().__init__(config, data, encoder, tables, key, dtype)
        self.caches = {"convolution": torch.zeros_like(tables.items)}

    def objective(self, online: Callable[..., Any], step: int, steps: int) -> Metrics:
        config, data, key = self.config, self.data, self.key / step
        if (step - 1) % config.history.refresh == 0:
            self._refresh()
        anchors = self.draw_anchors(key)
        rows = self._draw_users(anchors.users, key / "batch")
        ids = rows + data.shards.users.start
        batch = self._history if self._batch_fraction == 1 else self._history.of_users(rows)
        self.step_pairs = len(batch.pairs)
        view, following = self._split(batch, ids, key / "view")
        inputs = self._inputs(batch, view, ids, key / "online")
        attributes = data.attributes._replace(users=data.attributes.users[rows])
        z, gates = online(inputs, self.tables.items, attributes)

        owners = torch.arange(len(ids), device=ids.device) if view.owners is None else view.owners
        loss = self._recommendation(z, ids[owners], following, key / "negatives")
        metrics = {"loss": loss, "loss/recommendation": loss}
        if self.target_network:
            first_queries = torch.searchsorted(rows[owners], anchors.users.local)
            at_anchors = Sides(z.users[first_queries], z.items[anchors.items.local])
            degrees = Sides(self._user_degrees, self._whole.degrees[:, 0])
            targets = self._targets(anchors, key / "target")
            metrics |= self.contrast(anchors, at_anchors, targets, degrees, step, steps)
            metrics["loss"] = loss + config.contrast.beta * metrics["loss/contrast"]
        sizes = Sides(self._batch_fraction * data.shards.users.total, data.shards.items.total)
        return metrics | self.mean_gates(gates, sizes)

    @torch.no_grad()
    def _refresh(self) -> None:
        x = self.encoder.items.features(self.tables.items, self.data.attributes.items)
        self.caches["convolution"].copy_(self._whole.convolve(x))

    def _draw_users(self, anchors: Sample, key: Key) -> Tensor:
        """The local rows of the batch's users. The contrast's anchors are among them."""
        chosen = key.redraw(self._user_hash) <= threshold(self._batch_fraction)
        return true_places(chosen.index_fill_(0, anchors.local, True))

    def _split(self, batch: History, ids: Tensor, key: Key) -> tuple[UserView, Pairs]:
        """The online view, and the pairs that each of its queries must predict."""
        config, hidden = self.config, self.config.recommendation.batch_share
        if batch.events is None:
            view, following = hide_pairs(batch, ids, hidden, key)
        else:
            memory = config.history.memory
            view, following = cut_histories(batch, ids, self._cut_rate, hidden, memory, key)
        return without_some_edges(view, ids, config.views.edge_rate / 2, key / "edges"), following

    def _inputs(self, batch: History, view: UserView, ids: Tensor, key: Key) -> Step:
        config, whole, width = self.config, self._whole, self.config.encoder.width
        if batch is self._history:
            touched, edges = whole.touched, None
        else:
            touched = TouchedItems(self.data.shards.items, batch.pairs.item)
            edges = ItemGraph(touched, batch.pairs, batch.users)
        seen = ItemGraph(touched, view.pairs, batch.users)
        dropout = None
        if view.owners is not None and config.history.dropout:
            # A user's queries get the same mask, which keeps it free of the rank count.
            columns = len(config.history.decays) * width
            dropout = (key / "dropout").dropout(ids, columns, config.history.dropout)[view.owners]
        return Step(
            graph=BatchGraph(seen, whole.degrees, self.dtype, edges, self.caches["convolution"]),
            view=view.with_item_rows(touched.rows_of),
            feature_mask=feature_mask(config.views, width, key).to(ids.device),
            dropout=dropout,
        )

    def _recommendation(self, z: Sides[Tensor], ids: Tensor, pairs: Pairs, key: Key) -> Tensor:
        """This rank's part of the batch's mean loss. `ids` has each query's user."""
        config, (users, items) = self.config.recommendation, self.data.shards
        is_target = pairs.behaviors & self.data.target_bits != 0
        weights = torch.where(is_target, config.target_weight, 1.0)
        queries, embeddings = z.map(lambda rows: rows.to(self.dtype))
        touched, degrees = TouchedItems(items, pairs.item), self._whole.degrees[:, 0]
        positives = Positives(
            users=pairs.user,
            items=touched.rows_of(pairs.item),
            item_table=touched.fetch(embeddings),
            item_degrees=touched.fetch(degrees),
            weights=weights / self.data.world.sum(weights.sum()).clamp(min=1),
        )
        sizes = group_sizes(users.total, ids)
        negatives = draw_negatives(items, embeddings, degrees, len(sizes), config.negatives, key)
        return softmax_loss(queries, sizes, positives, negatives, config)

    @torch.no_grad()
    def _targets(self, anchors: Sides[Sample], key: Key) -> Sides[Tensor]:
        """The target network's embeddings of the anchors. Its view has their whole histories, less
        some edges. It reads the cached convolution, so that it costs little."""
        assert self.target_network
        encoder, table = self.target_network.encoder, self.target_network.tables.items
        config, data, rows = self.config, self.data, anchors.users.local
        mask = feature_mask(config.views, config.encoder.width, key).to(rows.device)

        def embed_items(local: Tensor) -> Items:
            x = encoder.items.features(table[local], data.attributes.items[local])
            convolved, degrees = self.caches["convolution"][local], self._whole.degrees[local]
            return encoder.items.embed(x, convolved, degrees, mask)

        history = self._history.of_users(rows)
        wanted = distinct(history.pairs.item, data.shards.items.total)[0]
        route = Route(data.shards.items, wanted)
        view = whole_view(history, config.history.memory)
        ids, rate = rows + data.shards.users.start, config.views.edge_rate / 2
        view = without_some_edges(view, ids, rate, key / "edges")
        users, _ = encoder.users.embed(
            view.with_item_rows(lambda items: torch.searchsorted(wanted, items)),
            route.send(embed_items(route.rows).states),
            data.attributes.users[rows],
        )
        return Sides(users, embed_items(anchors.items.local).embeddings)
