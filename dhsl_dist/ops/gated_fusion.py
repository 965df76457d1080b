"""A layer's activation, the gate and the fusion, in cache-sized chunks."""

from enum import Enum
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from dhsl_dist.ops.dense import chunk_rows, gram, matmul_no_grad
from dhsl_dist.ops.recycling import recycled


class Activation(Enum):
    none = "none"
    relu = "relu"
    tanh = "tanh"

    def __call__(self, x: Tensor) -> Tensor:
        return x if self is Activation.none else getattr(torch, self.value)(x)


class FusionWeights(NamedTuple):
    projection: Tensor  # [relations, d, d]
    gate: Tensor  # [relations, d]
    gate_bias: Tensor  # [relations]
    fusion: Tensor  # [relations, d, d]


def plain_gated_fusion(
    states: Tensor, weights: FusionWeights, activation: Activation
) -> tuple[Tensor, Tensor]:
    """states [relations, nodes, d] give [nodes, d], and the gates [relations, nodes] to log."""
    outputs = activation(states @ weights.projection)
    gates = torch.sigmoid(outputs @ weights.gate[:, :, None] + weights.gate_bias[:, None, None])
    return ((gates * outputs) @ weights.fusion).sum(0), gates.detach()[:, :, 0]


def gated_fusion(
    states: Tensor, weights: FusionWeights, activation: Activation
) -> tuple[Tensor, Tensor]:
    projection, gate, gate_bias, fusion = weights
    if activation is Activation.none:  # then P folds into what follows
        gate, fusion = (projection @ gate[:, :, None])[:, :, 0], projection @ fusion
    rounded = (w.to(states.dtype) for w in (projection, gate, gate_bias, fusion))
    return _GatedFusion.apply(activation, states, *rounded)


def _chunks(states: Tensor) -> list[tuple[int, slice]]:
    relations, nodes, width = states.shape
    step = chunk_rows(states, 2 * width)
    return [(r, slice(at, at + step)) for at in range(0, nodes, step) for r in range(relations)]


def _activate(activation: Activation, x: Tensor, out: Tensor) -> None:
    if activation is Activation.tanh and x.is_cpu and x.dtype != torch.bfloat16:
        np.tanh(x.numpy(), out=out.numpy())  # up to ten times faster than torch's
    else:
        out.copy_(activation(x))


def _through(activation: Activation, gradient: Tensor, output: Tensor) -> Tensor:
    """The gradient of the activation's input."""
    if activation is Activation.tanh:
        return torch.ops.aten.tanh_backward(gradient, output)
    return gradient * (output > 0)


class _GatedFusion(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, activation: Activation, states: Tensor, *weights: Tensor
    ) -> tuple[Tensor, Tensor]:
        projection, gate, gate_bias, fusion = weights
        fused, gates = recycled(states[0]), states.new_empty(states.shape[:2])
        outputs = states if activation is Activation.none else recycled(states)
        projection_rows, fusion_rows = projection.mT.contiguous(), fusion.mT.contiguous()
        for r, rows in _chunks(states):
            y = outputs[r, rows]
            if activation is not Activation.none:
                _activate(activation, matmul_no_grad(states[r, rows], projection_rows[r]), y)
            opening = torch.sigmoid(y @ gate[r] + gate_bias[r], out=gates[r, rows])[:, None]
            if r:
                fused[rows].addcmul_(matmul_no_grad(y, fusion_rows[r]), opening)
            else:
                torch.mul(matmul_no_grad(y, fusion_rows[r]), opening, out=fused[rows])
        ctx.activation = activation
        ctx.save_for_backward(states, outputs, gates, projection, gate, fusion)
        ctx.mark_non_differentiable(gates)
        return fused, gates

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        states, outputs, gates, projection, gate, fusion = ctx.saved_tensors
        precision = torch.promote_types(states.dtype, torch.float32)
        to_states, to_logits = recycled(states), torch.empty_like(gates)
        to_projection, to_gate, to_fusion = (
            torch.zeros_like(w, dtype=precision) for w in (projection, gate, fusion)
        )
        for r, rows in _chunks(states):
            y, gated = outputs[r, rows], gradient[rows] * gates[r, rows, None]
            to_y = matmul_no_grad(gated, fusion[r])
            to_logit = torch.linalg.vecdot(to_y, y).mul_(1 - gates[r, rows])
            if ctx.activation is Activation.none:
                torch.addcmul(to_y, to_logit[:, None], gate[r], out=to_states[r, rows])
            else:
                to_y = _through(ctx.activation, to_y.addcmul_(to_logit[:, None], gate[r]), y)
                to_states[r, rows] = matmul_no_grad(to_y, projection[r])
                to_projection[r] += gram(states[r, rows], to_y)
            to_fusion[r] += gram(y, gated)
            to_gate[r] += to_logit @ y
            to_logits[r, rows] = to_logit
        return None, to_states, to_projection, to_gate, to_logits.sum(1), to_fusion
