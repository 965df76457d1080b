"""The encoder: gated dual hypergraph convolution for each relation, then fusion."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from dhsl_dist.data.sides import Sides
from dhsl_dist.graph.hypergraph import Convolution
from dhsl_dist.graph.views import View
from dhsl_dist.model.activation import ACTIVATIONS
from dhsl_dist.model.config import EncoderConfig
from dhsl_dist.model.fusion import FusionWeights, gated_fusion, residual_start, unit_length


class SideWeights(nn.Module):
    """One side's dense weights. They start as the identity, so training starts from the tables."""

    def __init__(self, config: EncoderConfig, relations: int, attributes: int) -> None:
        super().__init__()
        width, eye = config.width, torch.eye(config.width)
        shares = torch.tensor([1.0] + [config.behavior_weight] * (relations - 1))
        self.projection = nn.Parameter(eye.repeat(max(1, config.layers), relations, 1, 1))  # P
        self.gate = nn.Parameter(torch.zeros(relations, width))
        self.gate_bias = nn.Parameter(torch.zeros(relations))
        self.fusion = nn.Parameter(2 * shares[:, None, None] * eye)  # the gates start at a half
        self.fusion_bias = nn.Parameter(torch.zeros(width))
        self.attribute_map = nn.Parameter(torch.zeros(attributes, width)) if attributes else None

    def features(self, table: Tensor, attributes: Tensor) -> Tensor:
        return table if self.attribute_map is None else table.addmm(attributes, self.attribute_map)


class Encoder(nn.Module):
    """Holds the dense weights alone. Table rows stay with their owner, outside DeepSpeed."""

    def __init__(self, config: EncoderConfig, relations: int, attributes: Sides[int]) -> None:
        super().__init__()
        self.config = config
        self.users, self.items = attributes.map(partial(SideWeights, config, relations))

    def forward(
        self,
        view: View,
        tables: Sides[Tensor],
        attributes: Sides[Tensor],
        rows: Sides[Tensor] | None = None,
    ) -> tuple[Sides[Tensor], Sides[Tensor]]:
        """Embeddings [nodes, d] of the local nodes, and summed gates [relations].

        With `rows` they are those nodes' alone, and no gradient may be taken.
        """
        sides = Sides(self.users, self.items)
        x = sides.map(SideWeights.features, tables, attributes)
        residual = self.config.residual * view.columns
        z = sides.map(
            lambda side, own: residual_start(own, residual, side.fusion_bias),
            x.map(_select, rows) if rows else x,
        )
        gates, first = [], 0
        for convolution in view.convolutions:
            relations = slice(first, first := first + convolution.relations)
            encode = partial(self._encode, convolution, relations, view.columns, rows)
            # A graph too large to fuse its relations is too large to keep all their states.
            recompute = torch.is_grad_enabled() and convolution is not view.convolutions[-1]
            outputs = checkpoint(encode, *x, use_reentrant=False) if recompute else encode(*x)
            z = z.map(lambda total, output: total.add_(output[0]), outputs)
            gates.append(outputs.map(lambda output: output[1]))
        z = z.map(unit_length) if self.config.cosine else z
        return z, Sides(*map(torch.cat, zip(*gates, strict=True)))

    def _encode(
        self,
        convolution: Convolution,
        relations: slice,
        columns: Tensor,
        rows: Sides[Tensor] | None,
        *features: Tensor,
    ) -> Sides[tuple[Tensor, Tensor]]:
        """X' = act(convolution(X) P) for each layer, then the gated share of the fusion."""
        config, sides = self.config, Sides(self.users, self.items)
        activation = ACTIVATIONS.get(config.activation)

        def projection(side: SideWeights, layer: int) -> Tensor:
            # Masking X's columns is masking the first P's rows, which costs no pass over X.
            return side.projection[layer, relations] * (columns[:, None] if layer == 0 else 1)

        def transform(side: SideWeights, states: Tensor, layer: int) -> Tensor:
            projected = states @ projection(side, layer).to(states.dtype)
            return activation.function(projected) if activation else projected

        def fuse(side: SideWeights, states: Tensor) -> tuple[Tensor, Tensor]:
            own = (weights[relations] for weights in (side.gate, side.gate_bias, side.fusion))
            weights = FusionWeights(projection(side, max(0, config.layers - 1)), *own)
            states = states.expand(convolution.relations, -1, -1)
            return gated_fusion(states, weights, config.activation)

        states = Sides(*features)
        for layer in range(config.layers):
            if layer:
                states = sides.map(partial(transform, layer=layer - 1), states)
            if rows and layer == config.layers - 1:
                power = config.normalization.value
                return sides.map(fuse, convolution.polynomial(states, config.hops, power, rows))
            states = convolution(states, config.hops, config.normalization)
        return sides.map(fuse, states.map(_select, rows) if rows else states)


def _select(states: Tensor, rows: Tensor) -> Tensor:
    return states.index_select(-2, rows)
