"""The target network: a moving average of the online one."""

from copy import deepcopy

import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from dhsl_dist.data.sides import Sides
from dhsl_dist.model.encoder import Encoder
from dhsl_dist.parallel.world import World


class TargetNetwork:
    def __init__(self, world: World, encoder: Encoder, tables: Sides[Tensor]) -> None:
        self.world = world
        self.encoder = deepcopy(encoder).requires_grad_(False)
        self.tables = tables.map(lambda table: table.detach().clone())
        self._bucket = parameters_to_vector(self.encoder.parameters())
        vector_to_parameters(self._bucket, self.encoder.parameters())  # now views of the bucket
        self.drift = self.distance = self._bucket.new_zeros(())

    @torch.no_grad()
    def ema_update(self, encoder: Encoder, tables: Sides[Tensor], momentum: float) -> None:
        """Rows are averaged where they live; the dense weights are then all-reduced."""
        online = parameters_to_vector(encoder.parameters())
        torch._foreach_lerp_([self._bucket, *self.tables], [online, *tables], 1 - momentum)
        own = self._bucket.clone()
        self.world.mean_in_place(self._bucket)
        self.drift = (own - self._bucket).abs().max()
        self.distance = (online - self._bucket).norm()
