"""What an encoder sees of the graph: all of it, or an augmented view for one step."""

from dataclasses import dataclass

import torch
from torch import Tensor

from dhsl_dist.model.config import ViewsConfig
from dhsl_dist.model.hypergraph import Convolution, Hypergraphs, real_edges
from dhsl_dist.model.incidence import Entries
from dhsl_dist.parallel.keyed import Key, threshold


@dataclass(frozen=True)
class View:
    convolutions: list[Convolution]
    columns: Tensor  # [width]: 0 for a masked feature

    @classmethod
    def whole(cls, graphs: Hypergraphs, width: int, dtype: torch.dtype) -> "View":
        return cls(graphs.view(real_edges, dtype), torch.ones(width, device=graphs.tickets.device))


@dataclass(frozen=True)
class Batch:
    """A step's positive pairs, as a test that a pair's ticket passes in any relation or order."""

    key: Key
    share: float

    def holds(self, tickets: Tensor) -> Tensor:
        return self.key.redraw(tickets) <= threshold(self.share)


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
        draws = (key / "edges").redraw(entries.tickets)
        kept = (draws >= threshold(config.edge_rate / 2)) & ~entries.decoy
        if hidden:
            kept &= ~hidden.holds(entries.tickets)
        return kept.logical_or_((draws < 0) & entries.decoy)

    columns = torch.from_numpy((key / "features").generator().random(width) >= config.feature_rate)
    return View(graphs.view(mask, dtype), columns.float().to(graphs.tickets.device))
