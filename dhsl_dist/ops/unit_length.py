"""Rows scaled to unit length. Autograd's backward makes five more passes, and keeps the input."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from dhsl_dist.ops.recycling import recycled

# Added under the root, so that a node with no edges gives zeros and no huge gradient.
LENGTH_FLOOR = 1e-4


def plain_unit_length(rows: Tensor) -> Tensor:
    return rows / (rows.square().sum(1, keepdim=True) + LENGTH_FLOOR).sqrt()


def unit_length(rows: Tensor) -> Tensor:
    return _UnitLength.apply(rows)


class _UnitLength(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor) -> Tensor:
        inverse = rows.norm(dim=1, keepdim=True).square_().add_(LENGTH_FLOOR).rsqrt_()
        unit = torch.mul(rows, inverse, out=recycled(rows))
        ctx.save_for_backward(unit, inverse)
        return unit

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        unit, inverse = ctx.saved_tensors
        result = torch.mul(unit, gradient, out=recycled(unit))
        along = result.sum(1, keepdim=True)
        return torch.addcmul(gradient, unit, along, value=-1, out=result).mul_(inverse)
