"""The tables' start: the leading subspace of the normalised base incidence."""

import torch
from torch import Tensor

from dhsl_dist.data.sides import Sides
from dhsl_dist.model.config import Normalization, SpectralConfig
from dhsl_dist.model.hypergraph import Convolution, Hypergraphs, real_edges
from dhsl_dist.model.kernels import cross, dots
from dhsl_dist.parallel.keyed import Key
from dhsl_dist.parallel.world import World


@torch.no_grad()
def spectral_start(
    graphs: Hypergraphs, config: SpectralConfig, width: int, key: Key
) -> Sides[Tensor]:
    """[local nodes, width] for each side. The items' rows have a mean square length of 1."""
    world = graphs.shards.items.world
    base = Convolution(graphs.blocks[0], real_edges, torch.float32)
    no_users = torch.zeros(1, 1, width, device=world.device).expand(1, len(graphs.shards.users), -1)

    def spread(items: Tensor, hops: list[float]) -> Sides[Tensor]:
        states = base(Sides(no_users, items[None]), hops, Normalization.symmetric)
        return states.map(lambda state: state[0])

    items = key.rows(graphs.shards.items.ids(), width)
    for _ in range(config.rounds):
        items = _orthonormal(world, spread(items, [0, 1]).items)
    items *= base.degrees.items[0].clamp(min=1) ** config.degree_power
    square = world.sum(items.square().sum(dtype=torch.float64)) / graphs.shards.items.total
    items /= square.sqrt().clamp(min=1e-12)
    return Sides(spread(items, [1]).users.clone(), items)


def _orthonormal(world: World, rows: Tensor) -> Tensor:
    """rows @ Gram^-1/2. Unlike an eigenbasis, it has no signs or order for rounding to flip."""
    values, vectors = torch.linalg.eigh(world.sum(cross(rows, rows).double()))
    # The floor keeps a graph of lower rank than the width from amplifying noise.
    scales = (values.clamp(min=0) + 1e-4 * values[-1] + 1e-30).rsqrt()
    return dots(rows, ((vectors * scales) @ vectors.T).float())
