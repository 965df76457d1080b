"""A log cut in half, by pair or by row, and kept as train.csv and test.csv."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from dhsl_dist.cli.command import job_settings
from dhsl_dist.errors import require
from dhsl_dist.preparation.readers.download import fetch
from dhsl_dist.storage.atomic import write_text

ENDS = ["user", "item"]
PROTOCOLS = ("pairs", "rows")
ROWS_SUFFIX = "-rows"
NEGATIVES_PER_NODE = 2
SPLIT_SEED = 0
MOST_DRAWS = 1000


@dataclass(frozen=True)
class Split:
    """A folder of train.csv (user, item, behavior) and test.csv (user, item, label)."""

    folder: Path

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def protocol(self) -> str:
        return "rows" if self.name.endswith(ROWS_SUFFIX) else "pairs"

    @cached_property
    def digest(self) -> str:
        files = (self.folder / name for name in ("train.csv", "test.csv"))
        return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()[:16]

    def read(self, half: str) -> pd.DataFrame:
        return pd.read_csv(self.folder / f"{half}.csv", dtype=dict.fromkeys(ENDS, str))

    def leak(self) -> float:
        """The share of test positives whose pair is also in the training half."""
        return float(_among(self.read("test").query("label == 1"), self.read("train")).mean())


def published_log(name: str, source: str | None) -> pd.DataFrame:
    """The file that `data=<name>` trains on, from its preset's source or from this one."""
    data = job_settings(f"data={name}").data
    data.download.source = source or data.download.source
    log = pd.read_csv(fetch(data.input, data.download, print), sep="\t", header=None, dtype=str)
    return pd.DataFrame({role: log[getattr(data.columns, role)] for role in (*ENDS, "behavior")})


def frozen_splits(folder: Path) -> list[Split]:
    found = [
        Split(path.parent)
        for path in sorted(folder.glob("*/train.csv"))
        if path.with_name("test.csv").is_file()
    ]
    require(found, f"{folder} has no subfolder with a train.csv and a test.csv")
    return found


def make_split(log: pd.DataFrame, name: str, protocol: str, parent: Path) -> Split:
    random = np.random.default_rng(SPLIT_SEED)
    unit = log.groupby(ENDS).ngroup().to_numpy() if protocol == "pairs" else np.arange(len(log))
    held_out = (random.permutation(unit.max() + 1) % 2 == 1)[unit]
    train, positives = log[~held_out], log.loc[held_out, ENDS]
    if protocol == "pairs":
        positives = positives.drop_duplicates()
    positives = positives[positives.user.isin(train.user) & positives.item.isin(train.item)]
    negatives = [_negatives(positives, end, train, log, random) for end in ENDS]
    test = pd.concat([positives.assign(label=1), *(part.assign(label=0) for part in negatives)])

    folder = parent / (name + ROWS_SUFFIX * (protocol == "rows"))
    folder.mkdir(parents=True, exist_ok=True)
    for path, table in ((folder / "train.csv", train), (folder / "test.csv", test)):
        text = table.to_csv(index=False, lineterminator="\n")
        if not path.exists() or path.read_text() != text:  # a newer file is prepared again
            write_text(path, text)
    return Split(folder)


def _negatives(
    positives: pd.DataFrame,
    end: str,
    train: pd.DataFrame,
    log: pd.DataFrame,
    random: np.random.Generator,
) -> pd.DataFrame:
    """For each test node of this end, training nodes of the other end that it never meets."""
    (other,) = set(ENDS) - {end}
    candidates = np.asarray(train[other].unique())
    pairs = pd.DataFrame({end: np.repeat(np.asarray(positives[end].unique()), NEGATIVES_PER_NODE)})
    pairs[other], linked = "", np.ones(len(pairs), bool)
    for _ in range(MOST_DRAWS):
        pairs.loc[linked, other] = random.choice(candidates, linked.sum())
        if not (linked := _among(pairs, log)).any():
            break
    return pairs.loc[~linked, ENDS]


def _among(pairs: pd.DataFrame, log: pd.DataFrame) -> np.ndarray:
    return pd.MultiIndex.from_frame(pairs[ENDS]).isin(pd.MultiIndex.from_frame(log[ENDS]))
