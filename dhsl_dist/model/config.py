"""The `model.*` settings. Each part's own are beside it; conf/model/ holds the presets' values."""

from dataclasses import dataclass, field

from omegaconf import MISSING

from dhsl_dist.errors import require, require_range
from dhsl_dist.graph.views import ViewsConfig
from dhsl_dist.model.curriculum import CurriculumConfig
from dhsl_dist.model.encoder import EncoderConfig
from dhsl_dist.model.losses.contrast import ContrastConfig
from dhsl_dist.model.losses.recommendation import Loss, RecommendationConfig
from dhsl_dist.model.spectral import SpectralConfig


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
