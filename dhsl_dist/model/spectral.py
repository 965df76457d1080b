"""The tables' start: the leading subspace of the normalised base incidence."""

import torch
from torch import Tensor

from dhsl_dist.data.sides import Sides
from dhsl_dist.graph.hypergraph import Convolution
from dhsl_dist.graph.propagation import Hops
from dhsl_dist.model.config import ModelConfig, Normalization
from dhsl_dist.ops.kernels import gram, matmul_no_grad
from dhsl_dist.parallel.keyed import Key
from dhsl_dist.parallel.shard import Shard
from dhsl_dist.parallel.world import World


@torch.no_grad()
def spectral_start(
    graph: Convolution, shards: Sides[Shard], config: ModelConfig, key: Key
) -> Sides[Tensor]:
    """[local nodes, width] for each side. The items' rows have a mean square length of 1."""
    world, encoder = shards.items.world, config.encoder

    def spread(items: Tensor, hops: Hops) -> Sides[Tensor]:
        no_users = items.new_zeros(()).expand(len(shards.users), encoder.width)
        return convolve(Sides(no_users, items), hops, Normalization.symmetric)

    def convolve(x: Sides[Tensor], hops: Hops, kind: Normalization) -> Sides[Tensor]:
        return graph(x, hops, kind).map(lambda states: states[0])

    items = key.rows(shards.items.ids(), encoder.width)
    for _ in range(config.spectral.rounds):
        items = spread(items, Sides([], [0, 1])).items
        items = matmul_no_grad(items, _whitening(world, items))
    scales = graph.degrees.items[0].clamp(min=1) ** config.spectral.degree_power
    tables = Sides(spread(items.mul_(scales), Sides([1], [])).users.clone(), items)
    if config.spectral.whiten:
        output = convolve(tables, Sides([], encoder.item_hops), encoder.normalization).items
        whitening = _whitening(world, output.add_(items, alpha=encoder.residual).div_(scales))
        tables = tables.map(lambda table: matmul_no_grad(table, whitening))
    square = world.sum(tables.items.square().sum(dtype=torch.float64)) / shards.items.total
    return tables.map(lambda table: table.div_(square.sqrt().clamp(min=1e-12)))


def _whitening(world: World, rows: Tensor) -> Tensor:
    """Gram^-1/2. Unlike an eigenbasis, it has no signs or order for rounding to flip."""
    values, vectors = torch.linalg.eigh(world.sum(gram(rows, rows).double()))
    # The floor keeps a graph of lower rank than the width from amplifying noise.
    scales = (values.clamp(min=0) + 1e-4 * values[-1] + 1e-30).rsqrt()
    return ((vectors * scales) @ vectors.T).float()
