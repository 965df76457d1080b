"""The published encoder: a gated dual hypergraph convolution for each relation, then fusion."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from omegaconf import MISSING
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from dhsl_dist.data.sides import Sides
from dhsl_dist.errors import require, require_range
from dhsl_dist.graph.hypergraph import Convolution, Normalization
from dhsl_dist.graph.views import View
from dhsl_dist.model.fusion import GatedFusion
from dhsl_dist.ops.gated_fusion import Activation
from dhsl_dist.ops.unit_length import unit_length

NEEDS_TABLE = "need a user table: use model=paper, or set model.encoder.user_hops and item_hops"


@dataclass
class EncoderConfig:
    width: int = MISSING
    layers: int = MISSING  # 0 leaves out the convolution, and keeps its P, gate and fusion
    # A layer's weights on 1, 2, ... hops; [0, 1] is the published one. The sides share their work
    # as far as their weights from the far end agree, with one hop more or fewer.
    # With both null, users have no table and the encoder is that of history_encoder.py.
    user_hops: list[float] | None = MISSING
    item_hops: list[float] | None = MISSING
    normalization: Normalization = MISSING
    activation: Activation = MISSING
    residual: float = MISSING  # weight of the initial features in the output
    behavior_weight: float = MISSING  # of each behaviour beside base, at the start
    cosine: bool = MISSING  # scale the output to unit length

    def __post_init__(self) -> None:
        require_range("model.encoder.width", self.width, 1, 4096)
        require_range("model.encoder.layers", self.layers, 0, 16)
        fits = self.layers == 1 and self.normalization is Normalization.symmetric
        require(
            self.user_table or fits,
            f"model.encoder.layers other than 1 and normalization=mean {NEEDS_TABLE}",
        )
        for side, hops in zip(("user", "item"), self.hops if self.user_table else (), strict=False):
            key = f"model.encoder.{side}_hops"
            require_range(f"the length of {key}", len(hops), 2, 32)
            for weight in hops:
                require_range(f"each of {key}", weight, 0)
            require_range(f"the last of {key}", hops[-1], above=0)
        require_range("model.encoder.residual", self.residual, 0)
        require_range("model.encoder.behavior_weight", self.behavior_weight, 0)

    @property
    def hops(self) -> Sides[Sequence[float]]:
        return Sides(self.user_hops or [], self.item_hops or [])

    @property
    def user_table(self) -> bool:
        return self.user_hops is not None or self.item_hops is not None


def relation_weights(relations: int, behavior_weight: float) -> list[float]:
    """At the start: base's, then each behaviour's."""
    return [1.0] + [behavior_weight] * (relations - 1)


class SideWeights(GatedFusion):
    """The dense weights of the users, or of the items."""

    def __init__(
        self,
        width: int,
        weights: list[float],
        activation: Activation,
        attributes: int,
        layers: int = 1,
    ) -> None:
        super().__init__(width, weights, activation, layers)
        shape = attributes, width
        self.attribute_map = nn.Parameter(torch.zeros(shape)) if attributes else None

    def features(self, table: Tensor, attributes: Tensor) -> Tensor:
        """The initial features X."""
        return table if self.attribute_map is None else table.addmm(attributes, self.attribute_map)


class Encoder(nn.Module):
    """Holds the dense weights alone. Table rows stay with their owner, outside DeepSpeed."""

    def __init__(self, config: EncoderConfig, relations: int, attributes: Sides[int]) -> None:
        super().__init__()
        self.config = config
        weights, layers = relation_weights(relations, config.behavior_weight), max(1, config.layers)
        side = partial(SideWeights, config.width, weights, config.activation, layers=layers)
        self.users, self.items = attributes.map(side)

    def forward(
        self,
        view: View,
        tables: Sides[Tensor],
        attributes: Sides[Tensor],
        rows: Sides[Tensor] | None = None,
    ) -> tuple[Sides[Tensor], Sides[Tensor]]:
        """The embeddings Z [nodes, d] of the local nodes, and their gates [relations, nodes].

        With `rows` they are those nodes' alone, which needs `torch.no_grad()`.
        """
        sides = Sides(self.users, self.items)
        x = sides.map(SideWeights.features, tables, attributes)
        residual = self.config.residual * view.feature_mask
        z = sides.map(lambda side, x: side.fusion_bias.addcmul(x, residual), _select(x, rows))
        gates = []
        for convolution in view.convolutions:
            encode = partial(self._encode, convolution, view.feature_mask, rows)
            # A graph that needs several blocks of relations is too large to keep all their states.
            recompute = torch.is_grad_enabled() and convolution is not view.convolutions[-1]
            fused, block_gates = (
                checkpoint(encode, *x, use_reentrant=False) if recompute else encode(*x)
            )
            z = z.map(Tensor.add_, fused)
            gates.append(block_gates)
        z = z.map(unit_length) if self.config.cosine else z
        return z, Sides(*map(torch.cat, zip(*gates, strict=True)))

    def _encode(
        self, convolution: Convolution, mask: Tensor, rows: Sides[Tensor] | None, *x: Tensor
    ) -> tuple[Sides[Tensor], Sides[Tensor]]:
        """X' = activation(convolution(X) P) in each layer, then this block's term of the fusion."""
        config, states, relations = self.config, Sides(*x), convolution.relations
        for layer in range(config.layers - 1):
            states = convolution(states, config.hops, config.normalization)
            states = Sides(
                self.users.hidden_layer(states.users, layer, relations, mask),
                self.items.hidden_layer(states.items, layer, relations, mask),
            )
        if config.layers:
            states = convolution(states, config.hops, config.normalization, rows)
        else:
            states = _select(states, rows).map(lambda x: x.expand(len(convolution), -1, -1))
        users, user_gates = self.users(states.users, relations, mask)
        items, item_gates = self.items(states.items, relations, mask)
        return Sides(users, items), Sides(user_gates, item_gates)


def _select(x: Sides[Tensor], rows: Sides[Tensor] | None) -> Sides[Tensor]:
    return x.map(lambda table, chosen: table[chosen], rows) if rows else x
