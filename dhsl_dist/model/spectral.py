"""The tables' start: the leading subspace of the normalised base incidence."""

from dataclasses import dataclass

import torch
from omegaconf import MISSING
from torch import Tensor

from dhsl_dist.data.sides import Sides
from dhsl_dist.errors import require_range
from dhsl_dist.graph.hypergraph import Convolution, Normalization
from dhsl_dist.graph.propagation import Hops
from dhsl_dist.model.encoder import EncoderConfig
from dhsl_dist.ops.dense import gram, matmul_no_grad
from dhsl_dist.parallel.keyed import Key
from dhsl_dist.parallel.shard import Shard
from dhsl_dist.parallel.world import World


@dataclass
class SpectralConfig:
    rounds: int = MISSING  # of subspace iteration; 0 starts at random
    degree_power: float = MISSING  # item rows are scaled by their degree to this power
    whiten: bool = MISSING  # undo the weight that the hops put on the leading directions

    def __post_init__(self) -> None:
        require_range("model.spectral.rounds", self.rounds, 0)
        require_range("model.spectral.degree_power", self.degree_power, -1, 1)


@torch.no_grad()
def spectral_start(
    graph: Convolution,
    shards: Sides[Shard],
    config: SpectralConfig,
    encoder: EncoderConfig,
    key: Key,
) -> Sides[Tensor]:
    """[local nodes, width] for each side. The items' rows have a mean square length of 1."""
    world = shards.items.world

    def spread(items: Tensor, hops: Hops) -> Sides[Tensor]:
        no_users = items.new_zeros(()).expand(len(shards.users), encoder.width)
        return convolve(Sides(no_users, items), hops, Normalization.symmetric)

    def convolve(x: Sides[Tensor], hops: Hops, kind: Normalization) -> Sides[Tensor]:
        return graph(x, hops, kind).map(lambda states: states[0])

    items = key.rows(shards.items.ids(), encoder.width)
    for _ in range(config.rounds):
        items = spread(items, Sides([], [0, 1])).items
        items = matmul_no_grad(items, _whitening(world, items))
    scales = graph.degrees.items[0].clamp(min=1) ** config.degree_power
    items = items * scales
    tables = Sides(spread(items, Sides([1], [])).users, items)
    if config.whiten:
        output = convolve(tables, Sides([], encoder.item_hops), encoder.normalization).items
        whitening = _whitening(world, (output + encoder.residual * items) / scales)
        tables = tables.map(lambda table: matmul_no_grad(table, whitening))
    square = world.sum(tables.items.square().sum(dtype=torch.float64)) / shards.items.total
    return tables.map(lambda table: table / square.sqrt().clamp(min=1e-12))


def _whitening(world: World, rows: Tensor) -> Tensor:
    """Gram^-1/2. Unlike an eigenbasis, it has no signs or order for rounding to flip."""
    values, vectors = torch.linalg.eigh(world.sum(gram(rows, rows).double()))
    # The floor keeps a graph of lower rank than the width from amplifying noise.
    scales = (values.clamp(min=0) + 1e-4 * values[-1] + 1e-30).rsqrt()
    return ((vectors * scales) @ vectors.T).float()
