"""What an encoder sees of the graph: all of it, or an augmented view for one step."""

from dataclasses import dataclass

import torch
from omegaconf import MISSING
from torch import Tensor

from dhsl_dist.errors import require_range
from dhsl_dist.graph.hypergraph import Convolution, Hypergraphs, real_edges
from dhsl_dist.graph.incidence import Entries
from dhsl_dist.parallel.keyed import Key, threshold


@dataclass
class ViewsConfig:
    edge_rate: float = MISSING  # half this fraction of the edges is dropped, and as many are added
    feature_rate: float = MISSING  # the fraction of the feature columns that is zeroed
    hide_batch: bool = MISSING  # the online view lacks the edges that it must predict

    def __post_init__(self) -> None:
        require_range("model.views.edge_rate", self.edge_rate, 0, 1)
        require_range("model.views.feature_rate", self.feature_rate, 0, below=1)


@dataclass(frozen=True)
class View:
    convolutions: list[Convolution]  # one for each block of relations
    feature_mask: Tensor  # [width]: 0 for a masked feature

    @classmethod
    def whole(cls, graphs: Hypergraphs, width: int, dtype: torch.dtype) -> "View":
        return cls(
            graphs.view(real_edges, dtype), torch.ones(width, device=graphs.edge_hash.device)
        )


@dataclass(frozen=True)
class Batch:
    """A step's positive pairs, as a test that a pair's hash passes in any relation or order."""

    key: Key
    fraction: float

    def holds(self, edge_hash: Tensor) -> Tensor:
        return self.key.redraw(edge_hash) <= threshold(self.fraction)


def augmented_view(
    graphs: Hypergraphs,
    config: ViewsConfig,
    width: int,
    dtype: torch.dtype,
    key: Key,
    hidden: Batch | None = None,
) -> View:
    """Drop edge_rate / 2 of the edges, switch on half of the added ones, and mask features."""

    def mask(entries: Entries) -> Tensor:
        draws = (key / "edges").redraw(entries.edge_hash)
        kept = (draws >= threshold(config.edge_rate / 2)) & ~entries.is_added_edge
        if hidden:
            kept &= ~hidden.holds(entries.edge_hash)
        return kept.logical_or_((draws < 0) & entries.is_added_edge)

    columns = feature_mask(config, width, key).to(graphs.edge_hash.device)
    return View(graphs.view(mask, dtype), columns)


def feature_mask(config: ViewsConfig, width: int, key: Key) -> Tensor:
    draws = (key / "features").generator().random(width)
    return torch.from_numpy(draws >= config.feature_rate).float()
