"""The network of `model=paper` as a user of PyG, or of torch.sparse, would write it."""

import warnings
from collections.abc import Callable
from copy import deepcopy

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dhsl_dist.data.dataset_shard import DatasetShard
from dhsl_dist.graph.hypergraph import relations_of
from dhsl_dist.model.config import ModelConfig
from dhsl_dist.model.curriculum import pace

# Views are made beforehand and used in turn, which spares the peers work that we do at each step.
VIEWS = 2


class PygConvolution(nn.Module):
    def __init__(self, width: int) -> None:
        from torch_geometric.nn import HypergraphConv

        super().__init__()
        self.layer = HypergraphConv(width, width, bias=False)

    @staticmethod
    def graph(edges: Tensor, shape: tuple[int, int]) -> tuple[Tensor, int]:
        return edges, shape[1]

    def forward(self, x: Tensor, graph: tuple[Tensor, int]) -> Tensor:
        return self.layer(x, graph[0], num_edges=graph[1])


class SparseConvolution(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.projection = nn.Linear(width, width, bias=False)

    @staticmethod
    def graph(edges: Tensor, shape: tuple[int, int]) -> tuple[Tensor, Tensor]:
        """D^-1 H and B^-1 H^T, normalised once."""

        def normalised(index: Tensor, size: tuple[int, ...]) -> Tensor:
            values = 1 / torch.bincount(index[0])[index[0]]
            with warnings.catch_warnings(action="ignore"):
                return torch.sparse_coo_tensor(index, values, size).coalesce().to_sparse_csr()

        return normalised(edges, shape), normalised(edges.flip(0), shape[::-1])

    def forward(self, x: Tensor, graph: tuple[Tensor, Tensor]) -> Tensor:
        return self.projection(torch.sparse.mm(graph[0], torch.sparse.mm(graph[1], x)))


Convolution = type[PygConvolution] | type[SparseConvolution]


class Side(nn.Module):
    def __init__(self, kind: Convolution, nodes: int, relations: int, width: int) -> None:
        super().__init__()
        self.table = nn.Parameter(torch.randn(nodes, width) / width**0.5)
        self.convolutions = nn.ModuleList(kind(width) for _ in range(relations))
        self.gates = nn.ModuleList(nn.Linear(width, 1) for _ in range(relations))
        self.fusion = nn.Linear(relations * width, width)

    def forward(self, graphs: list, feature_rate: float) -> Tensor:
        x = self.table * (torch.rand(self.table.shape[1]) >= feature_rate)
        states = [layer(x, g).tanh() for layer, g in zip(self.convolutions, graphs, strict=True)]
        gated = [gate(s).sigmoid() * s for gate, s in zip(self.gates, states, strict=True)]
        return self.fusion(torch.cat(gated, 1))


def peer_step(kind: Convolution, config: ModelConfig, shard: DatasetShard) -> Callable[[], None]:
    """One optimizer step: two views, both losses, a sorted curriculum, Adam and the EMA."""
    sizes, width = (shard.manifest.users, shard.manifest.items), config.encoder.width
    contrast, rate = config.contrast, config.views.feature_rate
    relations = [shard.train.having(bits) for bits in relations_of(len(shard.manifest.behaviors))]
    edges = [torch.stack([pairs.user, pairs.item]).long() for pairs in relations]

    def random_ends(count: int) -> Tensor:
        return torch.stack([torch.randint(size, (count,)) for size in sizes])

    def view() -> list[list]:
        kept = [e[:, torch.rand(e.shape[1]) >= config.views.edge_rate / 2] for e in edges]
        added = [random_ends(e.shape[1] - k.shape[1]) for e, k in zip(edges, kept, strict=True)]
        changed = [torch.cat(both, 1) for both in zip(kept, added, strict=True)]
        return [
            [kind.graph(e, sizes) for e in changed],
            [kind.graph(e.flip(0), sizes[::-1]) for e in changed],
        ]

    views = [view() for _ in range(VIEWS)]
    online = nn.ModuleList(Side(kind, size, len(edges), width) for size in sizes)
    target = deepcopy(online).requires_grad_(False)
    banks = [torch.randn(contrast.bank, width) for _ in sizes]
    adam = torch.optim.Adam(online.parameters(), config.dense_lr, fused=True)
    admitted = round(contrast.bank * pace(config.curriculum.pacing, 1, 2))

    def step() -> None:
        views.reverse()
        z = [side(graphs, rate) for side, graphs in zip(online, views[0], strict=True)]
        batch = round(edges[0].shape[1] * config.recommendation.batch_share)
        positive = edges[0][:, torch.randint(edges[0].shape[1], (batch,))]
        users, items, other_users, other_items = map(
            F.embedding, [*positive, *random_ends(batch)], z * 2
        )
        rejections = ((users * other_items).sum(1), (other_users * items).sum(1))
        loss = (F.softplus(-(users * items).sum(1)) + sum(map(F.softplus, rejections))).mean() / 2
        for place, (side, graphs) in enumerate(zip(target, views[1], strict=True)):
            nodes = torch.randint(sizes[place], (contrast.anchors,))
            anchors, same = z[place][nodes], side(graphs, rate)[nodes]
            bank = banks[place] = torch.cat([same, banks[place][: -len(same)]])
            easiest = (anchors.detach() @ F.normalize(bank).T).argsort(1)[:, :admitted]
            negatives = (anchors @ bank.T).gather(1, easiest)
            logits = torch.column_stack([(anchors * same).sum(1), negatives]) / contrast.temperature
            loss = loss - contrast.beta / 2 * logits.log_softmax(1)[:, 0].mean()
        adam.zero_grad()
        loss.backward()
        adam.step()
        with torch.no_grad():
            weights = [*target.parameters()], [*online.parameters()]
            torch._foreach_lerp_(*weights, 1 - contrast.momentum)

    return step
