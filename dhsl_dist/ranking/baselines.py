"""The simple rules that a model must beat. Each is a head that uses no embedding."""

from dataclasses import dataclass

from torch import Tensor

from dhsl_dist.ranking.head.temporal_features import recent_and_frequent, trend
from dhsl_dist.ranking.inputs import BehaviorRoles, Nodes, Users
from dhsl_dist.ranking.top_k import Factors

# More than any log count, so that popularity only orders the items that the history leaves level.
HISTORY_BONUS = 32.0
# The strongest that we found on real shops, so that the model is not flattered.
HISTORY_HALF_LIFE, TREND_WEIGHT = 16, 0.1


@dataclass(frozen=True)
class Popularity:
    """An item's log degree in the target behaviour or, if `trending`, its recent events in it."""

    roles: BehaviorRoles
    trending: bool = False

    def queries(self, users: Users) -> Factors:
        zeros = users.nodes.log_degrees.new_zeros(len(users))
        return Factors(zeros[:, None], zeros)

    def item_factors(self, items: Nodes) -> Factors:
        popularity = self._popularity(items).contiguous()
        return Factors(popularity.new_zeros(len(popularity), 1), popularity)

    def score_history(self, users: Users, items: Nodes, rows: Tensor) -> Tensor:
        return self._popularity(items)[users.history.item[rows]]

    def _popularity(self, items: Nodes) -> Tensor:
        if self.trending:
            return trend(items.features)
        return items.log_degrees[:, self.roles.target_relation]


class OwnItemsFirst(Popularity):
    """With times, the recent and frequent ones lead; without, those with rarer behaviours."""

    def score_history(self, users: Users, items: Nodes, rows: Tensor) -> Tensor:
        popularity = super().score_history(users, items, rows)
        if users.timed is not None:
            own = recent_and_frequent(users.timed, HISTORY_HALF_LIFE)[rows]
            return 3 * HISTORY_BONUS + own + TREND_WEIGHT * popularity
        patterns = self.roles.patterns(users.history.behaviors[rows])
        return popularity + HISTORY_BONUS * patterns


def baselines(roles: BehaviorRoles, has_times: bool) -> dict[str, Popularity]:
    trending = {"trending": Popularity(roles, trending=True)} if has_times else {}
    return {"popularity": Popularity(roles), **trending, "history": OwnItemsFirst(roles, has_times)}
