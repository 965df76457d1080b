"""The dense weights after a convolution: P, the gate on each relation, and the fusion."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from dhsl_dist.ops.gated_fusion import Activation, FusionWeights, gated_fusion

ALL = slice(None)


class GatedFusion(nn.Module):
    """Turns states [relations, nodes, d] into [nodes, d]. For each relation r:

        y_r = activation(states_r P_r)
        z   = sum of sigmoid(y_r . gate_r + gate_bias_r) * y_r fusion_r

    That sum is one linear layer over the concatenated, gated y_r. The caller adds its bias,
    `fusion_bias`, because it may pass the relations a few at a time.
    """

    def __init__(
        self, width: int, relation_weights: Sequence[float], activation: Activation, layers: int = 1
    ) -> None:
        """z starts as the sum of the activated states, each times its relation's weight."""
        super().__init__()
        relations, eye = len(relation_weights), torch.eye(width)
        self.activation = activation
        self.projection = nn.Parameter(eye.repeat(layers, relations, 1, 1))  # P
        self.gate = nn.Parameter(torch.zeros(relations, width))
        self.gate_bias = nn.Parameter(torch.zeros(relations))
        # Doubled, since the gates start at a half.
        self.fusion = nn.Parameter(2 * torch.tensor(relation_weights)[:, None, None] * eye)
        self.fusion_bias = nn.Parameter(torch.zeros(width))

    def forward(
        self, states: Tensor, relations: slice = ALL, feature_mask: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """z from the last layer's states, and the gates [relations, nodes] to log."""
        projection = self._projection(len(self.projection) - 1, relations, feature_mask)
        others = (weights[relations] for weights in (self.gate, self.gate_bias, self.fusion))
        return gated_fusion(states, FusionWeights(projection, *others), self.activation)

    def hidden_layer(
        self, states: Tensor, layer: int, relations: slice, feature_mask: Tensor
    ) -> Tensor:
        """y of a layer before the last."""
        projection = self._projection(layer, relations, feature_mask)
        return self.activation(states @ projection.to(states.dtype))

    def _projection(self, layer: int, relations: slice, feature_mask: Tensor | None) -> Tensor:
        """Masking the columns of the features is the same as masking the rows of the first P."""
        projection = self.projection[layer, relations]
        return projection if layer or feature_mask is None else projection * feature_mask[:, None]
