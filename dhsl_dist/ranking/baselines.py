"""The simple rules that a model must beat. Each is a head that uses no embedding."""

from dataclasses import dataclass

from torch import Tensor

from dhsl_dist.ranking.inputs import BehaviorRoles, Nodes, Users
from dhsl_dist.ranking.top_k import Factors

# More than any log degree, so that popularity only orders the items within a pattern.
HISTORY_BONUS = 32.0


@dataclass(frozen=True)
class Popularity:
    """An item's log degree in the target behaviour, plus a bonus for each step of its pattern."""

    roles: BehaviorRoles
    history_bonus: float = 0.0

    def queries(self, users: Users) -> Factors:
        zeros = users.nodes.log_degrees.new_zeros(len(users))
        return Factors(zeros[:, None], zeros)

    def item_factors(self, items: Nodes) -> Factors:
        popularity = items.log_degrees[:, self.roles.target_relation].contiguous()
        return Factors(popularity.new_zeros(len(popularity), 1), popularity)

    def score_history(self, users: Users, items: Nodes, rows: Tensor) -> Tensor:
        pairs = users.history[rows]
        popularity = items.log_degrees[pairs.item, self.roles.target_relation]
        return popularity + self.history_bonus * self.roles.patterns(pairs.behaviors)


def baselines(roles: BehaviorRoles) -> dict[str, Popularity]:
    """Popularity; and the user's own items, rarer behaviours first, then popularity."""
    return {"popularity": Popularity(roles), "history": Popularity(roles, HISTORY_BONUS)}
