"""The floor: busy users meet popular items."""

from torch import Tensor

from tools.paper.graph import Graph


def degree_product(graph: Graph, users: Tensor, items: Tensor) -> Tensor:
    return graph.degrees[users] * graph.degrees[items]
