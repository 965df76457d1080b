"""The fast kernels against their plain definitions, and the memory that they recycle."""

import torch
from hypothesis import given
from hypothesis import strategies as st

from dhsl_dist.ops import recycling
from dhsl_dist.ops.kernels import group_by, true_before
from dhsl_dist.ops.recycling import LEAST_BYTES, recycled


@given(st.integers(0, 300), st.integers(0, 99))
def test_true_before_is_a_running_sum(length, seed):
    mask = torch.rand(length, generator=torch.Generator().manual_seed(seed)) < 0.7
    expected = [int(mask[:place].sum()) for place in range(length + 1)]
    assert true_before(mask).tolist() == expected
    assert true_before(mask, torch.arange(length + 1).int()).tolist() == expected


@given(st.sampled_from([1, 7, 2**19, 2**20]), st.sampled_from([0, 5, 4095, 4096]), st.booleans())
def test_group_by_is_a_stable_sort(size, count, ordered):
    rows = torch.randint(size, (count,), generator=torch.Generator().manual_seed(0)).int()
    rows = rows.sort().values if ordered else rows
    offsets, order = group_by(rows, size)
    assert order.tolist() == rows.argsort(stable=True).tolist()
    assert torch.equal(offsets.diff().long(), rows.bincount(minlength=size))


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
