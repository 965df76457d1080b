"""python -m dhsl_dist.train, alone or under torchrun."""

import re
import sys
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode

from dhsl_dist.cli.allocator import use_huge_pages
from dhsl_dist.cli.command import log
from dhsl_dist.cli.ranks import run_on_ranks
from dhsl_dist.parallel.world import World
from dhsl_dist.training.config import JobConfig


def main(config: JobConfig, world: World) -> None:
    # Only now that the settings are checked: DeepSpeed is slow to import.
    from dhsl_dist.training import job

    folder = Path(config.run.dir or job.default_run_dir(config.data))
    config.run.dir = str(folder / _trial_name())
    if not job.train(config, world, log):
        sys.exit()  # or a sweep would go on to its next trial


def _trial_name() -> str:
    """In a sweep, the overrides that tell this trial from the others."""
    hydra = HydraConfig.get()
    if hydra.mode is not RunMode.MULTIRUN:
        return ""
    swept = [override for override in hydra.overrides.task if override not in sys.argv]
    return re.sub(r"[^\w.=,+-]", "_", ",".join(swept))


if __name__ == "__main__":
    use_huge_pages()
    run_on_ranks("train", JobConfig, main)
