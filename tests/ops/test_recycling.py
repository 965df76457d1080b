"""Memory that is used again."""

import torch

from dhsl_dist.ops import recycling
from dhsl_dist.ops.recycling import LEAST_BYTES, recycled


def test_memory_is_used_again_only_when_no_view_of_it_is_left():
    recycling.release()
    like, shape = torch.empty(0), (2, LEAST_BYTES // 4)
    first = recycled(like, shape).fill_(1)
    address, view = first.data_ptr(), first[1].detach()
    del first
    second = recycled(like, shape).fill_(2)
    assert bool((view == 1).all())
    del view
    assert recycled(like, shape).data_ptr() == address != second.data_ptr()
