"""LightGCN: the mean of the table and of its propagations, trained with BPR."""

from torch import Tensor
from torch_geometric.nn import LGConv

from tools.paper.baselines.network import Network, bpr
from tools.paper.graph import Graph

LAYERS = 3


class LightGCN(Network):
    def __init__(self, start: Tensor, graph: Graph) -> None:
        super().__init__(start, graph)
        self.propagate = LGConv(normalize=False)

    def structure(self, graph: Graph) -> Tensor:
        return graph.symmetric().csr()

    def forward(self, adjacency: Tensor) -> Tensor:
        total = x = self.table
        for _ in range(LAYERS):
            x = self.propagate(x, adjacency)
            total = total + x
        return total / (LAYERS + 1)

    def loss(self, structure: Tensor, graph: Graph) -> Tensor:
        return bpr(self(structure), graph)
