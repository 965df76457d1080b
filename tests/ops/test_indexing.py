"""Searching, sorting and selecting against their plain forms."""

import torch
from hypothesis import given
from hypothesis import strategies as st

from dhsl_dist.ops.indexing import distinct, group_by, kth_smallest, true_before, true_places


@given(st.integers(0, 300), st.integers(0, 99))
def test_true_before_is_a_running_sum_and_true_places_is_nonzero(length, seed):
    mask = torch.rand(length, generator=torch.Generator().manual_seed(seed)) < 0.7
    expected = [int(mask[:place].sum()) for place in range(length + 1)]
    assert true_before(mask).tolist() == expected
    assert torch.equal(true_places(mask), mask.nonzero()[:, 0])


@given(st.sampled_from([1, 7, 2**19, 2**20]), st.sampled_from([0, 5, 4095, 4096]), st.booleans())
def test_group_by_is_a_stable_sort(size, count, ordered):
    rows = torch.randint(size, (count,), generator=torch.Generator().manual_seed(0)).int()
    rows = rows.sort().values if ordered else rows
    offsets, order = group_by(rows, size)
    assert order.tolist() == rows.argsort(stable=True).tolist()
    assert torch.equal(offsets.diff().long(), rows.bincount(minlength=size))


@given(st.integers(0, 300), st.integers(1, 50))
def test_distinct_is_unique_with_its_inverse(count, total):
    ids = torch.randint(total, (count,), generator=torch.Generator().manual_seed(count)).int()
    found, expected = distinct(ids, total), ids.unique(return_inverse=True)
    assert [part.tolist() for part in found] == [part.tolist() for part in expected]


@given(st.integers(1, 40))
def test_kth_smallest_is_kthvalue(k):
    scores = torch.randint(30, (7, 40), generator=torch.Generator().manual_seed(k)).float()
    assert torch.equal(kth_smallest(scores, k), scores.kthvalue(k, dim=1).values)
