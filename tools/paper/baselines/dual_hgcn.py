"""DualHGCN: a hypergraph convolution for each relation and side, with messages between sides."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tools.paper.baselines.network import LAYERS, Network
from tools.paper.graph import Graph, Sparse


class BySide(nn.Module):
    """One linear map for the users' rows, and another for the items'."""

    def __init__(self, users: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.users = users
        self.maps = nn.ModuleList(nn.Linear(inputs, outputs) for _ in range(2))
        # The sides start alike, or they would scramble the start's user-item agreement.
        self.maps[1].load_state_dict(self.maps[0].state_dict())

    def forward(self, x: Tensor) -> Tensor:
        sides = x.split([self.users, len(x) - self.users])
        return torch.cat([linear(side) for linear, side in zip(self.maps, sides, strict=True)])


class DualConvolution(nn.Module):
    def __init__(self, users: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.within, self.across = (BySide(users, inputs, outputs) for _ in range(2))

    def forward(self, x: Tensor, mean: Sparse) -> Tensor:
        """The mean over neighbours, taken twice, is D^-1 H B^-1 H^T on both sides at once."""
        return F.relu(mean @ (mean @ self.within(x) + self.across(x)))


class DualHGCN(Network):
    def __init__(self, start: Tensor, graph: Graph) -> None:
        super().__init__(start, graph)
        relations, hidden = graph.behaviors + 1, self.width // 2
        widths = [self.width] + [hidden] * (LAYERS - 1)
        self.towers = nn.ModuleList(
            nn.ModuleList(DualConvolution(self.users, width, hidden) for width in widths)
            for _ in range(relations)
        )
        self.fusion = BySide(self.users, relations * hidden, self.width)

    def structure(self, graph: Graph) -> list[Sparse]:
        behaviors = map(graph.of_behavior, range(graph.behaviors))
        return [relation.mean() for relation in (graph, *behaviors)]

    def forward(self, relations: list[Sparse]) -> Tensor:
        outputs = []
        for tower, mean in zip(self.towers, relations, strict=True):
            x = self.table
            for layer in tower.children():
                x = layer(x, mean)
            outputs.append(x)
        return self.fusion(torch.cat(outputs, 1))
