"""What an encoder sees of the graph: all of it, or an augmented view for one step."""

from dataclasses import dataclass

import torch
from torch import Tensor

from dhsl_dist.graph.hypergraph import Convolution, Hypergraphs, real_edges
from dhsl_dist.graph.incidence import Entries
from dhsl_dist.model.config import ViewsConfig
from dhsl_dist.parallel.keyed import Key, threshold


@dataclass(frozen=True)
class View:
    convolutions: list[Convolution]
    columns: Tensor  # [width]: 0 for a masked feature

    @classmethod
    def whole(cls, graphs: Hypergraphs, width: int, dtype: torch.dtype) -> "View":
        return cls(
            graphs.view(real_edges, dtype), torch.ones(width, device=graphs.edge_hash.device)
        )


@dataclass(frozen=True)
class Batch:
    """A step's positive pairs, as a test that a pair's ticket passes in any relation or order."""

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
    """Drop edge_rate / 2 of the edges, switch on half of the decoys, and mask feature columns."""

    def mask(entries: Entries) -> Tensor:
        draws = (key / "edges").redraw(entries.edge_hash)
        kept = (draws >= threshold(config.edge_rate / 2)) & ~entries.is_added_edge
        if hidden:
            kept &= ~hidden.holds(entries.edge_hash)
        return kept.logical_or_((draws < 0) & entries.is_added_edge)

    columns = torch.from_numpy((key / "features").generator().random(width) >= config.feature_rate)
    return View(graphs.view(mask, dtype), columns.float().to(graphs.edge_hash.device))
