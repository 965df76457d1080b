"""From histories to users that a head can score. Known users, new ones and live visits all come
this way, in validation, in the export and in serving."""

from dataclasses import dataclass

import torch
from torch import Tensor

from dhsl_dist.data.history import History
from dhsl_dist.graph.hyperedges import weighted_sums
from dhsl_dist.graph.user_views import whole_view
from dhsl_dist.model.history_encoder import UserEncoder
from dhsl_dist.ops.unit_length import unit_length
from dhsl_dist.parallel.shard import Route, Shard
from dhsl_dist.ranking.head.temporal_features import node_features, recent_and_frequent
from dhsl_dist.ranking.inputs import Nodes, Users, degrees


def describe_users(history: History, embeddings: Tensor, behaviors: int, target_bits: int) -> Users:
    pairs, count = history.pairs, history.users
    log_degrees = degrees(pairs, pairs.user, count, behaviors).log1p_()
    features = log_degrees[:, :0]
    if history.events is not None:
        features = node_features(history, pairs.user, count, target_bits)
    return Users.of(Nodes(embeddings, log_degrees, features), history)


@dataclass(frozen=True)
class UserEmbedder:
    """`states` has what each item adds to its users. Where that ends in a spectral part, the
    users' embeddings do too. With a shard, those are this rank's rows, and all ranks must call."""

    encoder: UserEncoder
    states: Tensor
    shard: Shard | None = None

    @torch.no_grad()
    def __call__(self, history: History, attributes: Tensor) -> Tensor:
        pairs, shape = history.pairs, self.encoder.shape
        wanted, rows = pairs.item.unique(return_inverse=True)
        states = (
            self.states[wanted]
            if self.shard is None
            else Route(self.shard, wanted).fetch(self.states)
        )
        learned, spectral = states[:, : shape.width], states[:, shape.width :]
        view = whole_view(history, shape.memory)
        view = view.with_item_rows(lambda items: torch.searchsorted(wanted, items))
        embeddings, _ = self.encoder.embed(view, learned, attributes)
        if not spectral.shape[1]:
            return embeddings
        weights = recent_and_frequent(history).div(2).exp()  # the root of the decayed count
        (sums,) = weighted_sums(pairs.user, rows, [weights], history.users, spectral)
        return torch.cat([embeddings, unit_length(sums)], 1)
