"""The gate, the fusion and the final scaling, worked in cache-sized chunks of nodes."""

from typing import Any

import torch
from torch import Tensor

from dhsl_dist.model.kernels import chunk_rows, cross, dots

# Added under the root, so that a node with no edges gives zeros and no huge gradient.
LENGTH_FLOOR = 1e-4


def gated_fusion(
    states: Tensor, gate: Tensor, gate_bias: Tensor, fusion: Tensor
) -> tuple[Tensor, Tensor]:
    """The sum over r of sigmoid(states[r] @ gate[r] + gate_bias[r]) * states[r] @ fusion[r].

    states [relations, nodes, d] give [nodes, d], and each relation's gate summed over the nodes.
    """
    return _GatedFusion.apply(states, *(w.to(states.dtype) for w in (gate, gate_bias, fusion)))


def _chunks(states: Tensor) -> list[tuple[int, slice]]:
    relations, nodes, width = states.shape
    step = chunk_rows(states, 2 * width)
    return [(r, slice(at, at + step)) for at in range(0, nodes, step) for r in range(relations)]


class _GatedFusion(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, states: Tensor, gate: Tensor, gate_bias: Tensor, fusion: Tensor
    ) -> tuple[Tensor, Tensor]:
        fused, opened = states.new_zeros(states.shape[1:]), states.new_empty(states.shape[:2])
        transposed = fusion.mT.contiguous()
        for r, rows in _chunks(states):
            state = states[r, rows]
            opened[r, rows] = torch.sigmoid(state @ gate[r] + gate_bias[r])
            fused[rows].addcmul_(dots(state, transposed[r]), opened[r, rows, None])
        ctx.save_for_backward(states, gate, fusion, opened)
        totals = opened.sum(1, dtype=torch.float32)
        ctx.mark_non_differentiable(totals)
        return fused, totals

    @staticmethod
    def backward(ctx: Any, gradient: Tensor, _: Tensor) -> tuple[Tensor, ...]:
        states, gate, fusion, opened = ctx.saved_tensors
        precision = torch.promote_types(states.dtype, torch.float32)
        to_states, to_logits = states.new_empty(states.shape), torch.empty_like(opened)
        to_gate, to_fusion = (torch.zeros_like(w, dtype=precision) for w in (gate, fusion))
        for r, rows in _chunks(states):
            state, through = states[r, rows], gradient[rows] * opened[r, rows, None]
            to_state = dots(through, fusion[r])
            to_logit = torch.linalg.vecdot(to_state, state).mul_(1 - opened[r, rows])
            torch.addcmul(to_state, to_logit[:, None], gate[r], out=to_states[r, rows])
            to_fusion[r] += cross(state, through)
            to_gate[r] += to_logit @ state
            to_logits[r, rows] = to_logit
        return to_states, to_gate, to_logits.sum(1), to_fusion


def unit_length(rows: Tensor) -> Tensor:
    return _UnitLength.apply(rows)


class _UnitLength(torch.autograd.Function):
    """Autograd's version makes five more passes, and keeps the input as well as the output."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor) -> Tensor:
        inverse = rows.norm(dim=1, keepdim=True).square_().add_(LENGTH_FLOOR).rsqrt_()
        unit = rows * inverse
        ctx.save_for_backward(unit, inverse)
        return unit

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        unit, inverse = ctx.saved_tensors
        result = unit * gradient
        along = result.sum(1, keepdim=True)
        return torch.addcmul(gradient, unit, along, value=-1, out=result).mul_(inverse)
