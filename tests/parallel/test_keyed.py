import torch
from hypothesis import given
from hypothesis import strategies as st

from dhsl_dist.parallel.keyed import Key


@given(st.integers(0, 2**32), st.integers(0, 50))
def test_keyed_rows_depend_on_the_id_alone(seed, first):
    ids = torch.arange(60)
    assert torch.equal(Key(seed).rows(ids, 11)[first:], Key(seed).rows(ids[first:], 11))
