"""The `model.*` settings. Each part's own are beside it; conf/model/ holds the presets' values."""

from dataclasses import dataclass, field

from omegaconf import MISSING

from dhsl_dist.errors import require, require_range
from dhsl_dist.graph.views import ViewsConfig
from dhsl_dist.model.curriculum import CurriculumConfig
from dhsl_dist.model.encoder import NEEDS_TABLE, EncoderConfig
from dhsl_dist.model.history_encoder import HistoryConfig
from dhsl_dist.model.losses.contrast import ContrastConfig
from dhsl_dist.model.losses.recommendation import Loss, RecommendationConfig
from dhsl_dist.model.spectral import SpectralConfig


@dataclass
class HeadFitConfig:
    """The fit of the linear head, which a log with no times gets."""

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
class BacktestConfig:
    """The fit of the temporal head, which a log with times or an order gets."""

    cuts: int = 2  # in each period that gives labels
    users: int = 4000  # about the most at each cut
    most_fraction: float = 1 / 3  # of the training period, or of an ordered log's users
    own_items: int = 96  # about the most of a user's own items that are candidates
    best_items: int = 48  # the best other items are candidates too
    trending_items: int = 32  # and the trending ones
    random_items: int = 48  # and these many stand for the rest
    learned_gate: float = 5.0  # the weight of the learned similarity before the fit
    spectral_gate: float = 2.0  # and of the spectral one
    hidden: int = 32  # units in the pair's net; the user's and the item's have half as many
    steps: int = 300
    lr: float = 0.02
    # On the squared weights; they decide what a small log cannot. What one period says of items
    # and users carries over less well to the next than what it says of repeats.
    node_penalty: float = 150.0
    pair_penalty: float = 30.0

    def __post_init__(self) -> None:
        kinds = "own", "best", "trending", "random"
        for name in ("cuts", "users", "steps", *(f"{kind}_items" for kind in kinds)):
            require_range(f"model.backtest.{name}", getattr(self, name), 1)
        for name in ("learned_gate", "spectral_gate", "lr", "node_penalty", "pair_penalty"):
            require_range(f"model.backtest.{name}", getattr(self, name), above=0)
        require_range("model.backtest.most_fraction", self.most_fraction, 0, below=1)
        require_range("model.backtest.hidden", self.hidden, 2, 1024)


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
    # After the metrics, train on all events for up to this fraction of the best model's steps.
    final_fit: float = 0.0
    history: HistoryConfig = field(default_factory=HistoryConfig)
    head_fit: HeadFitConfig = field(default_factory=HeadFitConfig)
    backtest: BacktestConfig = field(default_factory=BacktestConfig)

    def __post_init__(self) -> None:
        require_range("model.table_lr", self.table_lr, 0)
        require_range("model.dense_lr", self.dense_lr, 0)
        require_range("model.final_fit", self.final_fit, 0)
        fits = self.recommendation.loss is Loss.softmax and self.views.hide_batch
        require(
            self.encoder.user_table or fits,
            f"model.recommendation.loss=two_ended and model.views.hide_batch=false {NEEDS_TABLE}",
        )
        if self.recommendation.loss is Loss.softmax:
            require(self.encoder.cosine, "the softmax loss needs model.encoder.cosine=true")
