"""The sharded encoder and its spectral start against dense formulas in float64."""

import pytest
import torch
from dense_graph import (
    BITS,
    EXACT,
    INCIDENCES,
    ITEMS,
    USERS,
    WIDTH,
    both_ways,
    hop_sum,
    inverse,
    own,
    whole_features,
)
from support import local_pairs, local_rows, normal, on_ranks
from torch.testing import assert_close

from dhsl_dist.cli.command import job_settings
from dhsl_dist.data.sides import Sides
from dhsl_dist.graph import hypergraph
from dhsl_dist.graph.hyperedges import ItemGraph
from dhsl_dist.graph.hypergraph import Hypergraphs, real_edges
from dhsl_dist.graph.views import View
from dhsl_dist.model.encoder import Encoder
from dhsl_dist.model.spectral import item_start, spectral_start
from dhsl_dist.ops.unit_length import LENGTH_FLOOR
from dhsl_dist.parallel.keyed import Key
from dhsl_dist.parallel.world import World

HOPS = "model.encoder.user_hops=[1,2,2,2] model.encoder.item_hops=[1,2,2]"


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
    with pytest.raises(RuntimeError, match="no gradient"):
        encoder(view, mine, shards.map(local_rows, attributes), rows)
    with torch.no_grad():
        some, _ = encoder(view, mine, shards.map(local_rows, attributes), rows)
    assert_close(some, found.map(lambda z, chosen: z[chosen], rows), **EXACT)


@pytest.mark.parametrize(("ranks", "fused_limit"), [(1, 2**25), (3, 2**25), (2, 1)])
@pytest.mark.parametrize("layers", [1, 2])
@pytest.mark.parametrize("model", ["model=paper", HOPS, f"{HOPS} model.encoder.activation=relu"])
def test_encoder_and_gradients_equal_a_dense_network(model, layers, ranks, fused_limit):
    on_ranks(ranks, check_encoder, (*model.split(), f"model.encoder.layers={layers}"), fused_limit)


def test_the_spectral_start_spans_the_leading_singular_vectors():
    shards, pairs = local_pairs(World(), BITS)
    settings = "spectral.rounds=200", "spectral.degree_power=0", "encoder.width=3"
    config = job_settings(*HOPS.split(), *(f"model.{setting}" for setting in settings)).model
    (graph,) = Hypergraphs(shards, pairs, 2, 3, Key(0)).view(real_edges, torch.float32)
    tables = spectral_start(graph, shards, config.spectral, config.encoder, Key(0))
    items, encoder = tables.items, config.encoder
    output = graph(tables, encoder.hops, encoder.normalization)
    singular = torch.linalg.svdvals(output.items[0] + encoder.residual * items).tolist()
    assert singular[0] == pytest.approx(singular[-1], rel=1e-2)  # whitened
    h = INCIDENCES[0]
    leading = torch.linalg.svd(inverse(h.sum(1), 0.5) @ h @ inverse(h.sum(0), 0.5)).Vh[:3]
    graph = ItemGraph.of(shards.items, pairs, USERS)
    for start in (items, item_start(graph, shards.items, config.spectral, encoder, Key(0))):
        basis = torch.linalg.qr(start.double()).Q
        assert_close(basis @ basis.T, leading.T @ leading, atol=1e-3, rtol=0)
