"""HGNN. Each node's neighbours form a hyperedge, so the edge list is also the incidence."""

from torch import nn
from torch_geometric.nn import HypergraphConv

from tools.paper.baselines.network import Stack


class HGNN(Stack):
    @staticmethod
    def layer(width: int) -> nn.Module:
        return HypergraphConv(width, width)
