"""The few operations that a step spends its time in, each on the fastest kernel that torch has."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

# For fp32 torch calls MKL, which is up to three times slower than oneDNN on AMD's AVX-512.
_PREFER_ONEDNN = (
    torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
)
_HAS_BF16 = _PREFER_ONEDNN and torch.cpu._is_avx512_bf16_supported()


def fastest_dtype(like: Tensor) -> torch.dtype:
    """For products that may be rounded. Without its own instructions, bf16 is the slower."""
    return torch.bfloat16 if like.is_cpu and _HAS_BF16 else torch.float32


def chunk_rows(like: Tensor, width: int) -> int:
    """Rows of this width to work on at once: cache-sized on a CPU, large on a GPU."""
    return max(1, (2**19 if like.is_cpu else 2**26) // max(1, width))


def dots(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """left [n, d] @ right [m, d].T + bias [m], without gradients."""
    large = left.numel() * len(right) > 2**22
    if _PREFER_ONEDNN and large and left.is_cpu and left.dtype == torch.float32:
        return torch.ops.mkldnn._linear_pointwise(left, right, bias, "none", [], "")
    return F.linear(left, right, bias)


def cross(left: Tensor, right: Tensor) -> Tensor:
    """left [n, a].T @ right [n, b] in at least fp32, for a tall n, without gradients."""
    precision = torch.promote_types(left.dtype, torch.float32)
    total = left.new_zeros((left.shape[1], right.shape[1]), dtype=precision)
    if total.numel() <= 2**12 and left.dtype == precision:
        return left.T @ right  # oneDNN would not divide so small a result among threads
    step = chunk_rows(left, 2 * left.shape[1])
    for left_rows, right_rows in zip(left.split(step), right.split(step), strict=True):
        total += dots(left_rows.T, right_rows.T)
    return total


def product(rows: Tensor, matrix: Tensor) -> Tensor:
    """rows [n, a] @ matrix [a, b]."""
    return _Product.apply(rows, matrix.to(rows.dtype))


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, matrix: Tensor) -> Tensor:
        ctx.save_for_backward(rows, matrix)
        return dots(rows, matrix.T)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor]:
        rows, matrix = ctx.saved_tensors
        rows_gradient = dots(gradient, matrix) if ctx.needs_input_grad[0] else None
        return rows_gradient, cross(rows, gradient).to(matrix.dtype)


def tanh(x: Tensor) -> Tensor:
    """On a CPU, NumPy's is up to ten times faster than torch's."""
    return _NumpyTanh.apply(x) if x.is_cpu and x.dtype != torch.bfloat16 else x.tanh()


class _NumpyTanh(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        y = torch.empty_like(x)
        np.tanh(x.detach().numpy(), out=y.numpy())
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return torch.ops.aten.tanh_backward(gradient, *ctx.saved_tensors)


def sparse_product(offsets: Tensor, columns: Tensor, weights: Tensor | None, x: Tensor) -> Tensor:
    """CSR @ x. `embedding_bag` beats `torch.sparse.mm` threefold and also takes bf16."""
    if not len(columns):
        return x.new_zeros((len(offsets) - 1, x.shape[1]))
    return F.embedding_bag(
        columns,
        x.detach().contiguous(),
        offsets,
        mode="sum",
        per_sample_weights=weights,
        include_last_offset=True,
    )


def group_by(rows: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """The CSR offsets of entries with these rows, and the int32 order that sorts them by row."""
    offsets = F.pad(torch.bincount(rows, minlength=size).cumsum(0), (1, 0)).int()
    packed = rows.long().bitwise_left_shift(32)
    packed |= torch.arange(len(rows), device=rows.device)
    return offsets, sort_in_place(packed).int()


def true_places(mask: Tensor) -> Tensor:
    """NumPy's search has no branches, and is several times faster than torch's on a CPU."""
    return torch.from_numpy(np.flatnonzero(mask.numpy())) if mask.is_cpu else mask.nonzero()[:, 0]


def sort_in_place(keys: Tensor) -> Tensor:
    if keys.is_cpu:
        keys.numpy().sort()  # vectorised, unlike torch's
        return keys
    return keys.copy_(keys.sort().values)


def pair_dots(left: Tensor, right: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """left[rows] . right[columns] for each pair, never holding [pairs, d]."""
    return _PairDots.apply(left, right, rows.int().contiguous(), columns.int().contiguous())


class _PairDots(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
        ctx.save_for_backward(left, right, rows, columns)
        precision = torch.promote_types(left.dtype, torch.float32)
        if not len(rows):
            return left.new_empty(0, dtype=precision)
        # The gradient of `sparse_product` by its weights is just this, and has a fused kernel.
        fused = torch.ops.aten._embedding_bag_per_sample_weights_backward
        return fused(left, right, columns, rows[:1], rows, 0).to(precision)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        left, right, rows, columns = ctx.saved_tensors

        def collect(own: Tensor, size: int, other: Tensor, table: Tensor) -> Tensor:
            offsets, order = group_by(own, size)
            weights = gradient.index_select(0, order).to(table.dtype)
            return sparse_product(offsets, other.index_select(0, order), weights, table)

        from_right = collect(rows, len(left), columns, right)
        return from_right, collect(columns, len(right), rows, left), None, None


def kth_smallest(scores: Tensor, k: int) -> Tensor:
    """Of each row, counting from 1. NumPy's selection is ten times faster than torch's on a CPU."""
    if scores.is_cpu:
        return torch.from_numpy(np.partition(scores.numpy(), k - 1, axis=1)[:, k - 1].copy())
    return scores.kthvalue(k, dim=1).values
