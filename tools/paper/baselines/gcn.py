"""GCN on the bipartite graph, with self-loops."""

from torch import Tensor, nn
from torch_geometric.nn import GCNConv
from torch_geometric.nn.conv.gcn_conv import gcn_norm

from tools.paper.baselines.network import Stack
from tools.paper.graph import Graph, Sparse


class GCN(Stack):
    @staticmethod
    def layer(width: int) -> nn.Module:
        return GCNConv(width, width, normalize=False)

    def structure(self, graph: Graph) -> Tensor:
        return normalized(graph.edges, None, graph.nodes)


def normalized(edges: Tensor, weights: Tensor | None, nodes: int) -> Tensor:
    """D^-1/2 (A + I) D^-1/2 as CSR, so that the layers need not normalise at every step."""
    edges, scaled = gcn_norm(edges, weights, nodes)
    return Sparse.of(edges, scaled, nodes).csr()
