"""Writing small logs, and reading a dataset back in the user's own ids."""

import csv
import os
import random
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow.parquet as pq
import pytest
from omegaconf import OmegaConf

from dhsl_dist.data.config import DataConfig
from dhsl_dist.data.manifest import Manifest, edges_dir, events_dir, nodes_dir
from dhsl_dist.preparation import prepare

HEADER = ("user", "item", "behavior", "time")


class Dataset(NamedTuple):
    path: Path
    manifest: Manifest
    edges: dict[tuple[str, str, str], int]  # (user, item, behaviour) to its split
    report: str


def configure(**settings: Any) -> DataConfig:
    return OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(DataConfig), settings))


def prepared(source: Any, directory: Path, seed: int = 0, **settings: Any) -> Dataset:
    lines: list[str] = []
    source = str(source) if isinstance(source, Path) else source
    manifest = prepare(configure(input=source, **settings), directory, seed, lines.append)
    users, items = (nodes(directory, side)["id"] for side in ("users", "items"))
    edges = {}
    for number, behavior in enumerate(manifest.behaviors):
        for edge in pq.read_table(edges_dir(directory, number)).to_pylist():
            edges[users[edge["user"]], items[edge["item"]], behavior] = edge["split"]
    return Dataset(directory, manifest, edges, "\n".join(lines))


def stored_events(dataset: Dataset) -> dict[tuple[str, str, str, int], int]:
    """(user, item, behaviour, time) to its split."""
    users, items = (nodes(dataset.path, side)["id"] for side in ("users", "items"))
    names = list(dataset.manifest.behaviors)
    return {
        (users[e["user"]], items[e["item"]], names[e["behavior"]], e["time"]): e["split"]
        for e in pq.read_table(events_dir(dataset.path)).to_pylist()
    }


def nodes(directory: Path, side: str) -> dict[str, list]:
    return pq.read_table(nodes_dir(directory, side)).to_pydict()


def random_events(count: int = 400, seed: int = 0) -> list[tuple[str, str, str, int]]:
    draw = random.Random(seed)
    return [
        (
            str(draw.randrange(count // 15)),
            f"p{int(count / 10 * draw.random() ** 2)}",
            draw.choice(["view", "view", "cart", "buy"]),
            1_700_000_000 + 60 * draw.randrange(count * 10),
        )
        for _ in range(count)
    ]


def triples(events: list[tuple]) -> set[tuple]:
    return {event[:3] for event in events}


def write_csv(path: Path, rows: Any, header: Any = HEADER, **dialect: Any) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, **{"lineterminator": "\n", **dialect})
        writer.writerows([header, *rows] if header else rows)
    return path


def contents(directory: Path) -> dict[Path, bytes]:
    files = sorted(directory.rglob("*.parquet"))
    return {file.relative_to(directory): file.read_bytes() for file in files}


def real_data() -> Path:
    if not os.environ.get("DHSL_TEST_DATA"):
        pytest.skip("DHSL_TEST_DATA does not name the folder of public data sets")
    return Path(os.environ["DHSL_TEST_DATA"])
