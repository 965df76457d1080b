"""The target network: an exponential moving average (EMA) of the online one."""

from collections.abc import Iterable
from copy import deepcopy
from typing import Generic, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from dhsl_dist.parallel.world import World

Module = TypeVar("Module", bound=nn.Module)
Tables = TypeVar("Tables", bound=Iterable[Tensor])


class TargetNetwork(Generic[Module, Tables]):
    """A copy of any encoder, and of this rank's rows of any tuple of tables."""

    def __init__(self, world: World, encoder: Module, tables: Tables) -> None:
        self.world = world
        self.encoder, self.tables = deepcopy(encoder), deepcopy(tables)
        for weight in (*self.encoder.parameters(), *self.tables):
            weight.requires_grad_(False)
        self._bucket = parameters_to_vector(self.encoder.parameters())
        vector_to_parameters(self._bucket, self.encoder.parameters())  # now views of the bucket
        self.drift = self.distance = self._bucket.new_zeros(())

    @torch.no_grad()
    def ema_update(self, encoder: Module, tables: Tables, momentum: float) -> None:
        """target = momentum * target + (1 - momentum) * online

        Rows are averaged where they live; the dense weights are then all-reduced.
        """
        dense = parameters_to_vector(encoder.parameters())
        for target, online in zip((self._bucket, *self.tables), (dense, *tables), strict=True):
            target.lerp_(online, 1 - momentum)
        own = self._bucket.clone()
        self.world.mean_in_place(self._bucket)
        self.drift = (own - self._bucket).abs().max()
        self.distance = (dense - self._bucket).norm()
