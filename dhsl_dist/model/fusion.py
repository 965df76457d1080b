"""The last activation, the gate, the fusion and the final scaling, in cache-sized chunks."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from dhsl_dist.model.activation import ACTIVATIONS, Elementwise
from dhsl_dist.model.config import Activation
from dhsl_dist.ops.kernels import chunk_rows, gram, matmul_no_grad
from dhsl_dist.ops.recycling import recycled

# Added under the root, so that a node with no edges gives zeros and no huge gradient.
LENGTH_FLOOR = 1e-4


class FusionWeights(NamedTuple):
    projection: Tensor  # [relations, d, d]
    gate: Tensor  # [relations, d]
    gate_bias: Tensor  # [relations]
    fusion: Tensor  # [relations, d, d]


def gated_fusion(
    states: Tensor, weights: FusionWeights, activation: Activation
) -> tuple[Tensor, Tensor]:
    """The sum over r of sigmoid(y @ gate[r] + gate_bias[r]) * y @ fusion[r], where y is
    activation(states[r] @ projection[r]).

    states [relations, nodes, d] give [nodes, d], and each relation's gate summed over the nodes.
    """
    projection, gate, gate_bias, fusion = weights
    if activation is Activation.none:  # then P folds into what follows
        gate, fusion = (projection @ gate[:, :, None])[:, :, 0], projection @ fusion
    rounded = (w.to(states.dtype) for w in (projection, gate, gate_bias, fusion))
    return _GatedFusion.apply(ACTIVATIONS.get(activation), states, *rounded)


def _chunks(states: Tensor) -> list[tuple[int, slice]]:
    relations, nodes, width = states.shape
    step = chunk_rows(states, 2 * width)
    return [(r, slice(at, at + step)) for at in range(0, nodes, step) for r in range(relations)]


class _GatedFusion(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, activation: Elementwise | None, states: Tensor, *weights: Tensor
    ) -> tuple[Tensor, Tensor]:
        projection, gate, gate_bias, fusion = weights
        fused, opened = recycled(states[0]), states.new_empty(states.shape[:2])
        outputs = recycled(states) if activation else states
        projection_rows, fusion_rows = projection.mT.contiguous(), fusion.mT.contiguous()
        for r, rows in _chunks(states):
            y = outputs[r, rows]
            if activation:
                activation.apply(matmul_no_grad(states[r, rows], projection_rows[r]), y)
            opening = torch.sigmoid(y @ gate[r] + gate_bias[r], out=opened[r, rows])[:, None]
            if r:
                fused[rows].addcmul_(matmul_no_grad(y, fusion_rows[r]), opening)
            else:
                torch.mul(matmul_no_grad(y, fusion_rows[r]), opening, out=fused[rows])
        ctx.activation = activation
        ctx.save_for_backward(states, outputs, opened, projection, gate, fusion)
        totals = opened.sum(1, dtype=torch.float32)
        ctx.mark_non_differentiable(totals)
        return fused, totals

    @staticmethod
    def backward(ctx: Any, gradient: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        states, outputs, opened, projection, gate, fusion = ctx.saved_tensors
        precision = torch.promote_types(states.dtype, torch.float32)
        to_states, to_logits = recycled(states), torch.empty_like(opened)
        to_projection, to_gate, to_fusion = (
            torch.zeros_like(w, dtype=precision) for w in (projection, gate, fusion)
        )
        for r, rows in _chunks(states):
            y, through = outputs[r, rows], gradient[rows] * opened[r, rows, None]
            to_y = matmul_no_grad(through, fusion[r])
            to_logit = torch.linalg.vecdot(to_y, y).mul_(1 - opened[r, rows])
            if ctx.activation:
                to_y = ctx.activation.backward(to_y.addcmul_(to_logit[:, None], gate[r]), y)
                to_states[r, rows] = matmul_no_grad(to_y, projection[r])
                to_projection[r] += gram(states[r, rows], to_y)
            else:
                torch.addcmul(to_y, to_logit[:, None], gate[r], out=to_states[r, rows])
            to_fusion[r] += gram(y, through)
            to_gate[r] += to_logit @ y
            to_logits[r, rows] = to_logit
        return None, to_states, to_projection, to_gate, to_logits.sum(1), to_fusion


def residual_start(rows: Tensor, scales: Tensor, bias: Tensor) -> Tensor:
    """rows * scales + bias, in recycled memory. The scales [d] take no gradient."""
    return _ResidualStart.apply(rows, scales, bias)


class _ResidualStart(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, scales: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(scales)
        return torch.addcmul(bias, rows, scales, out=recycled(rows))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, Tensor]:
        to_rows = torch.mul(gradient, ctx.saved_tensors[0], out=recycled(gradient))
        return to_rows, None, gradient.sum(0)


def unit_length(rows: Tensor) -> Tensor:
    return _UnitLength.apply(rows)


class _UnitLength(torch.autograd.Function):
    """Autograd's version makes five more passes, and keeps the input as well as the output."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor) -> Tensor:
        inverse = rows.norm(dim=1, keepdim=True).square_().add_(LENGTH_FLOOR).rsqrt_()
        unit = torch.mul(rows, inverse, out=recycled(rows))
        ctx.save_for_backward(unit, inverse)
        return unit

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        unit, inverse = ctx.saved_tensors
        result = torch.mul(unit, gradient, out=recycled(unit))
        along = result.sum(1, keepdim=True)
        return torch.addcmul(gradient, unit, along, value=-1, out=result).mul_(inverse)
