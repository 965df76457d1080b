"""DHSL-Cu through the product itself: the trainer, then the exported model."""

import json
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
import torch

from dhsl_dist.cli.command import job_settings
from dhsl_dist.evaluation.metrics import Metrics
from dhsl_dist.parallel.world import World
from dhsl_dist.serving.recommender import Recommender
from dhsl_dist.serving.stored import StoredModel
from dhsl_dist.training.run_folder import RunFolder
from dhsl_dist.training.settings import dotted
from tools.paper.judge import Scored

DHSL = "DHSL-Cu"
EARLY_STOPPING = "evaluation.metric=auroc"  # as for the baselines
# Where and how the work is done, which leaves its result alone. The data has its own digest.
NEUTRAL = ("data.", "run.", "checkpoint.", "deepspeed.", "seed")

_world = cache(World.from_launcher)  # a process's runs share one process group


@cache
def resolved(*overrides: str) -> dict[str, Any]:
    """Every setting that decides a run's result, whichever preset or override it came from."""
    settings = dotted(job_settings(EARLY_STOPPING, *overrides))
    return {key: value for key, value in settings.items() if not key.startswith(NEUTRAL)}


def run_dhsl(
    overrides: tuple[str, ...], dataset: Path, test: pd.DataFrame, seed: int
) -> tuple[Metrics, Scored]:
    from dhsl_dist.training.job import train  # DeepSpeed is slow to import

    config = job_settings(EARLY_STOPPING, *overrides, f"seed={seed}")
    with TemporaryDirectory() as scratch:
        config.data.dir, config.run.dir = str(dataset), scratch
        train(config, _world(), lambda _: None)
        report = json.loads(RunFolder(Path(scratch)).metrics.read_text())
        model = StoredModel.read(Path(scratch))
    users = model.users.take(model.user_ids.require(test.user))
    items = model.items.take(model.item_ids.require(test.item))
    # The exported vectors end in a 1 for users, and in the head's popularity term for items.
    bias = model.head.item_factors(items).bias
    products = torch.column_stack([users.embeddings * items.embeddings, bias])
    scored = Scored(Recommender(model).score(test.user, test.item), products.numpy())
    return report["valid"] | {"step": report["best_step"]}, scored
