"""The head for a log with times or an order. Its score is the log odds of a target event within
the horizon:

    sum over k of gate_k(user) * similarity_k(user, item) + item_net(item) + user_net(user)
    + pair_net(user, item), if the user has touched the item

The similarities are the dot products of the parts of the embeddings: learned, then spectral.
"""

from dataclasses import asdict, dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dhsl_dist.data.history import History
from dhsl_dist.data.manifest import Manifest
from dhsl_dist.graph.hypergraph import relations_of
from dhsl_dist.model.config import ModelConfig
from dhsl_dist.ops.sparse import pair_dots
from dhsl_dist.parallel.keyed import Key
from dhsl_dist.ranking.head.temporal_features import (
    LONG,
    NODE_FEATURES,
    pair_feature_names,
    pair_features,
    trend,
)
from dhsl_dist.ranking.inputs import BehaviorRoles, Nodes, Users
from dhsl_dist.ranking.top_k import Factors


@dataclass(frozen=True)
class TemporalShape:
    """All that defines a head, apart from its fitted weights."""

    behaviors: int
    widths: list[int]  # of the parts of an embedding
    gates: list[float]  # the weight of each part's similarity before the fit
    popularity: float  # and that of the item's popularity
    hidden: int  # units in each net


class FeatureNet(nn.Module):
    """A linear term beside one hidden layer, on standardised features. It starts at zero."""

    mean: Tensor
    scale: Tensor

    def __init__(self, features: int, hidden: int, outputs: int, key: Key) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("scale", torch.ones(features))
        self.hidden = nn.Parameter(key.rows(torch.arange(hidden), features) / (3 * features) ** 0.5)
        self.hidden_bias = nn.Parameter(torch.zeros(hidden))
        self.output = nn.Parameter(torch.zeros(outputs, hidden))
        self.linear = nn.Parameter(torch.zeros(outputs, features))
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, features: Tensor) -> Tensor:
        x = (features - self.mean) / self.scale
        hidden = F.silu(F.linear(x, self.hidden, self.hidden_bias))
        return F.linear(x, self.linear, self.bias) + F.linear(hidden, self.output)

    def penalty(self) -> Tensor:
        """Of a Gaussian prior, which is narrower on the non-linear part."""
        squares = (weight.square().sum() for weight in (self.linear, self.hidden, 2 * self.output))
        return torch.stack(list(squares)).sum()


