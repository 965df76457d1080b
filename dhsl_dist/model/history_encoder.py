"""The default encoder. It has no user table: a user is a function of the items in their history."""

from dataclasses import dataclass, field
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dhsl_dist.data.sides import Sides
from dhsl_dist.errors import require, require_range
from dhsl_dist.graph.hyperedges import BatchGraph, weighted_sums
from dhsl_dist.graph.hypergraph import relations_of
from dhsl_dist.graph.user_views import Recent, UserView
from dhsl_dist.model.encoder import EncoderConfig, SideWeights, relation_weights
from dhsl_dist.ops.gated_fusion import Activation
from dhsl_dist.ops.unit_length import unit_length
from dhsl_dist.parallel.keyed import Key

CONVOLUTION_WEIGHT = 2.0  # at the start, beside the item's own row at `encoder.residual`
LEAST_WEIGHT = 0.005  # an event that has decayed below this is left out


@dataclass
class HistoryConfig:
    """For the encoder with no user table."""

    batch_users: int = 32768  # in a step; a smaller log has all of its users in each
    timed_batch_users: int = 12288  # where the log has times or an order
    least_batch_fraction: float = 0.03  # of the users, so that a short run meets them all
    refresh: int = 10  # steps between convolutions of the whole graph
    state_residual: float = 1.5  # as `encoder.residual`, for `Items.states`
    # The rest is for a log with times or an order.
    decays: list[float] = field(default_factory=lambda: [0.01, 0.6, 0.85, 0.97])  # for each visit
    memory: int = 128  # the most events in those decayed sums
    cuts: int = 16384  # long histories get more cuts, until a step predicts this many events
    dropout: float = 0.2  # on the decayed sums
    lr_scale: float = 10.0  # the layers that fuse them learn at this many times dense_lr
    spectral_width: int = 128  # of a second, untrained embedding that the head also uses

    def __post_init__(self) -> None:
        key = "model.history"
        for name in ("batch_users", "timed_batch_users", "refresh", "memory", "cuts"):
            require_range(f"{key}.{name}", getattr(self, name), 1)
        require_range(f"{key}.state_residual", self.state_residual, 0)
        require_range(f"{key}.least_batch_fraction", self.least_batch_fraction, 0, 1)
        require(self.decays, f"{key}.decays must list at least one decay")
        for decay in self.decays:
            require_range(f"each of {key}.decays", decay, most=1, above=0)
        require_range(f"{key}.dropout", self.dropout, 0, below=1)
        require_range(f"{key}.lr_scale", self.lr_scale, above=0)
        require_range(f"{key}.spectral_width", self.spectral_width, 1, 4096)

    def batch_fraction(self, users: int, timed: bool) -> float:
        wanted = self.timed_batch_users if timed else self.batch_users
        return min(1.0, max(wanted / users, self.least_batch_fraction))


class Items(NamedTuple):
    """An item has one vector to be scored by, and one that it adds to its users."""

    embeddings: Tensor  # [items, d], of unit length
    states: Tensor  # [items, d]
    gates: Tensor  # [1, items], to log


class ItemEncoder(SideWeights):
    """An item's own features, plus the gated convolution of them over its users."""

    def __init__(
        self, config: EncoderConfig, attributes: int, state_residual: float | None
    ) -> None:
        """Without `state_residual` the states are the embeddings. Those suit a log with times,
        where one item often stands for a whole visit."""
        super().__init__(config.width, [CONVOLUTION_WEIGHT], config.activation, attributes)
        self.residual, self.state_residual = config.residual, state_residual

    def embed(self, x: Tensor, convolved: Tensor, degrees: Tensor, feature_mask: Tensor) -> Items:
        fused, gates = self(convolved[None], feature_mask=feature_mask)
        fused = fused + self.fusion_bias
        embeddings = unit_length(fused.addcmul(x, self.residual * feature_mask))
        if self.state_residual is None:
            return Items(embeddings, embeddings, gates)
        states = fused.addcmul(x, self.state_residual * feature_mask)
        return Items(embeddings, states * degrees.clamp(min=1).rsqrt(), gates)


