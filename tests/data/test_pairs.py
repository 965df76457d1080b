"""Pairs against Python's dictionaries."""

import torch
from hypothesis import given
from hypothesis import strategies as st
from support import local_pairs, random_behaviors

from dhsl_dist.data.pairs import Pairs
from dhsl_dist.parallel.world import World


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 2**31 - 1), st.integers(1, 7))))
def test_merged_pairs_are_the_sorted_union(rows):
    union = {}
    for user, item, bits in rows:
        union[user, item] = union.get((user, item), 0) | bits
    parts = (torch.tensor(half, dtype=torch.int32).view(-1, 3) for half in (rows[::2], rows[1::2]))
    merged = Pairs.merge([Pairs(*part.T) for part in parts])
    found = zip(merged.user.tolist(), merged.item.tolist(), merged.behaviors.tolist(), strict=True)
    assert list(found) == sorted((*pair, bits) for pair, bits in union.items())


@given(st.integers(0, 99), st.lists(st.integers(0, 5), max_size=4), st.sampled_from([0, 0.3]))
def test_some_users_pairs_are_their_rows_of_the_matrix(seed, users, density):
    bits, users = random_behaviors(6, 9, 3, seed, density), torch.tensor(users, dtype=torch.int64)
    theirs = local_pairs(World(), bits)[1].of_users(users)
    place, item = torch.cartesian_prod(torch.arange(len(users)), torch.arange(9)).T
    assert theirs.behaviors_at(place, item).tolist() == bits[users].flatten().tolist()
