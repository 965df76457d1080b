"""The `evaluation.*` settings."""

from dataclasses import dataclass, field

from dhsl_dist.errors import require, require_range


@dataclass
class EvaluationConfig:
    every: int = 20  # steps between validations
    metric: str = "ndcg@20"  # chooses the best model
    patience: int = 3  # validations without a better model before training stops; 0 never stops
    ks: list[int] = field(default_factory=lambda: [10, 20])  # list lengths
    users: int = 3000  # about the most users in a validation during training
    final_users: int = 20000  # and in the final metrics

    def __post_init__(self) -> None:
        for key in ("every", "users", "final_users"):
            require_range(f"evaluation.{key}", getattr(self, key), 1)
        require_range("evaluation.patience", self.patience, 0)
        require(self.ks, "evaluation.ks must list at least one length")
        for k in self.ks:
            require_range("each of evaluation.ks", k, 1, 1000)
        ranked = (f"{name}@{k}" for k in self.ks for name in ("recall", "ndcg", "hit"))
        names = ["auroc", "auprc", *ranked]
        require(
            self.metric in names,
            f"evaluation.metric must be one of {', '.join(names)}, not {self.metric!r}",
        )
