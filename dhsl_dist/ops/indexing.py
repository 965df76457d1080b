"""Searching, sorting and selecting. On a CPU, NumPy's are vectorised and torch's are not."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dhsl_dist.ops.dense import refuse_gradients


def true_places(mask: Tensor) -> Tensor:
    """mask.nonzero()[:, 0]"""
    return torch.from_numpy(np.flatnonzero(mask.numpy())) if mask.is_cpu else mask.nonzero()[:, 0]


def true_before(mask: Tensor) -> Tensor:
    """How many are true before each place, and in all. int32."""
    return F.pad(mask, (1, 0)).view(torch.uint8).int().cumsum_(0)


def distinct(ids: Tensor, total: int) -> tuple[Tensor, Tensor]:
    """`torch.unique(ids, return_inverse=True)` for ids below `total`, without a sort."""
    present = torch.bincount(ids, minlength=total) > 0
    return true_places(present).int(), true_before(present).index_select(0, ids)


def sort_in_place(keys: Tensor) -> Tensor:
    refuse_gradients(keys)
    if keys.is_cpu:
        keys.numpy().sort()
        return keys
    return keys.copy_(keys.sort().values)


def group_by(rows: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """The CSR offsets of entries with these rows, and `rows.argsort(stable=True)`. Both int32."""
    offsets = F.pad(torch.bincount(rows, minlength=size).cumsum(0), (1, 0)).int()
    if rows.is_cpu and bool((rows[1:] >= rows[:-1]).all()):
        return offsets, torch.arange(len(rows), dtype=torch.int32, device=rows.device)
    shift = len(rows).bit_length()
    dtype = torch.int32 if size << shift <= 2**31 else torch.int64  # sorts twice as fast
    packed = rows.to(dtype).bitwise_left_shift(shift)
    packed |= torch.arange(len(rows), dtype=dtype, device=rows.device)
    return offsets, sort_in_place(packed).bitwise_and_((1 << shift) - 1).int()


def kth_smallest(scores: Tensor, k: int) -> Tensor:
    """Of each row, counting from 1."""
    refuse_gradients(scores)
    if scores.is_cpu:
        return torch.from_numpy(np.partition(scores.numpy(), k - 1, axis=1)[:, k - 1].copy())
    return scores.kthvalue(k, dim=1).values
