"""A sparse matrix times a table, and dot products of chosen pairs of rows.

Each is the other's gradient, and neither holds a tensor of [entries, d].
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from dhsl_dist.ops.indexing import group_by


def plain_sparse_product(
    offsets: Tensor, columns: Tensor, weights: Tensor | None, table: Tensor
) -> Tensor:
    """Row r sums weights[e] * table[columns[e]] over the entries e from offsets[r] to the next."""
    terms = table[columns] if weights is None else table[columns] * weights[:, None]
    total = table.new_zeros(len(offsets) - 1, table.shape[1])
    return total.index_add(0, torch.repeat_interleave(offsets.diff()), terms)


def sparse_product(
    offsets: Tensor, columns: Tensor, weights: Tensor | None, table: Tensor
) -> Tensor:
    """CSR @ table, with gradients for the table and the weights. No weights means ones."""
    return _SparseProduct.apply(offsets, columns, weights, table)


def plain_pair_dots(left: Tensor, right: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    return torch.linalg.vecdot(left[rows], right[columns])


def pair_dots(left: Tensor, right: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """left[rows] . right[columns] for each pair, in at least fp32."""
    return _PairDots.apply(left, right, rows.int().contiguous(), columns.int().contiguous())


class _SparseProduct(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, offsets: Tensor, columns: Tensor, weights: Tensor | None, table: Tensor
    ) -> Tensor:
        ctx.save_for_backward(offsets, columns, weights, table)
        if not len(columns):
            return table.new_zeros(len(offsets) - 1, table.shape[1])
        # `embedding_bag` is faster than `torch.sparse.mm`, and also takes bf16.
        return F.embedding_bag(
            columns,
            table.detach().contiguous(),
            offsets,
            mode="sum",
            per_sample_weights=None if weights is None else weights.detach().to(table.dtype),
            include_last_offset=True,
        )

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        offsets, columns, weights, table = ctx.saved_tensors
        rows, to_weights, to_table = torch.repeat_interleave(offsets.diff()), None, None
        if ctx.needs_input_grad[2]:
            to_weights = pair_dots(gradient, table, rows, columns)
        if ctx.needs_input_grad[3]:
            to_table = _unsorted_product(columns, rows, weights, gradient, len(table))
        return None, None, to_weights, to_table


class _PairDots(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
        ctx.save_for_backward(left, right, rows, columns)
        precision = torch.promote_types(left.dtype, torch.float32)
        # This gradient is the same sum, in one kernel. Its name is private, so a torch may lack it.
        fused = getattr(torch.ops.aten, "_embedding_bag_per_sample_weights_backward", None)
        if fused and len(rows):
            return fused.default(left, right, columns, rows[:1], rows, 0).to(precision)
        return plain_pair_dots(left, right, rows, columns).to(precision)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        left, right, rows, columns = ctx.saved_tensors
        to_left = _unsorted_product(rows, columns, gradient, right, len(left))
        return to_left, _unsorted_product(columns, rows, gradient, left, len(right)), None, None


def _unsorted_product(
    rows: Tensor, columns: Tensor, weights: Tensor | None, table: Tensor, size: int
) -> Tensor:
    """The product with a matrix of `size` rows, whose entries come in any order."""
    offsets, order = group_by(rows, size)
    weights = None if weights is None else weights.index_select(0, order)
    return sparse_product(offsets, columns.index_select(0, order).int(), weights, table)
