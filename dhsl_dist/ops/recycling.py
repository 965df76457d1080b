"""Memory for large tensors on a CPU, used again as torch's own allocator does on a GPU.

The system clears every fresh page, which takes longer than most of what a step does with it.
"""

import math
import weakref
from collections import defaultdict

import torch
from torch import Tensor

LEAST_BYTES = 2**22
_spare: defaultdict[int, list[Tensor]] = defaultdict(list)  # by size in bytes


def recycled(like: Tensor, shape: tuple[int, ...] | None = None) -> Tensor:
    """As `like.new_empty(shape)`. Its memory is kept for the next such call when it is dropped."""
    shape = like.shape if shape is None else shape
    size = math.prod(shape) * like.itemsize
    if size < LEAST_BYTES or not like.is_cpu:
        return like.new_empty(shape)
    room = 1 << (size - 1).bit_length()  # few sizes bound the spares; untouched pages cost nothing
    spare = _spare[room]
    try:
        block = spare.pop()  # in one step, since threads may share a Recommender
    except IndexError:
        block = torch.empty(room, dtype=torch.uint8)
    loan = block.numpy()[:size]  # torch holds on to it for as long as any tensor has the memory
    weakref.finalize(loan, spare.append, block)
    return torch.from_numpy(loan).view(like.dtype).view(shape).data  # not a view, to autograd


def release() -> None:
    """Give back the spare memory now, and what is on loan when it is dropped."""
    for spare in _spare.values():
        spare.clear()
    _spare.clear()
