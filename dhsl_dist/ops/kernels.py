"""The few operations that a step spends its time in, each on the fastest kernel that torch has."""

from itertools import pairwise
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dhsl_dist.ops.recycling import recycled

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


def matmul_no_grad(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """left [n, d] @ right [m, d].T + bias [m], without gradients."""
    large = left.numel() * len(right) > 2**22
    if _PREFER_ONEDNN and large and left.is_cpu and left.dtype == torch.float32:
        return torch.ops.mkldnn._linear_pointwise(left, right, bias, "none", [], "")
    return F.linear(left, right, bias)


def gram(left: Tensor, right: Tensor) -> Tensor:
    """left [n, a].T @ right [n, b] in at least fp32, for a tall n, without gradients."""
    precision = torch.promote_types(left.dtype, torch.float32)
    total = left.new_zeros((left.shape[1], right.shape[1]), dtype=precision)
    if total.numel() <= 2**12 and left.dtype == precision:
        return left.T @ right  # oneDNN would not divide so small a result among threads
    step = chunk_rows(left, 2 * left.shape[1])
    for left_rows, right_rows in zip(left.split(step), right.split(step), strict=True):
        total += matmul_no_grad(left_rows.T, right_rows.T)
    return total


def sparse_product(
    offsets: Tensor,
    columns: Tensor,
    weights: Tensor | None,
    x: Tensor,
    scales: Tensor | None = None,
) -> Tensor:
    """scales * (CSR @ x). `embedding_bag` beats `torch.sparse.mm` threefold and also takes bf16.

    It always takes new memory for its result, so it is given a cache-sized piece at a time.
    """
    rows, x = len(offsets) - 1, x.detach().contiguous()
    out, step = recycled(x, (rows, x.shape[1])), chunk_rows(x, x.shape[1])
    if not len(columns):
        return out.zero_()
    cuts = [0, *offsets[step:rows:step].tolist(), len(columns)]
    for first, (start, stop) in zip(range(0, rows, step), pairwise(cuts), strict=True):
        piece = F.embedding_bag(
            columns[start:stop],
            x,
            offsets[first : first + step + 1] - start,
            mode="sum",
            per_sample_weights=None if weights is None else weights[start:stop],
            include_last_offset=True,
        )
        if scales is None:
            out[first : first + step] = piece
        else:
            torch.mul(piece, scales[first : first + step], out=out[first : first + step])
    return out


def group_by(rows: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """The CSR offsets of entries with these rows, and the int32 order that sorts them by row."""
    offsets = F.pad(torch.bincount(rows, minlength=size).cumsum(0), (1, 0)).int()
    if rows.is_cpu and bool((rows[1:] >= rows[:-1]).all()):
        return offsets, torch.arange(len(rows), dtype=torch.int32, device=rows.device)
    shift = len(rows).bit_length()
    dtype = torch.int32 if size << shift <= 2**31 else torch.int64  # sorts twice as fast
    packed = rows.to(dtype).bitwise_left_shift(shift)
    packed |= torch.arange(len(rows), dtype=dtype, device=rows.device)
    return offsets, sort_in_place(packed).bitwise_and_((1 << shift) - 1).int()


def true_places(mask: Tensor) -> Tensor:
    """NumPy's search has no branches, and is several times faster than torch's on a CPU."""
    return torch.from_numpy(np.flatnonzero(mask.numpy())) if mask.is_cpu else mask.nonzero()[:, 0]


def true_before(mask: Tensor, places: Tensor | None = None) -> Tensor:
    """How many are true before each of `places`, or before each place up to the end. int32."""
    if places is None or not mask.is_cpu:
        counts = F.pad(mask, (1, 0)).view(torch.uint8).int().cumsum_(0)
        return counts if places is None else counts.index_select(0, places)
    # A running sum has no vector form, so it is taken over 64 bits at a time.
    bits = np.packbits(mask.numpy(), bitorder="little")
    words, at = np.pad(bits, (0, 8 - len(bits) % 8)).view("<u8"), places.numpy()
    from_here = np.bitwise_count(words.take(at >> 6) >> (at & 63).astype(np.uint64))
    through = np.bitwise_count(words).cumsum(dtype=np.int32)
    return torch.from_numpy(through.take(at >> 6) - from_here)


def sort_in_place(keys: Tensor) -> Tensor:
    if keys.is_cpu:
        keys.numpy().sort()  # vectorised, unlike torch's
        return keys
    return keys.copy_(keys.sort().values)


def pair_dots(left: Tensor, right: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """left[rows] . right[columns] for each pair, never holding [pairs, d]."""
    work = _PairDots.apply if torch.is_grad_enabled() else _pair_dots
    return work(left, right, rows.int().contiguous(), columns.int().contiguous())


def _pair_dots(left: Tensor, right: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    precision = torch.promote_types(left.dtype, torch.float32)
    if not rows.numel():
        return left.new_empty(0, dtype=precision)
    # The gradient of `sparse_product` by its weights is just this, and has a fused kernel.
    fused = torch.ops.aten._embedding_bag_per_sample_weights_backward.default
    return fused(left, right, columns, rows[:1], rows, 0).to(precision)


class _PairDots(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
        ctx.save_for_backward(left, right, rows, columns)
        return _pair_dots(left, right, rows, columns)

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
