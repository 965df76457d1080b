"""What a head is given: users with their histories, items, and the roles of the behaviours."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from dhsl_dist.data.history import History
from dhsl_dist.data.manifest import Manifest
from dhsl_dist.data.pairs import Pairs, target_bits
from dhsl_dist.graph.hypergraph import relations_of


class Nodes(NamedTuple):
    """Users or items."""

    embeddings: Tensor  # [nodes, d]
    log_degrees: Tensor  # [nodes, relations]: log(1 + edges)
    features: Tensor  # [nodes, NODE_FEATURES]; no columns where the log has no times

    @property
    def has_times(self) -> bool:
        return self.features.shape[1] > 0

    def without_embeddings(self) -> "Nodes":
        return self._replace(embeddings=self.embeddings[:, :0])

    @property
    def has_edges(self) -> Tensor:
        """A node with no observed edge is in the dataset only for a held-out one, so listing
        it, or scoring it in a metric or a fit, would leak."""
        return self.log_degrees[:, 0] > 0

    def take(self, rows: Tensor) -> "Nodes":
        return Nodes(*(table.index_select(0, rows) for table in self))


@dataclass(frozen=True)
class Users:
    """A batch of users to score. Pairs name a user by their place in the batch."""

    nodes: Nodes
    history: Pairs
    is_stranger: Tensor | None = None  # the model knows nothing of them; None means no one
    timed: History | None = None  # where the log has times: the same pairs, with their events

    @classmethod
    def of(cls, nodes: Nodes, history: History, is_stranger: Tensor | None = None) -> "Users":
        return cls(nodes, history.pairs, is_stranger, None if history.events is None else history)

    @property
    def whole_history(self) -> History:
        return self.timed or History(len(self), self.history)

    def __len__(self) -> int:
        return self.nodes.embeddings.shape[0]

    def take(self, rows: Tensor) -> "Users":
        return Users.of(self.nodes.take(rows), self.whole_history.of_users(rows))


def degrees(pairs: Pairs, nodes: Tensor, size: int, behaviors: int) -> Tensor:
    """[size, relations]: the edges at each node, given each pair's node."""
    counts = [
        torch.zeros(size, dtype=torch.int32, device=nodes.device).index_add_(
            0, nodes, (pairs.behaviors & bits != 0).int()
        )
        for bits in relations_of(behaviors)
    ]
    return torch.stack(counts, 1).float()


@dataclass(frozen=True)
class BehaviorRoles:
    target: int | None
    auxiliary: list[int]  # the others, commonest first; with no target there are none

    @classmethod
    def of(cls, manifest: Manifest) -> "BehaviorRoles":
        counts, target = list(manifest.behaviors.values()), manifest.target_index
        others = [behavior for behavior in range(len(counts)) if target not in (None, behavior)]
        return cls(target, sorted(others, key=lambda behavior: -counts[behavior]))

    @property
    def target_bits(self) -> int:
        return target_bits(self.target)

    @property
    def target_relation(self) -> int:
        """The column of the log degrees that counts the target behaviour."""
        return 1 + self.target if self.target is not None and self.auxiliary else 0

    @property
    def pattern_count(self) -> int:
        return 2 + 2 * len(self.auxiliary)

    def patterns(self, behaviors: Tensor) -> Tensor:
        """Pattern 0 is an item that the user never touched. Each auxiliary behaviour has two
        patterns: it is the rarest on the pair, alone or with commoner ones. The last pattern is a
        pair that has the target already."""
        found = torch.zeros_like(behaviors)
        for place, behavior in enumerate(self.auxiliary):
            has = behaviors & 1 << behavior != 0
            found = torch.where(has, 1 + 2 * place + (found > 0), found)
        return found.masked_fill_(behaviors & self.target_bits != 0, self.pattern_count - 1)
