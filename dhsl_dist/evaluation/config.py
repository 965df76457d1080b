"""The `evaluation.*` settings."""

from dataclasses import dataclass, field

from dhsl_dist.errors import require, require_range


@dataclass
class ReportConfig:
    ks: list[int] = field(default_factory=lambda: [10, 20])  # list lengths
    final_users: int = 20000  # about the most users in the final metrics of a split

    def __post_init__(self) -> None:
        require_range("evaluation.final_users", self.final_users, 1)
        require(self.ks, "evaluation.ks must list at least one length")
        for k in self.ks:
            require_range("each of evaluation.ks", k, 1, 1000)


@dataclass
class EvaluationConfig(ReportConfig):
    every: int = 20  # steps between validations
    metric: str = "ndcg@20"  # chooses the best model
    patience: int = 3  # validations without a higher value before training stops; 0 never stops
    users: int = 3000  # about the most users in a validation during training
    # A later model within this fraction of the best list metric takes its place. Lists can be led
    # by the users' own items, and then hide what more training does for the rest.
    tie: float = 0.01

    def __post_init__(self) -> None:
        super().__post_init__()
        for key in ("every", "users"):
            require_range(f"evaluation.{key}", getattr(self, key), 1)
        require_range("evaluation.patience", self.patience, 0)
        require_range("evaluation.tie", self.tie, 0, 1)
        ranked = [f"{name}@{k}" for k in self.ks for name in ("recall", "ndcg", "hit")]
        names = ["auroc", "auprc", *ranked, *(f"with_repeats/{name}" for name in ranked)]
        require(
            self.metric in names,
            f"evaluation.metric must be one of {', '.join(names)}, not {self.metric!r}",
        )

    def matches(self, value: float, highest: float) -> bool:
        """Whether a later model with this value of the metric takes the place of the best."""
        return value >= highest * (1 - self.tie * ("@" in self.metric))
