"""The items' convolution, whole and from a batch with a cache, against dense formulas."""

import pytest
import torch
from support import local_pairs, local_rows, normal, on_ranks, random_behaviors
from torch.testing import assert_close

from dhsl_dist.graph import hyperedges
from dhsl_dist.graph.hyperedges import BatchGraph, ItemGraph, TouchedItems

H = random_behaviors(23, 17, behaviors=1, seed=1, density=0.2)
IN_BATCH = (torch.arange(23) % 3 == 0)[:, None]
VIEW = H * IN_BATCH * (normal(0, 23, 17) > 0)
CLOSE = {"rtol": 1e-5, "atol": 1e-6}  # degrees are in fp32


def dense_sums(h, x):
    h = h.double()
    return h.T @ (h @ x / h.sum(1, keepdim=True).clamp(min=1))


def check_convolution(world):
    hyperedges.CHUNK_USERS = 5
    (shards, pairs), x = local_pairs(world, H), normal(2, 17, 4).requires_grad_()
    roots = H.sum(0).clamp(min=1).sqrt()[:, None]
    expected = dense_sums(H, x / roots) / roots
    (gradient,) = torch.autograd.grad(expected.sin().sum(), x)
    own = local_rows(shards.items, x).detach().requires_grad_()
    whole = ItemGraph.of(shards.items, pairs, len(shards.users))
    found = whole.convolve(own)
    assert_close(found, local_rows(shards.items, expected), **CLOSE)
    (own_gradient,) = torch.autograd.grad(found.sin().sum(), own)
    assert_close(own_gradient, local_rows(shards.items, gradient), **CLOSE)

    # With a fresh cache, a step sees the other users whole and its own users' view.
    edges, seen = (local_pairs(world, h)[1] for h in (H * IN_BATCH, VIEW))
    touched, users = TouchedItems(shards.items, edges.item), len(shards.users)
    assert world.size == 1 or touched.count == len(edges.item.unique())
    view, batch = (ItemGraph(touched, part, users) for part in (seen, edges))
    found = BatchGraph(view, whole.degrees, torch.float64, batch, found.detach()).convolve(own)
    left = H * ~IN_BATCH + VIEW
    sums = dense_sums(H * ~IN_BATCH, x.detach() / roots) + dense_sums(VIEW, x / roots)
    expected = sums * roots / left.sum(0).clamp(min=1)[:, None]
    (gradient,) = torch.autograd.grad(expected.sin().sum(), x)
    assert_close(found, local_rows(shards.items, expected), **CLOSE)
    (own_gradient,) = torch.autograd.grad(found.sin().sum(), own)
    assert_close(own_gradient, local_rows(shards.items, gradient), **CLOSE)


@pytest.mark.parametrize("ranks", [1, 3])
def test_the_convolution_and_its_gradient_equal_the_dense_formula(ranks):
    on_ranks(ranks, check_convolution)
