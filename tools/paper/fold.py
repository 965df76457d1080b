"""One seed's validation cut of a split. The product prepares it, so all models get the same."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dhsl_dist.data.config import DataConfig, SplitConfig
from dhsl_dist.data.dataset_shard import DatasetShard
from dhsl_dist.data.pairs import Pairs
from dhsl_dist.parallel.world import World
from dhsl_dist.preparation import prepare
from dhsl_dist.serving.ids import IdIndex
from tools.paper.graph import Graph
from tools.paper.splits import Split

VALID_SHARE = 0.1  # the product's usual 5% would leave Alibaba about 60 pairs to judge by


class Labelled(NamedTuple):
    """Pairs to score. Users and items are nodes of a `Graph`."""

    users: Tensor
    items: Tensor
    labels: np.ndarray


@dataclass(frozen=True)
class Fold:
    training: Graph
    known: Graph  # with the validation edges, as in the product's exported model
    valid: Labelled
    test: Labelled


def prepared(split: Split, seed: int, parent: Path) -> Path:
    # Where the test leaks, so must validation, or it would choose models for another task.
    kind = "rows" if split.protocol == "rows" else "random"
    cut = SplitConfig(kind, valid=VALID_SHARE, test=0)
    folder = parent / f"{split.name}-{split.digest}-{seed}"
    config = DataConfig(input=str(split.folder / "train.csv"), split=cut, workers=1)
    prepare(config, folder, seed, report=lambda _: None)
    return folder


def load_fold(split: Split, dataset: Path, seed: int) -> Fold:
    data = DatasetShard.load(World(), dataset)
    manifest, test = data.manifest, split.read("test")
    training, known = (
        Graph(manifest.users, manifest.items, len(manifest.behaviors), pairs)
        for pairs in (data.train, Pairs.merge([data.train, data.valid]))
    )
    users, items = (
        IdIndex(end, data.read_ids(f"{end}s").combine_chunks()).require(test[end]).long()
        for end in ("user", "item")
    )
    labelled = Labelled(users, items + manifest.users, test.label.to_numpy() == 1)
    return Fold(training, known, _validation(data.valid, training, known, seed), labelled)


def _validation(pairs: Pairs, training: Graph, known: Graph, seed: int) -> Labelled:
    """As in the trainer: each pair against one random item, and both ends have a training edge."""
    random = torch.Generator().manual_seed(seed)
    drawn = torch.randint(known.items, pairs.item.shape, generator=random, dtype=torch.int32)
    users, items = pairs.user.repeat(2), torch.cat([pairs.item, drawn])
    labels = torch.arange(len(users)) < len(pairs)
    usable = labels | (known.pairs.behaviors_at(users, items) == 0)
    users, items = users.long(), items.long() + known.users
    usable &= (training.degrees[users] > 0) & (training.degrees[items] > 0)
    return Labelled(users[usable], items[usable], labels[usable].numpy())
