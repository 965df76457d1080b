"""HCCF: local propagation beside learned hyperedges, with a contrast between the two."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tools.paper.baselines.network import LAYERS, Network, bpr
from tools.paper.graph import Graph, Sparse

HYPEREDGES, ANCHORS, CONTRAST_WEIGHT = 128, 256, 1e-3
EDGE_DROPOUT = 0.5


class HCCF(Network):
    def __init__(self, start: Tensor, graph: Graph) -> None:
        super().__init__(start, graph)
        self.sizes = [graph.users, graph.items]
        self.hyperedges = nn.Parameter(torch.randn(2, self.width, HYPEREDGES) / HYPEREDGES**0.5)

    def structure(self, graph: Graph) -> Sparse:
        return graph.symmetric()

    def forward(self, adjacency: Sparse) -> Tensor:
        return self._views(adjacency)[0]

    def loss(self, structure: Sparse, graph: Graph) -> Tensor:
        z, views = self._views(structure)
        anchors = graph.links[:, torch.randint(len(graph.pairs), (ANCHORS,))]
        contrasts = (
            _info_nce(local[nodes].detach(), overall[nodes])
            for local, overall in views
            for nodes in map(torch.unique, anchors)
        )
        return bpr(z, graph) + CONTRAST_WEIGHT * sum(contrasts)

    def _views(self, adjacency: Sparse) -> tuple[Tensor, list[tuple[Tensor, Tensor]]]:
        """The embeddings, and each layer's local and hypergraph states."""
        tables, views = self.table.split(self.sizes), []
        total = x = self.table
        for _ in range(LAYERS):
            sides = map(_through_hyperedges, tables, self.hyperedges, x.split(self.sizes))
            kept = F.dropout(adjacency.weights, EDGE_DROPOUT, self.training)
            views.append((replace(adjacency, weights=kept) @ x, torch.cat(list(sides))))
            x = torch.add(*views[-1])
            total = total + x
        return total, views


def _through_hyperedges(table: Tensor, weights: Tensor, x: Tensor) -> Tensor:
    """H H^T x over the node count, for H = table @ weights, in the order that never forms H."""
    return table @ (weights @ weights.T @ (table.T @ x) / len(x))


def _info_nce(local: Tensor, overall: Tensor) -> Tensor:
    return F.cross_entropy(F.normalize(local) @ F.normalize(overall).T, torch.arange(len(local)))