class RecentInterest(nn.Module):
    """Sums of the latest items under several decays, fused by a linear layer and a small MLP.

    Each weight is `scale` times its parameter, which multiplies Adam's rate by as much. A second
    parameter group would do the same, but ZeRO then hides that group's state from checkpoints.
    """

    def __init__(self, width: int, decays: list[float], scale: float) -> None:
        super().__init__()
        self.decays, self.scale = decays, scale
        mean = torch.eye(width).repeat(len(decays), 1) / len(decays)
        random = Key(0).rows(torch.arange(len(mean)), width) / width**0.5
        self.linear, self.hidden = nn.Parameter(mean / scale), nn.Parameter(random / scale)
        self.hidden_bias = nn.Parameter(torch.zeros(width))
        self.output = nn.Parameter(torch.zeros(width, width))

    def forward(
        self, recent: Recent, queries: int, states: Tensor, dropout: Tensor | None
    ) -> Tensor:
        # Clamped, since numbers near 0 make for slow arithmetic.
        logs = (recent.visits_ago * torch.tensor(decay).log() for decay in self.decays)
        weights = [F.threshold(log.clamp(min=-20).exp(), LEAST_WEIGHT, 0) for log in logs]
        sums = weighted_sums(recent.query, recent.item, weights, queries, states).float()
        joined = torch.cat([unit_length(part) for part in sums], 1)
        joined = joined if dropout is None else joined * dropout
        hidden = F.gelu(self.scale * self.hidden_bias.addmm(joined, self.hidden))
        return self.scale * (joined @ self.linear + hidden @ self.output)


@dataclass(frozen=True)
class UserShape:
    """All that defines a user encoder, apart from its weights. An exported model stores it."""

    width: int
    activation: str
    behaviors: int
    attributes: int
    decays: list[float]  # none where the log has no times
    memory: int
    lr_scale: float


class UserEncoder(SideWeights):
    """The gated fusion of a user's hyperedge in each relation, plus their recent interest."""

    def __init__(self, shape: UserShape, behavior_weight: float = 1.0) -> None:
        self.shape, self.relations = shape, relations_of(shape.behaviors)
        # Beside the decayed sums, the whole history starts as one more of them.
        weights = relation_weights(len(self.relations), behavior_weight)
        weights = [weight / max(1, len(shape.decays)) for weight in weights]
        super().__init__(shape.width, weights, Activation(shape.activation), shape.attributes)
        self.recent = (
            RecentInterest(shape.width, shape.decays, shape.lr_scale) if shape.decays else None
        )

    def embed(
        self,
        view: UserView,
        states: Tensor,
        attributes: Tensor,
        dropout: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The embeddings [queries, d], and the gates [relations, users].

        The view names items by their rows in `states`.
        """
        pairs = view.pairs
        weights = [pairs.behaviors & bits != 0 for bits in self.relations]
        hyperedges = weighted_sums(pairs.user, pairs.item, weights, view.users, states).float()
        fused, gates = self(unit_length(hyperedges.flatten(0, 1)).view_as(hyperedges))
        z = self.features(fused + self.fusion_bias, attributes)
        z = z if view.owners is None else z.index_select(0, view.owners)
        if self.recent is not None and view.recent is not None:
            z = z + self.recent(view.recent, len(z), states, dropout)
        return unit_length(z), gates


class Step(NamedTuple):
    """What the online network sees in one step."""

    graph: BatchGraph
    view: UserView  # names items by their rows among the batch's touched items
    feature_mask: Tensor  # [width]: 0 for a masked feature of the items
    dropout: Tensor | None  # [queries, decays * width]


class HistoryEncoder(nn.Module):
    """Holds the dense weights alone. Table rows stay with their owner, outside DeepSpeed."""

    def __init__(
        self,
        config: EncoderConfig,
        history: HistoryConfig,
        behaviors: int,
        attributes: Sides[int],
        timed: bool,
    ) -> None:
        super().__init__()
        self.config, self.spectral_width = config, history.spectral_width
        shape = UserShape(
            width=config.width,
            activation=config.activation.value,
            behaviors=behaviors,
            attributes=attributes.users,
            decays=list(history.decays) if timed else [],
            memory=history.memory,
            lr_scale=history.lr_scale,
        )
        self.users = UserEncoder(shape, config.behavior_weight)
        self.items = ItemEncoder(
            config, attributes.items, None if timed else history.state_residual
        )

    def forward(
        self, step: Step, table: Tensor, attributes: Sides[Tensor]
    ) -> tuple[Sides[Tensor], Sides[Tensor]]:
        """The embeddings of the queries and of the local items, and their gates.

        `attributes` are those of the batch's users and of the local items.
        """
        graph, x = step.graph, self.items.features(table, attributes.items)
        items = self.items.embed(x, graph.convolve(x), graph.degrees, step.feature_mask)
        states = graph.view.touched.fetch(items.states.to(graph.dtype))
        queries, gates = self.users.embed(step.view, states, attributes.users, step.dropout)
        return Sides(queries, items.embeddings), Sides(gates, items.gates)
