"""The `model.*` settings. conf/model/ holds the values of each preset."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum

from omegaconf import MISSING

from dhsl_dist.data.sides import Sides
from dhsl_dist.errors import require, require_range


class Activation(Enum):
    none = "none"
    relu = "relu"
    tanh = "tanh"


class Normalization(Enum):
    """The value is the power of the receiving node's degree; the sender's takes the rest."""

    mean = 1.0
    symmetric = 0.5


class Scoring(Enum):
    cosine = "cosine"
    dot = "dot"
    mahalanobis = "mahalanobis"


class Pacing(Enum):
    none = "none"
    log = "log"
    root = "root"
    linear = "linear"
    quadratic = "quadratic"


class Loss(Enum):
    two_ended = "two_ended"
    softmax = "softmax"


@dataclass
class EncoderConfig:
    width: int = MISSING
    layers: int = MISSING  # 0 leaves out the convolution, and keeps its P, gate and fusion
    # A layer's weights on 1, 2, ... hops; [0, 1] is the published one. The sides share their work
    # as far as their weights from the far end agree, with one hop more or fewer.
    user_hops: list[float] = MISSING
    item_hops: list[float] = MISSING
    normalization: Normalization = MISSING
    activation: Activation = MISSING
    residual: float = MISSING  # weight of the initial features in the output
    behavior_weight: float = MISSING  # of each behaviour beside base, at the start
    cosine: bool = MISSING  # scale the output to unit length

    def __post_init__(self) -> None:
        require_range("model.encoder.width", self.width, 1, 4096)
        require_range("model.encoder.layers", self.layers, 0, 16)
        for side, hops in zip(("user", "item"), self.hops, strict=True):
            key = f"model.encoder.{side}_hops"
            require_range(f"the length of {key}", len(hops), 2, 32)
            for weight in hops:
                require_range(f"each of {key}", weight, 0)
            require_range(f"the last of {key}", hops[-1], above=0)
        require_range("model.encoder.residual", self.residual, 0)
        require_range("model.encoder.behavior_weight", self.behavior_weight, 0)

    @property
    def hops(self) -> Sides[Sequence[float]]:
        return Sides(self.user_hops, self.item_hops)


@dataclass
class SpectralConfig:
    rounds: int = MISSING  # of subspace iteration; 0 starts at random
    degree_power: float = MISSING  # item rows are scaled by their degree to this power
    whiten: bool = MISSING  # undo the weight that the hops put on the leading directions

    def __post_init__(self) -> None:
        require_range("model.spectral.rounds", self.rounds, 0)
        require_range("model.spectral.degree_power", self.degree_power, -1, 1)


@dataclass
class ViewsConfig:
    edge_rate: float = MISSING  # half this share of the edges is dropped, and as many are added
    feature_rate: float = MISSING  # share of the feature columns that is zeroed
    hide_batch: bool = MISSING  # the online view lacks the edges that it must predict

    def __post_init__(self) -> None:
        require_range("model.views.edge_rate", self.edge_rate, 0, 1)
        require_range("model.views.feature_rate", self.feature_rate, 0, below=1)


@dataclass
class RecommendationConfig:
    loss: Loss = MISSING
    batch_share: float = MISSING  # of the training pairs, at each step
    negatives: int = MISSING  # for each end of an edge (two_ended) or for each user (softmax)
    positive_weight: float = 0.5  # two_ended: w
    temperature: float = 0.1  # softmax
    popularity: float = 0.0  # softmax: weight of the item's log degree in its logit
    target_weight: float = 1.0  # of a pair that has the target behaviour, beside the others' 1

    def __post_init__(self) -> None:
        key = "model.recommendation"
        require_range(f"{key}.batch_share", self.batch_share, most=1, above=0)
        require_range(f"{key}.negatives", self.negatives, 1, 65536)
        require_range(f"{key}.positive_weight", self.positive_weight, 0, 1)
        require_range(f"{key}.temperature", self.temperature, 0.02)
        require_range(f"{key}.popularity", self.popularity, 0, 1)
        require_range(f"{key}.target_weight", self.target_weight, above=0)


@dataclass
class CurriculumConfig:
    scoring: Scoring = MISSING
    pacing: Pacing = MISSING  # none admits the whole bank from the start
    full_at: int | None = MISSING  # the step at which all is admitted; null means train.steps

    def __post_init__(self) -> None:
        require_range("model.curriculum.full_at", self.full_at, 1)


@dataclass
class ContrastConfig:
    beta: float = MISSING  # 0 turns off the contrast, the target network and the bank
    temperature: float = MISSING
    momentum: float = MISSING
    anchors: int = MISSING  # of each side, at each step; their target embeddings enter the bank
    bank: int = MISSING  # entries for each side

    def __post_init__(self) -> None:
        require_range("model.contrast.beta", self.beta, 0)
        require_range("model.contrast.temperature", self.temperature, above=0)
        require_range("model.contrast.momentum", self.momentum, 0, 1)
        require_range("model.contrast.anchors", self.anchors, 1)
        require_range("model.contrast.bank", self.bank, self.anchors)


@dataclass
class HeadFitConfig:
    pairs: int = 4000  # the most training edges that are set aside to fit the head
    target_fraction: float = 0.15  # and the most as a fraction of the target behaviour's edges
    graph_fraction: float = 0.04  # and of all pairs
    # For this fraction of those edges we also hide the user's views and carts of the item. A log
    # shows the view just before a purchase, but a list that is made days earlier cannot use it.
    hide_history: float = 1 / 3
    degree_std: float = 0.5  # of the Gaussian prior on the weights of log degrees
    other_std: float = 4.0  # on the other weights
    top_std: float = 0.3  # scales the prior of the second fit, to the top of the lists
    scale_std: float = 0.1  # on the dot product's weight there: keeps users' scores comparable

    def __post_init__(self) -> None:
        require_range("model.head_fit.pairs", self.pairs, 0)
        for name in ("target_fraction", "graph_fraction", "hide_history"):
            require_range(f"model.head_fit.{name}", getattr(self, name), 0, 1)
        for name in ("degree_std", "other_std", "top_std", "scale_std"):
            require_range(f"model.head_fit.{name}", getattr(self, name), above=0)


@dataclass
class ModelConfig:
    encoder: EncoderConfig = MISSING
    spectral: SpectralConfig = MISSING
    views: ViewsConfig = MISSING
    recommendation: RecommendationConfig = MISSING
    contrast: ContrastConfig = MISSING
    curriculum: CurriculumConfig = MISSING
    serve_target: bool = MISSING  # validate and export the target network, not the online one
    head: bool = MISSING  # fit the ranking head; without it the score is the loss's own logit
    table_lr: float = MISSING  # Adam's rate for the embedding tables
    dense_lr: float = MISSING  # and for P, the gates and the fusion
    head_fit: HeadFitConfig = field(default_factory=HeadFitConfig)

    def __post_init__(self) -> None:
        require_range("model.table_lr", self.table_lr, 0)
        require_range("model.dense_lr", self.dense_lr, 0)
        if self.recommendation.loss is Loss.softmax:
            require(self.encoder.cosine, "the softmax loss needs model.encoder.cosine=true")
