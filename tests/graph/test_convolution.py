"""The sharded convolution and encoder against dense formulas in float64, and against PyG."""

from unittest.mock import patch

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import local_pairs, local_rows, normal, on_ranks, random_behaviors
from torch.testing import assert_close

from dhsl_dist.cli.command import job_settings
from dhsl_dist.data.sides import Sides
from dhsl_dist.graph import hypergraph
from dhsl_dist.graph.hypergraph import Hypergraphs, real_edges, relations_of
from dhsl_dist.graph.views import Batch, View, augmented_view
from dhsl_dist.model.config import Normalization, ViewsConfig
from dhsl_dist.model.encoder import Encoder
from dhsl_dist.model.fusion import LENGTH_FLOOR
from dhsl_dist.model.spectral import spectral_start
from dhsl_dist.parallel.keyed import Key
from dhsl_dist.parallel.world import World

USERS, ITEMS, WIDTH = 23, 17, 6
BITS = random_behaviors(USERS, ITEMS, behaviors=2, seed=1)
INCIDENCES = [(BITS & bits != 0).double() for bits in relations_of(2)]
PUBLISHED = Sides([0, 1], [0, 1])
EXACT = {"rtol": 1e-9, "atol": 1e-10}


def inverse(degrees, power=1.0):
    return torch.diag(degrees.clamp(min=1) ** -power)


def dense_hypergraph(h, x, power):
    d, b = h.sum(1), h.sum(0)
    return inverse(d, power) @ h @ inverse(b) @ h.T @ inverse(d, 1 - power) @ x


def whole_features():
    return Sides(normal(2, USERS, WIDTH).requires_grad_(), normal(3, ITEMS, WIDTH).requires_grad_())


def own(shards, tables):
    return shards.map(local_rows, tables).map(lambda x: x.detach().clone().requires_grad_())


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


def hop_sum(a, hops):
    return sum(weight * a.matrix_power(k) for k, weight in enumerate(hops, 1))


def both_ways(h, power):
    a = torch.block_diag(h, h.T).roll(USERS, 1)
    return inverse(a.sum(1), power) @ a @ inverse(a.sum(1), 1 - power)


HOPS = st.lists(st.sampled_from([0, 1, 2]), min_size=1, max_size=5).map(lambda hops: [*hops, 2])


@given(HOPS, HOPS, st.sampled_from(Normalization), st.integers(1, 80))
def test_any_hops_and_their_gradients_equal_the_dense_sum(users, items, normalization, piece):
    (convolution,) = Hypergraphs(*local_pairs(World(), BITS), 2, WIDTH, Key(0)).view(
        real_edges, torch.float64
    )
    x, steps = whole_features(), [both_ways(h, normalization.value) for h in INCIDENCES]
    expected = Sides(
        torch.stack([hop_sum(a, users)[:USERS] @ torch.cat(x) for a in steps]),
        torch.stack([hop_sum(a, items)[USERS:] @ torch.cat(x) for a in steps]),
    )
    with patch("dhsl_dist.ops.kernels.chunk_rows", return_value=piece):
        found = convolution(x, Sides(users, items), normalization)
        gradients = [torch.autograd.grad(torch.cat(y, 1).sin().sum(), x) for y in (found, expected)]
    assert_close(found, expected, **EXACT)
    assert_close(*gradients, **EXACT)


def dense_encoder(encoder, tables, attributes, columns):
    config, sides = encoder.config, (encoder.users, encoder.items)
    activate = getattr(torch, config.activation.value, lambda x: x)
    x = torch.cat(
        [t + a @ s.attribute_map for t, a, s in zip(tables, attributes, sides, strict=True)]
    )
    x, outputs = x * columns, []
    for r, h in enumerate(INCIDENCES):
        a, state = both_ways(h, config.normalization.value), x
        for layer in range(config.layers):
            users, items = (hop_sum(a, hops) @ state for hops in config.hops)
            halves = zip((users[:USERS], items[USERS:]), sides, strict=True)
            state = torch.cat([activate(part @ side.projection[layer, r]) for part, side in halves])
        outputs.append(state.split([USERS, ITEMS]))
    z = []
    for side, start, states in zip(
        sides, x.split([USERS, ITEMS]), zip(*outputs, strict=True), strict=True
    ):
        gated = [
            (s @ side.gate[r] + side.gate_bias[r]).sigmoid()[:, None] * s
            for r, s in enumerate(states)
        ]
        fused = torch.cat(gated, 1) @ side.fusion.flatten(0, 1) + side.fusion_bias
        fused = fused + config.residual * start
        length = (fused.square().sum(1, keepdim=True) + LENGTH_FLOOR).sqrt()
        z.append(fused / length if config.cosine else fused)
    return Sides(*z)


