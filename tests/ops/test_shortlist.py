"""No kernel's rounding keeps one of the best items off a shortlist."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import normal, random_behaviors

from dhsl_dist.ops import shortlist


@pytest.mark.parametrize(
    ("kernel", "queries"), [("float32", 9), ("bfloat16", 9), ("float32", 1), ("int8", 1)]
)
@given(
    st.integers(0, 99),
    st.integers(2, 3000),
    st.integers(1, 40),
    st.sampled_from([0, 1e-4, 0.01, 1]),
)
def test_a_shortlist_holds_the_best_k_and_nothing_barred(kernel, queries, seed, items, k, spread):
    width = 1 + seed % 30
    vectors = (normal(1, 1, width) + spread * normal(2, items, width)).float()
    bias, query = (1 + spread * normal(3, items)).float(), normal(seed, queries, width).float()
    barred = random_behaviors(queries + 1, items, 1, seed)[:-1].numpy() != 0
    listed = np.zeros_like(barred)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shortlist, "USE_INT8", kernel == "int8")
        patch.setattr(shortlist, "fastest_dtype", lambda _: getattr(torch, kernel))
        patch.setattr(shortlist, "chunk_rows", lambda *_: 4)
        shortlister = shortlist.Shortlister(vectors, bias, torch.arange(items))
        for places in shortlister.shortlists(query, barred.nonzero(), k):
            listed[places] = True
    exact = np.where(barred, -np.inf, (query.double() @ vectors.double().T + bias).numpy())
    best = exact >= np.sort(exact)[:, -min(k, items), None]
    assert listed[best & ~barred].all()
    assert not listed[barred].any()
    if spread == 1 and width > 4 and items > 1000:
        assert listed.mean() < 0.25
