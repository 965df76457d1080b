"""The memory bank: recent target embeddings of one side, a slice on each rank."""

import torch
from torch import Tensor

from dhsl_dist.parallel.shard import Shard
from dhsl_dist.parallel.world import World

EMPTY = -1


class Bank:
    def __init__(self, world: World, size: int, width: int) -> None:
        self.slots = Shard(world, size)
        self.embeddings = torch.zeros(len(self.slots), width, device=world.device)
        self.nodes = torch.full((len(self.slots),), EMPTY, device=world.device)

    def push(self, step: int, nodes: Tensor, embeddings: Tensor) -> int:
        """Overwrite the oldest slots with a step's entries. Returns how many slots are in use."""
        first = (step - 1) * len(nodes)
        entry = (self.slots.ids() - first) % self.slots.total
        fresh, entry = entry < len(nodes), entry.clamp(max=len(nodes) - 1)
        torch.where(fresh, nodes[entry], self.nodes, out=self.nodes)
        torch.where(fresh[:, None], embeddings[entry], self.embeddings, out=self.embeddings)
        return min(first + len(nodes), self.slots.total)