def check_encoder(world, overrides, fused_limit):
    hypergraph.FUSED_STATE_LIMIT = fused_limit
    config = job_settings(*overrides, f"model.encoder.width={WIDTH}").model.encoder
    encoder = Encoder(config, relations=3, attributes=Sides(2, 4)).double()
    for seed, weight in enumerate(encoder.parameters()):
        weight.data = normal(seed, *weight.shape) / 2
    x, attributes = whole_features(), Sides(normal(6, USERS, 2), normal(7, ITEMS, 4))
    columns = torch.tensor([1.0, 0, 1, 1, 0, 1])
    expected = dense_encoder(encoder, x, attributes, columns)
    reference = torch.autograd.grad(
        sum(z.sin().sum() for z in expected), [*x, *encoder.parameters()]
    )

    shards, pairs = local_pairs(world, BITS)
    graphs, mine = Hypergraphs(shards, pairs, 2, WIDTH, Key(0)), own(shards, x)
    view = View(graphs.view(real_edges, torch.float64), columns)
    found, _ = encoder(view, mine, shards.map(local_rows, attributes))
    sum(z.sin().sum() for z in found).backward()
    assert_close(found, shards.map(local_rows, expected), **EXACT)
    assert_close(mine.map(lambda t: t.grad), shards.map(local_rows, reference[:2]), **EXACT)
    assert_close([world.sum(w.grad) for w in encoder.parameters()], reference[2:], **EXACT)

    rows = Sides(torch.tensor([0, 3]), torch.tensor([1]))
    some, _ = encoder(view, mine, shards.map(local_rows, attributes), rows)
    assert_close(some, found.map(lambda z, chosen: z[chosen], rows), **EXACT)


@pytest.mark.parametrize(("ranks", "fused_limit"), [(1, 2**25), (3, 2**25), (2, 1)])
@pytest.mark.parametrize("layers", [1, 2])
@pytest.mark.parametrize("model", ["model=paper", "model=default", "model.encoder.activation=relu"])
def test_encoder_and_gradients_equal_a_dense_network(model, layers, ranks, fused_limit):
    on_ranks(ranks, check_encoder, (model, f"model.encoder.layers={layers}"), fused_limit)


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
    assert views[0].columns.mean() == pytest.approx(0.75, abs=0.05)

    batch = Batch(Key(5), 0.3)
    hidden = pairs[batch.holds(graphs.edge_hash)]
    assert len(hidden) / len(pairs) == pytest.approx(0.3, abs=0.025)
    view = augmented_view(graphs, config, 8, torch.float32, Key(1), batch)
    assert not view_incidences(view, 400, 300)[:, hidden.user, hidden.item].any()


def test_the_spectral_start_spans_the_leading_singular_vectors():
    shards, pairs = local_pairs(World(), BITS)
    settings = "spectral.rounds=200", "spectral.degree_power=0", "encoder.width=3"
    config = job_settings(*(f"model.{setting}" for setting in settings)).model
    (graph,) = Hypergraphs(shards, pairs, 2, 3, Key(0)).view(real_edges, torch.float32)
    tables = spectral_start(graph, shards, config, Key(0))
    items, encoder = tables.items, config.encoder
    output = graph(tables, encoder.hops, encoder.normalization)
    singular = torch.linalg.svdvals(output.items[0] + encoder.residual * items).tolist()
    assert singular[0] == pytest.approx(singular[-1], rel=1e-2)  # whitened
    h = INCIDENCES[0]
    leading = torch.linalg.svd(inverse(h.sum(1), 0.5) @ h @ inverse(h.sum(0), 0.5)).Vh[:3]
    basis = torch.linalg.qr(items.double()).Q
    assert_close(basis @ basis.T, leading.T @ leading, atol=1e-3, rtol=0)
