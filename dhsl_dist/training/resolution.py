"""A job's settings: what the user asks for, then what its run has recorded, then the presets."""

from collections.abc import Mapping
from typing import Any

from dhsl_dist.nested import flatten
from dhsl_dist.parallel.world import World
from dhsl_dist.training.config import JobConfig
from dhsl_dist.training.presets import compose
from dhsl_dist.training.run_folder import RunFolder, default_run_dir
from dhsl_dist.training.settings import Settings, build, dotted, groups_of, updated

# These say where and on what hardware one job works, so a later job does not inherit them.
PER_JOB = ("run.", "deepspeed.", "data.input", "data.dir", "data.scheduler", "data.workers")


def job_config(given: Mapping[str, Any], world: World | None = None) -> JobConfig:
    """For programs. `given` has the command line's keys, as in {"model": "paper", "seed": 1}."""
    choices = {key: given[key] for key in groups_of(JobConfig) if isinstance(given.get(key), str)}
    values = {key: value for key, value in given.items() if key not in choices}
    return resolve(dotted(updated(compose(choices), values)), given, world or World())


def resolve(composed: Settings, given: Mapping[str, Any], world: World) -> JobConfig:
    """`composed` holds every setting, from today's presets and from what the user has `given`."""
    run = RunFolder(composed["run.dir"] or default_run_dir(composed))
    settings = composed | {"run.dir": str(run.path)}
    named = given["model"] if isinstance(given.get("model"), str) else None
    preset = named or "default"
    if recorded := world.main_decides(lambda: run.holds_work() and run.read_settings()):
        earlier, preset = recorded
        # Naming the run's own preset asks for nothing, however that preset has changed since.
        unasked = dotted(compose({"model": preset} if named else {}))
        explicit = flatten(dict(given)).keys() | given.keys()
        settings |= {
            key: value
            for key, value in earlier.items()
            if not (key.startswith(PER_JOB) or key in explicit or composed[key] != unasked[key])
        }
    config = build(JobConfig, settings)
    config.preset = preset
    return config
