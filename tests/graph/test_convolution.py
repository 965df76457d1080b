"""The sharded convolution against dense formulas in float64, and against PyG."""

import pytest
import torch
from dense_graph import (
    BITS,
    EXACT,
    INCIDENCES,
    ITEMS,
    PUBLISHED,
    USERS,
    WIDTH,
    both_ways,
    dense_hypergraph,
    hop_sum,
    own,
    whole_features,
)
from hypothesis import given
from hypothesis import strategies as st
from support import local_pairs, local_rows, normal, on_ranks
from torch.testing import assert_close

from dhsl_dist.data.sides import Sides
from dhsl_dist.graph.hypergraph import Hypergraphs, Normalization, real_edges
from dhsl_dist.parallel.keyed import Key
from dhsl_dist.parallel.world import World


def check_convolution(world, normalization):
    shards, pairs = local_pairs(world, BITS)
    (convolution,) = Hypergraphs(shards, pairs, 2, WIDTH, Key(0)).view(real_edges, torch.float64)
    x, probes = whole_features(), Sides(normal(4, USERS, 3, WIDTH), normal(5, ITEMS, 3, WIDTH))
    expected = Sides(
        torch.stack([dense_hypergraph(h, x.users, normalization.value) for h in INCIDENCES], 1),
        torch.stack([dense_hypergraph(h.T, x.items, normalization.value) for h in INCIDENCES], 1),
    )
    sum((y * probe).sum() for y, probe in zip(expected, probes, strict=True)).backward()

    mine = own(shards, x)
    found = convolution(mine, PUBLISHED, normalization)
    found = found.map(lambda y: y.transpose(0, 1))
    sum(shards.map(lambda s, y, probe: (y * local_rows(s, probe)).sum(), found, probes)).backward()
    for shard, y, reference, part, whole in zip(shards, found, expected, mine, x, strict=True):
        assert_close(y, local_rows(shard, reference), **EXACT)
        assert_close(part.grad, local_rows(shard, whole.grad), **EXACT)


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize("normalization", Normalization)
def test_convolution_and_gradients_equal_the_dense_formula(ranks, normalization):
    on_ranks(ranks, check_convolution, normalization)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_convolution_and_gradients_equal_pyg():
    from torch_geometric.nn import HypergraphConv

    shards, pairs = local_pairs(World(), BITS)
    (convolution,) = Hypergraphs(shards, pairs, 2, WIDTH, Key(0)).view(real_edges, torch.float64)
    layer, x = HypergraphConv(WIDTH, WIDTH, bias=False).double(), whole_features()
    found = convolution(x, PUBLISHED, Normalization.mean)
    for relation, incidence in enumerate(INCIDENCES):
        for y, features, h in zip(found, x, (incidence, incidence.T), strict=True):
            ours, theirs = layer.lin(y[relation]), layer(features, h.nonzero().T)
            assert_close(ours, theirs, **EXACT)
            inputs = features, layer.lin.weight
            gradients = (
                torch.autograd.grad(z.sin().sum(), inputs, retain_graph=True)
                for z in (ours, theirs)
            )
            assert_close(*gradients, **EXACT)


HOPS = st.lists(st.sampled_from([0, 1, 2]), min_size=1, max_size=5).map(lambda hops: [*hops, 2])


@given(HOPS, HOPS, st.sampled_from(Normalization))
def test_any_hops_and_their_gradients_equal_the_dense_sum(users, items, normalization):
    (convolution,) = Hypergraphs(*local_pairs(World(), BITS), 2, WIDTH, Key(0)).view(
        real_edges, torch.float64
    )
    x, steps = whole_features(), [both_ways(h, normalization.value) for h in INCIDENCES]
    expected = Sides(
        torch.stack([hop_sum(a, users)[:USERS] @ torch.cat(x) for a in steps]),
        torch.stack([hop_sum(a, items)[USERS:] @ torch.cat(x) for a in steps]),
    )
    found = convolution(x, Sides(users, items), normalization)
    gradients = [torch.autograd.grad(torch.cat(y, 1).sin().sum(), x) for y in (found, expected)]
    assert_close(found, expected, **EXACT)
    assert_close(*gradients, **EXACT)
