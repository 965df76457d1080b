"""The tables' start: the leading subspace of the normalised base incidence."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from omegaconf import MISSING
from torch import Tensor

from dhsl_dist.data.sides import Sides
from dhsl_dist.errors import require_range
from dhsl_dist.graph.hyperedges import ItemGraph
from dhsl_dist.graph.hypergraph import Convolution, Normalization
from dhsl_dist.graph.propagation import Hops
from dhsl_dist.model.encoder import EncoderConfig
from dhsl_dist.model.history_encoder import CONVOLUTION_WEIGHT
from dhsl_dist.ops.dense import gram, matmul_no_grad
from dhsl_dist.parallel.keyed import Key
from dhsl_dist.parallel.shard import Shard
from dhsl_dist.parallel.world import World

EMBEDDING_ROUNDS = 4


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

    def there_and_back(items: Tensor) -> Tensor:
        return spread(items, Sides([], [0, 1])).items

    items = _leading_subspace(there_and_back, shards.items, encoder.width, config.rounds, key)
    scales = graph.degrees.items[0].clamp(min=1) ** config.degree_power
    items = items * scales
    tables = Sides(spread(items, Sides([1], [])).users, items)
    if config.whiten:
        output = convolve(tables, Sides([], encoder.hops.items), encoder.normalization).items
        whitening = _whitening(world, (output + encoder.residual * items) / scales)
        tables = tables.map(lambda table: matmul_no_grad(table, whitening))
    length = _typical_length(shards.items, tables.items)
    return tables.map(lambda table: table / length)


@torch.no_grad()
def item_start(
    graph: ItemGraph, shard: Shard, config: SpectralConfig, encoder: EncoderConfig, key: Key
) -> Tensor:
    """The same for an encoder with no user table."""
    scales = graph.degrees.clamp(min=1) ** config.degree_power
    items = _leading_subspace(graph.convolve, shard, encoder.width, config.rounds, key) * scales
    if config.whiten:
        output = CONVOLUTION_WEIGHT * graph.convolve(items) + encoder.residual * items
        items = matmul_no_grad(items, _whitening(shard.world, output / scales))
    return items / _typical_length(shard, items)


@torch.no_grad()
def spectral_embeddings(graph: ItemGraph, shard: Shard, width: int, key: Key) -> Tensor:
    """Of unit length, so that their dot products say how alike two items' users are."""
    return F.normalize(_leading_subspace(graph.convolve, shard, width, EMBEDDING_ROUNDS, key))


def _leading_subspace(
    convolve: Callable[[Tensor], Tensor], shard: Shard, width: int, rounds: int, key: Key
) -> Tensor:
    items = key.rows(shard.ids(), width)
    for _ in range(rounds):
        items = convolve(items)
        items = matmul_no_grad(items, _whitening(shard.world, items))
    return items


def _typical_length(shard: Shard, rows: Tensor) -> Tensor:
    square = shard.world.sum(rows.square().sum(dtype=torch.float64)) / shard.total
    return square.sqrt().clamp(min=1e-12)


def _whitening(world: World, rows: Tensor) -> Tensor:
    """Gram^-1/2. Unlike an eigenbasis, it has no signs or order for rounding to flip."""
    values, vectors = torch.linalg.eigh(world.sum(gram(rows, rows).double()))
    # The floor keeps a graph of lower rank than the width from amplifying noise.
    scales = (values.clamp(min=0) + 1e-4 * values[-1] + 1e-30).rsqrt()
    return ((vectors * scales) @ vectors.T).float()
