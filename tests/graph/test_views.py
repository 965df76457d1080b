"""What a view drops, adds and hides."""

import pytest
import torch
from support import local_pairs, random_behaviors

from dhsl_dist.data.sides import Sides
from dhsl_dist.graph.hypergraph import Hypergraphs, Normalization
from dhsl_dist.graph.views import Batch, ViewsConfig, augmented_view
from dhsl_dist.parallel.keyed import Key
from dhsl_dist.parallel.world import World


def view_incidences(view, users, items):
    """[relations, users, items], read back through each of the two products."""
    (convolution,) = view.convolutions
    x = Sides(torch.eye(users, max(users, items)), torch.eye(items, max(users, items)))
    y = convolution(x, Sides([1], [1]), Normalization.mean)
    assert torch.equal(y.users[:, :, :items] > 0, y.items[:, :, :users].mT > 0)
    return y.users[:, :, :items] > 0


def test_a_view_drops_and_adds_half_the_rate_and_hides_the_batch():
    bits = random_behaviors(400, 300, behaviors=2, seed=0, density=0.03)
    shards, pairs = local_pairs(World(), bits)
    graphs, real = Hypergraphs(shards, pairs, 2, 64, Key(0), added_edge_rate=0.4), bits > 0
    config = ViewsConfig(edge_rate=0.4, feature_rate=0.25, hide_batch=True)
    views = [augmented_view(graphs, config, 1000, torch.float32, Key(0) / n) for n in range(2)]
    first, second = (view_incidences(view, 400, 300) for view in views)
    for fraction in ((real & ~first[0]).sum(), (first[0] & ~real).sum()):
        assert fraction / real.sum() == pytest.approx(0.2, abs=0.025)
    assert (real & ~first[0] & ~second[0]).sum() / real.sum() == pytest.approx(0.04, abs=0.015)
    assert torch.equal(first[0], first[1] | first[2])
    assert views[0].feature_mask.mean() == pytest.approx(0.75, abs=0.05)

    batch = Batch(Key(5), 0.3)
    hidden = pairs[batch.holds(graphs.edge_hash)]
    assert len(hidden) / len(pairs) == pytest.approx(0.3, abs=0.025)
    view = augmented_view(graphs, config, 8, torch.float32, Key(1), batch)
    assert not view_incidences(view, 400, 300)[:, hidden.user, hidden.item].any()
