"""Our side of a race: the trainer's own parts, in this process."""

from functools import cache
from itertools import count
from pathlib import Path

import numpy as np
import scipy.sparse

from dhsl_dist.cli.command import job_settings
from dhsl_dist.data.config import DataConfig, SplitConfig
from dhsl_dist.data.sides import Sides
from dhsl_dist.evaluation.evaluator import Evaluator, Model, load_shard
from dhsl_dist.evaluation.snapshot import Snapshot
from dhsl_dist.parallel.world import World
from dhsl_dist.preparation import prepare
from dhsl_dist.ranking.head.linear import LinearHead
from dhsl_dist.training.learner import Learner
from tools.quality import TARGETS


@cache
def this_world() -> World:
    world = World.from_launcher()
    world.connect(timeout_seconds=3600)
    return world


def ranking_dataset(data: Path, name: str, scratch: Path) -> Path:
    """A ranking benchmark's train file, prepared with a validation split alone."""
    log, split = str(data / "ranking" / name / "train.parquet"), SplitConfig(valid=0.05, test=0)
    config = DataConfig(input=log, target=TARGETS.get(name), split=split)
    prepare(config, scratch / name, seed=0, report=lambda _: None)
    return scratch / name


class Ours:
    """A dataset in memory, and one evaluator of all contestants on all its validation users."""

    def __init__(self, dataset: Path, *overrides: str) -> None:
        self.config = config = job_settings("evaluation.users=1000000", *overrides)
        self.shard = load_shard(this_world(), dataset, config.model, config.seed)
        self.evaluator = Evaluator(config.evaluation, config.model, self.shard, config.seed)

    def start(self) -> None:
        """Build the hypergraphs, the spectral start and the optimizers."""
        self.learner, self._steps = Learner(self.config, self.shard), count(1)

    def step(self) -> None:
        self.learner.step(next(self._steps))

    def model(self) -> Model:
        """Encode the nodes, and fit the head."""
        return self.evaluator.for_validation((*self.learner.network.served, None))

    def recall(self, model: Model) -> float:
        return self.evaluator.validate(model)["recall@20"]

    def recall_of_factors(self, factors: Sides) -> float:
        plain = LinearHead.plain(self.shard.manifest, self.shard.world.device)
        return self.recall((Snapshot(self.evaluator.training, factors.items, factors.users), plain))

    def matrix(self) -> scipy.sparse.csr_matrix:
        """All training pairs, those that we set aside for the head too."""
        parts, manifest = (self.shard.train, self.shard.head), self.shard.manifest
        user = np.concatenate([part.user for part in parts])
        item = np.concatenate([part.item for part in parts])
        ones, shape = np.ones(len(user), np.float32), (manifest.users, manifest.items)
        return scipy.sparse.csr_matrix((ones, (user, item)), shape)
