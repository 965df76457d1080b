"""What the trained baselines share: a table of node features, and two losses."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dhsl_dist.ops.sparse import pair_dots
from tools.paper.graph import Graph

LAYERS = 2


class Network(nn.Module):
    """`forward(structure)` gives [nodes, d] embeddings. A pair's score is their dot product."""

    def __init__(self, start: Tensor, graph: Graph) -> None:
        super().__init__()
        self.table: Tensor = nn.Parameter(start)
        self.width, self.users = start.shape[1], graph.users

    def structure(self, graph: Graph) -> Any:
        """What `forward` needs of a graph, worked out once."""
        return graph.edges

    def loss(self, structure: Any, graph: Graph) -> Tensor:
        return cross_entropy(self(structure), graph)

    @torch.no_grad()
    def embed(self, structure: Any) -> Tensor:
        return self.eval()(structure)


class Stack(Network):
    """Layers of one kind, with an activation between them."""

    layer: Callable[[int], nn.Module]  # of a width

    def __init__(self, start: Tensor, graph: Graph) -> None:
        super().__init__(start, graph)
        self.layers = nn.ModuleList(self.layer(self.width) for _ in range(LAYERS))

    def forward(self, structure: Any) -> Tensor:
        x = self.layers[0](self.table, structure)
        for layer in self.layers[1:]:
            x = layer(F.relu(x), structure)
        return x


def cross_entropy(z: Tensor, graph: Graph) -> Tensor:
    positive, negative = _scores(z, graph)
    return (F.softplus(-positive) + F.softplus(negative)).mean()


def bpr(z: Tensor, graph: Graph) -> Tensor:
    positive, negative = _scores(z, graph)
    return F.softplus(negative - positive).mean()


def _scores(z: Tensor, graph: Graph) -> tuple[Tensor, Tensor]:
    """Of each link, and of the same with one end, either, replaced by a random node."""
    users, items = graph.links
    keeps_user = torch.rand(len(users)) < 0.5
    other_users = torch.where(keeps_user, users, _draw(users))
    other_items = torch.where(keeps_user, _draw(items), items)
    scores = pair_dots(z, z, torch.cat([users, other_users]), torch.cat([items, other_items]))
    return scores[: len(users)], scores[len(users) :]


def _draw(ends: Tensor) -> Tensor:
    """Evenly from the nodes with a link: one that is only ever a negative would learn just that."""
    linked = torch.bincount(ends).nonzero()[:, 0]
    return linked[torch.randint_like(ends, len(linked))]
