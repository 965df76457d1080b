"""python -m dhsl_dist.train, alone or under torchrun."""

import re
import sys
from contextlib import ExitStack

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode

from dhsl_dist.cli.allocator import limit_fragmentation, use_huge_pages
from dhsl_dist.cli.command import log
from dhsl_dist.cli.ranks import run_on_ranks
from dhsl_dist.cli.signals import StopSignals
from dhsl_dist.parallel.world import World
from dhsl_dist.safe_text import without_secrets
from dhsl_dist.storage.paths import local_path
from dhsl_dist.training.config import JobConfig
from dhsl_dist.training.resolution import resolve
from dhsl_dist.training.run_folder import default_run_dir
from dhsl_dist.training.settings import Settings
from dhsl_dist.training.sizing import Estimate

# One for the process: a signal that comes as one trial of a sweep ends must stop the next.
SIGNALS = StopSignals()


def main(config: JobConfig, world: World) -> None:
    # Only now that the settings are checked: DeepSpeed is slow to import.
    from dhsl_dist.training import job

    def on_start(estimate: Estimate) -> None:
        limit_fragmentation(estimate.memory)
        stack.enter_context(SIGNALS.caught())  # no sooner, since preparation has nothing to save

    world.choose_device()
    world.connect(config.run.timeout)
    with ExitStack() as stack:
        if not job.train(config, world, log, on_start, SIGNALS.received):
            sys.exit()  # or a sweep would go on to its next trial


def trial_config(composed: Settings, given: Settings, world: World) -> JobConfig:
    folder = local_path("run.dir", composed["run.dir"] or default_run_dir(composed))
    return resolve(composed | {"run.dir": str(folder / _trial_name())}, given, world)


def _trial_name() -> str:
    """In a sweep, the overrides that tell this trial from the others."""
    hydra = HydraConfig.get()
    if hydra.mode is not RunMode.MULTIRUN:
        return ""
    swept = [word.removeprefix("++") for word in hydra.overrides.task if word not in sys.argv]
    return re.sub(r"[^\w.=,+-]", "_", ",".join(map(without_secrets, swept)).replace("'", ""))


if __name__ == "__main__":
    use_huge_pages()
    run_on_ranks("train", JobConfig, main, trial_config)