class TemporalHead(nn.Module):
    KIND = "temporal"
    gates: Tensor

    def __init__(self, roles: BehaviorRoles, shape: TemporalShape) -> None:
        super().__init__()
        self.roles, self.shape, key = roles, shape, Key(0)
        self.register_buffer("gates", torch.tensor(shape.gates), persistent=False)
        self.pair_names = pair_feature_names(shape.behaviors)
        node = len(relations_of(shape.behaviors)) + len(NODE_FEATURES)
        pair = len(self.pair_names) + len(shape.widths) + 2 * node
        self.item_net = FeatureNet(node, shape.hidden // 2, 1, key / "items")
        self.user_net = FeatureNet(node, shape.hidden // 2, 1 + len(shape.widths), key / "users")
        self.pair_net = FeatureNet(pair, shape.hidden, 1, key / "pairs")
        self.requires_grad_(False)

    @classmethod
    def prior(cls, manifest: Manifest, model: ModelConfig) -> "TemporalHead":
        """The fit starts from it, and is pulled back to it."""
        shape = TemporalShape(
            behaviors=len(manifest.behaviors),
            widths=[model.encoder.width, model.history.spectral_width],
            gates=[model.backtest.learned_gate, model.backtest.spectral_gate],
            popularity=model.recommendation.popularity,
            hidden=model.backtest.hidden,
        )
        return cls(BehaviorRoles.of(manifest), shape)

    def queries(self, users: Users) -> Factors:
        scales, bias = self.query_scales(users.nodes)
        return Factors(users.nodes.embeddings * scales, bias)

    def query_scales(self, users: Nodes) -> tuple[Tensor, Tensor]:
        """What each column of the users' embeddings is multiplied by, and their biases."""
        gates, bias = self.user_terms(users)
        widths = self.shape.widths
        return torch.cat([gates[:, k, None].expand(-1, w) for k, w in enumerate(widths)], 1), bias

    def item_factors(self, items: Nodes) -> Factors:
        return Factors(items.embeddings, self.item_bias(items))

    def score_history(self, users: Users, items: Nodes, rows: Tensor) -> Tensor:
        user, item = users.history.user[rows], users.history.item[rows]
        similarities = self.similarities(users.nodes, items, user, item)
        gates, user_bias = self.user_terms(users.nodes)
        touched = items.without_embeddings().take(item)
        assert users.timed is not None
        own = self.own_features(users.timed)[rows]
        inputs = pair_inputs(
            own, similarities, touched, users.nodes.without_embeddings().take(user)
        )
        scores = torch.linalg.vecdot(gates[user], similarities) + user_bias[user]
        return scores + self.item_bias(touched) + self.pair_term(inputs)

    def user_terms(self, users: Nodes) -> tuple[Tensor, Tensor]:
        """The gates [users, parts], which are positive, and the biases."""
        outputs = self.user_net(node_inputs(users))
        return self.gates * outputs[:, 1:].clamp(-8, 4).exp(), outputs[:, 0]

    def item_bias(self, items: Nodes) -> Tensor:
        popularity = (items.log_degrees[:, 0] + trend(items.features)) / 2
        return self.shape.popularity * popularity + self.item_net(node_inputs(items))[:, 0]

    def pair_term(self, inputs: Tensor) -> Tensor:
        """Before the fit, it lifts the items that the user has touched often and lately."""
        return inputs[:, self.pair_names.index(f"events@{LONG:g}")] + self.pair_net(inputs)[:, 0]

    def similarities(self, users: Nodes, items: Nodes, user: Tensor, item: Tensor) -> Tensor:
        """[pairs, parts]"""
        parts = (nodes.embeddings.split(self.shape.widths, 1) for nodes in (users, items))
        return torch.stack([pair_dots(a, b, user, item) for a, b in zip(*parts, strict=True)], 1)

    def own_features(self, history: History) -> Tensor:
        """[pairs, pair_names]"""
        features = pair_features(history, self.shape.behaviors, self.roles.target_bits)
        return torch.stack([features[name] for name in self.pair_names], 1)

    def index_queries(self, users: Nodes) -> Tensor:
        """Their inner products with `index_vectors` order untouched items as the head does."""
        return F.pad(users.embeddings * self.query_scales(users)[0], (0, 1), value=1)

    def index_vectors(self, items: Nodes) -> Tensor:
        return torch.column_stack(self.item_factors(items))

    def describe(self) -> dict[str, Any]:
        """For model.json. The names say what the columns of the weights mean."""
        weights = {name: tensor.tolist() for name, tensor in self.state_dict().items()}
        names = {"node": NODE_FEATURES, "pair": self.pair_names}
        return {"shape": asdict(self.shape), "features": names, "weights": weights}

    @classmethod
    def from_description(cls, roles: BehaviorRoles, fields: dict[str, Any]) -> "TemporalHead":
        head = cls(roles, TemporalShape(**fields["shape"]))
        head.load_state_dict({name: torch.tensor(v) for name, v in fields["weights"].items()})
        return head


def node_inputs(nodes: Nodes) -> Tensor:
    return torch.cat([nodes.log_degrees, nodes.features], 1)


def pair_inputs(own: Tensor, similarities: Tensor, items: Nodes, users: Nodes) -> Tensor:
    """Each argument has a row for each pair."""
    return torch.cat([own, similarities, node_inputs(items), node_inputs(users)], 1)
