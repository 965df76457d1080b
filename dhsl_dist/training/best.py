"""The best model so far."""

import torch

from dhsl_dist.data.dataset_shard import DatasetShard
from dhsl_dist.data.sides import Sides
from dhsl_dist.model.build import new_encoder
from dhsl_dist.model.config import ModelConfig
from dhsl_dist.model.network import AnyEncoder
from dhsl_dist.ranking.head.linear import LinearHead
from dhsl_dist.ranking.scorer import Head
from dhsl_dist.training.checkpoint.state import Tensors


class Best:
    def __init__(self, config: ModelConfig, data: DatasetShard) -> None:
        device, self._shards = data.world.device, data.shards
        self.encoder = new_encoder(config, data).requires_grad_(False)
        widths = Sides(config.encoder.width * config.encoder.user_table, config.encoder.width)
        self.tables = data.shards.map(lambda s, n: torch.zeros(len(s), n, device=device), widths)
        self.head = LinearHead.plain(data.manifest, device)

    @torch.no_grad()
    def keep(self, encoder: AnyEncoder, tables: Sides[torch.Tensor], head: Head) -> None:
        self.encoder.load_state_dict(encoder.state_dict())
        self.tables.map(torch.Tensor.copy_, tables)
        if isinstance(head, LinearHead):  # a temporal head is fitted after training
            self.head.weights.copy_(head.weights)

    def tensors(self) -> Tensors:
        whole = Tensors(whole={**self.encoder.state_dict(), "head": self.head.weights})
        return (whole | Tensors.of_sides(self._shards, self.tables)).under("best")
