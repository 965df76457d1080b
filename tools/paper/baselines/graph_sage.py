"""GraphSAGE with the mean aggregator, over whole neighbourhoods."""

from torch import Tensor, nn
from torch_geometric.nn import SAGEConv

from tools.paper.baselines.network import Stack
from tools.paper.graph import Graph


class GraphSAGE(Stack):
    @staticmethod
    def layer(width: int) -> nn.Module:
        return SAGEConv(width, width, aggr="sum")  # the matrix has the mean's weights

    def structure(self, graph: Graph) -> Tensor:
        return graph.mean().csr()
