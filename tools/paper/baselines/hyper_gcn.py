"""HyperGCN with mediators, in its fast form: the graph comes once from the initial features."""

import torch
from torch import Tensor
from torch_geometric.utils import scatter

from tools.paper.baselines.gcn import GCN, normalized
from tools.paper.graph import Graph


class HyperGCN(GCN):
    def __init__(self, start: Tensor, graph: Graph) -> None:
        super().__init__(start, graph)
        self.signal = start @ torch.randn(self.width)

    def structure(self, graph: Graph) -> Tensor:
        return normalized(*mediated_edges(graph, self.signal), graph.nodes)


def mediated_edges(graph: Graph, signal: Tensor) -> tuple[Tensor, Tensor]:
    """Join each hyperedge's two extremes under `signal` to each other and to its other members."""
    hyperedge, member = graph.edges[:, graph.degrees[graph.edges[0]] > 1]
    by_signal = signal.argsort()
    ranks = by_signal.argsort()[member]
    low, high = (
        by_signal[scatter(ranks, hyperedge, reduce=extreme)[hyperedge]]
        for extreme in ("min", "max")
    )
    edges = torch.stack([member.repeat(2), torch.cat([low, high])])
    kept = torch.cat([member != low, (member != low) & (member != high)])
    edges, weights = edges[:, kept], 1 / (2 * graph.degrees[hyperedge].repeat(2)[kept] - 3)
    return torch.cat([edges, edges.flip(0)], 1), weights.repeat(2)
