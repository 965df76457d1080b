"""The encoder and the network that the settings ask for."""

import torch
from torch import Tensor

from dhsl_dist.data.dataset_shard import DatasetShard
from dhsl_dist.data.history import History
from dhsl_dist.data.sides import Sides
from dhsl_dist.graph.hypergraph import relations_of
from dhsl_dist.model.config import ModelConfig
from dhsl_dist.model.encoder import Encoder
from dhsl_dist.model.history_encoder import HistoryEncoder
from dhsl_dist.model.history_network import HistoryNetwork
from dhsl_dist.model.network import AnyEncoder, Network
from dhsl_dist.model.table_network import TableNetwork
from dhsl_dist.parallel.keyed import Key


def new_encoder(config: ModelConfig, data: DatasetShard) -> AnyEncoder:
    behaviors, device = len(data.manifest.behaviors), data.world.device
    widths = data.attributes.map(lambda attributes: attributes.shape[1])
    if config.encoder.user_table:
        return Encoder(config.encoder, len(relations_of(behaviors)), widths).to(device)
    timed = data.events is not None
    return HistoryEncoder(config.encoder, config.history, behaviors, widths, timed).to(device)


def new_network(
    config: ModelConfig,
    data: DatasetShard,
    history: History,
    encoder: AnyEncoder,
    tables: Sides[Tensor] | None,
    key: Key,
    dtype: torch.dtype,
) -> Network:
    """`history` holds the pairs of `data.train`, and their events."""
    if isinstance(encoder, Encoder):
        return TableNetwork(config, data, encoder, tables, key, dtype)
    return HistoryNetwork(config, data, history, encoder, tables, key, dtype)
