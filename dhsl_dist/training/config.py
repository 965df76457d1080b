"""The settings of a training job."""

from dataclasses import dataclass, field
from enum import Enum

from omegaconf import MISSING

from dhsl_dist.data.config import DataConfig
from dhsl_dist.errors import require, require_range
from dhsl_dist.evaluation.config import EvaluationConfig
from dhsl_dist.model.config import ModelConfig

TIMEOUT_SECONDS = 600.0


class Precision(Enum):
    fp32 = "float32"
    bf16 = "bfloat16"


@dataclass
class TrainConfig:
    steps: int = 120  # the most optimizer steps
    precision: Precision = Precision.fp32  # of activations and messages; weights stay in fp32

    def __post_init__(self) -> None:
        require_range("train.steps", self.steps, 0)


@dataclass
class DeepSpeedConfig:
    zero_stage: int = MISSING

    def __post_init__(self) -> None:
        require(
            self.zero_stage in (0, 1, 2),
            f"deepspeed.zero_stage must be 0, 1 or 2, not {self.zero_stage}. ZeRO 3 is not "
            "supported: the large tables are sharded already, and the target copies whole weights",
        )


@dataclass
class CheckpointConfig:
    every: int = 50  # steps between checkpoints; one is also written when training ends or stops
    keep: int = 2  # the newest ones; the second stands in for a damaged first

    def __post_init__(self) -> None:
        require_range("checkpoint.every", self.every, 1)
        require_range("checkpoint.keep", self.keep, 1)


@dataclass
class FinishedRun:
    dir: str = MISSING
    timeout: float = TIMEOUT_SECONDS


@dataclass
class RunConfig:
    dir: str | None = None  # unset means runs/<the data's name>
    timeout: float = TIMEOUT_SECONDS  # that a rank waits for another before it gives up
    stop_file: str | None = None  # save and exit once it exists, as with <run.dir>/stop
    profile: bool = False  # write a profiler trace of a few steps beside the TensorBoard events
    check_memory: bool = True  # refuse a job that clearly cannot fit

    def __post_init__(self) -> None:
        require_range("run.timeout", self.timeout, above=0)


@dataclass
class JobConfig:
    data: DataConfig = MISSING
    model: ModelConfig = MISSING
    train: TrainConfig = MISSING
    deepspeed: DeepSpeedConfig = MISSING
    evaluation: EvaluationConfig = field(default_factory=EvaluationConfig)
    checkpoint: CheckpointConfig = field(default_factory=CheckpointConfig)
    run: RunConfig = field(default_factory=RunConfig)
    seed: int = 0
    # The name in `model=<name>`, for the run's record. It is no setting.
    preset: str = field(default="default", metadata={"omegaconf_ignore": True})

    def __post_init__(self) -> None:
        require_range("seed", self.seed, 0, 2**32 - 1)
