"""The best model so far."""

import torch

from dhsl_dist.data.share import Share
from dhsl_dist.data.sides import Sides
from dhsl_dist.model.config import ModelConfig
from dhsl_dist.model.encoder import Encoder
from dhsl_dist.model.network import new_encoder
from dhsl_dist.scoring.head import Head
from dhsl_dist.training.state import Tensors


class Best:
    def __init__(self, config: ModelConfig, share: Share) -> None:
        device, self._shards = share.world.device, share.shards
        self.encoder = new_encoder(config, share).requires_grad_(False)
        width = config.encoder.width
        self.tables = share.shards.map(lambda shard: torch.zeros(len(shard), width, device=device))
        self.head = Head.plain(share.manifest, device)

    @torch.no_grad()
    def keep(self, encoder: Encoder, tables: Sides[torch.Tensor], head: Head) -> None:
        self.encoder.load_state_dict(encoder.state_dict())
        self.tables.map(torch.Tensor.copy_, tables)
        self.head.weights.copy_(head.weights)

    def tensors(self) -> Tensors:
        whole = Tensors(whole={**self.encoder.state_dict(), "head": self.head.weights})
        return (whole | Tensors.of_sides(self._shards, self.tables)).under("best")
