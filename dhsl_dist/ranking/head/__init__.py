"""The ranking head: a linear layer for each pattern of the user's own behaviours on an item."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from dhsl_dist.data.manifest import Manifest
from dhsl_dist.data.pairs import Pairs, target_bits
from dhsl_dist.graph.hypergraph import relations_of
from dhsl_dist.ops.kernels import pair_dots

# The features of a pair: the dot product and a constant; for a touched item, its dot products with
# the user's two profiles; then the item's log degrees, and the user's.
DOT, ONE, PROFILES, DEGREES = 0, 1, 2, 4
# More than any log degree, so that popularity only orders the items within a pattern.
HISTORY_BONUS = 32.0


@dataclass(frozen=True)
class Nodes:
    embeddings: Tensor  # [nodes, d]
    log_degrees: Tensor  # [nodes, relations]: log(1 + edges)
    profiles: tuple[Tensor, ...] = ()  # [nodes, d] each: of all a user's items, and of the target's

    def __len__(self) -> int:
        return len(self.embeddings)

    def __getitem__(self, rows: Tensor | slice) -> "Nodes":
        profiles = tuple(profile[rows] for profile in self.profiles)
        return Nodes(self.embeddings[rows], self.log_degrees[rows], profiles)


def degrees(pairs: Pairs, nodes: Tensor, size: int, behaviors: int) -> Tensor:
    """[size, relations]: the edges at each node, given each pair's node."""
    counts = [
        torch.zeros(size, dtype=torch.int32, device=nodes.device).index_add_(
            0, nodes, (pairs.behaviors & bits != 0).int()
        )
        for bits in relations_of(behaviors)
    ]
    return torch.stack(counts, 1).float()


def signals_of(manifest: Manifest) -> list[int]:
    """The behaviours other than the target, commonest first. With no target there are none."""
    counts = list(manifest.behaviors.values())
    others = [b for b in range(len(counts)) if manifest.target_index not in (None, b)]
    return sorted(others, key=lambda b: -counts[b])


@dataclass(frozen=True)
class Head:
    """Pattern 0 is an item that the user never touched. Each signal has two more patterns: it is
    the rarest behaviour on the pair, alone or with commoner ones. The last pattern is a pair that
    has the target already."""

    signals: list[int]
    target: int | None
    weights: Tensor  # [patterns, features]

    @classmethod
    def plain(cls, manifest: Manifest, device: torch.device) -> "Head":
        """The head that passes the dot product through."""
        signals = signals_of(manifest)
        features = DEGREES + 2 * len(relations_of(len(manifest.behaviors)))
        weights = torch.zeros(2 + 2 * len(signals), features, device=device)
        weights[:, DOT] = 1
        return cls(signals, manifest.target_index, weights)

    def with_weights(self, weights: Tensor | list[list[float]]) -> "Head":
        return replace(self, weights=torch.as_tensor(weights).to(self.weights))

    def simple_rules(self) -> dict[str, "Head"]:
        """Popularity; and the user's own items, rarer behaviours first, then popularity."""
        popularity = torch.zeros_like(self.weights)
        popularity[:, DEGREES + self.target_relation] = 1
        history = popularity.clone()
        history[:, ONE] = HISTORY_BONUS * torch.arange(len(history))
        return {"popularity": self.with_weights(popularity), "history": self.with_weights(history)}

    @property
    def target_relation(self) -> int:
        """The column of the log degrees that is popularity in the target."""
        return 1 + self.target if self.target is not None and self.signals else 0

    @property
    def user_features(self) -> slice:
        return slice((self.weights.shape[1] + DEGREES) // 2, None)

    def patterns(self, behaviors: Tensor) -> Tensor:
        found = torch.zeros_like(behaviors)
        for place, behavior in enumerate(self.signals):
            has = behaviors & 1 << behavior != 0
            found = torch.where(has, 1 + 2 * place + (found > 0), found)
        return found.masked_fill_(behaviors & target_bits(self.target) != 0, len(self.weights) - 1)

    def score(self, users: Nodes, items: Nodes, pairs: Pairs) -> Tensor:
        """`pairs` index into both tables, in any order, with the user's behaviours on the item."""
        touched = pairs.behaviors.count_nonzero()
        weights = self.weights[self.patterns(pairs.behaviors) if touched else 0]
        return torch.linalg.vecdot(pair_features(users, items, pairs), weights)

    def bias(self, items: Nodes) -> Tensor:
        """With the weighted dot product, this orders the items that a user never touched."""
        return items.log_degrees @ self.weights[0, DEGREES : self.user_features.start]


def pair_features(users: Nodes, items: Nodes, pairs: Pairs) -> Tensor:
    dot = pair_dots(users.embeddings, items.embeddings, pairs.user, pairs.item).unsqueeze(1)
    item_degrees = items.log_degrees.index_select(0, pairs.item)
    user_degrees = users.log_degrees.index_select(0, pairs.user)
    likeness = dot.new_zeros(dot.shape[0], DEGREES - PROFILES)
    if users.profiles:
        rows = pairs.behaviors.nonzero()[:, 0]
        ends = pairs.user[rows], pairs.item[rows]
        for column, profile in enumerate(users.profiles):
            likeness[rows, column] = pair_dots(profile, items.embeddings, *ends)
    return torch.cat([dot, torch.ones_like(dot), likeness, item_degrees, user_degrees], 1)
