"""python -m dhsl_dist.prepare"""

from dataclasses import dataclass, field

from dhsl_dist.cli.command import log, run_command
from dhsl_dist.data.config import DataConfig
from dhsl_dist.errors import UserError, require_range
from dhsl_dist.preparation import prepare
from dhsl_dist.storage.paths import local_path


@dataclass
class PrepareConfig:
    data: DataConfig = field(default_factory=DataConfig)
    seed: int = 0  # of the split

    def __post_init__(self) -> None:
        require_range("seed", self.seed, 0, 2**32 - 1)


def main(config: PrepareConfig) -> None:
    if config.data.dir is None:
        raise UserError("set data.dir to the folder that is to hold the dataset")
    prepare(config.data, local_path("data.dir", config.data.dir), config.seed, log)


if __name__ == "__main__":
    run_command("prepare", PrepareConfig, main)
