"""GAT on the bipartite graph, with self-loops and one attention head."""

from torch import nn
from torch_geometric.nn import GATConv

from tools.paper.baselines.network import Stack


class GAT(Stack):
    @staticmethod
    def layer(width: int) -> nn.Module:
        return GATConv(width, width)
