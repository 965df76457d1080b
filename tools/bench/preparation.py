"""Time preparation beside an in-memory pandas script that does the same work.

    python -m tools.bench.preparation            # 50,000 and 10M events
    python -m tools.bench.preparation --large    # and 100M, without pandas (needs 12 GB of disk)

Each contestant is a whole process, imports included, and they take turns. Memory is the peak of
the resident sizes summed over the process tree.
"""

import argparse
import json
import shutil
import statistics
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from tools.bench.timing import run_process, spread

SMALL, LARGE = 50_000, 100_000_000
COUNTS = ("rows_read", "users", "items", "behaviors", "pairs")


class Run(NamedTuple):
    seconds: float
    peak_bytes: int
    counts: dict[str, Any]


def prepare_with_dhsl(log: Path, output: Path) -> None:
    from dhsl_dist.data.config import DataConfig
    from dhsl_dist.preparation import prepare

    prepare(DataConfig(input=str(log)), output, seed=0)


def prepare_with_pandas(log: Path, output: Path) -> None:
    """Text ids, id maps, distinct sorted events and edges, a split by time, Parquet out."""
    import numpy as np
    import pandas as pd
    import pyarrow as pa
    from pyarrow import csv

    # pd.read_csv(engine="pyarrow") would parse 007 as 7 before making it text, and is slower.
    names = ["user", "item", "behavior"]
    options = csv.ConvertOptions(
        column_types=dict.fromkeys(names, pa.string()) | {"time": pa.int64()},
        strings_can_be_null=True,
    )
    events = csv.read_csv(log, convert_options=options).to_pandas(types_mapper=pd.ArrowDtype)
    rows_read, events = len(events), events.dropna()
    user, users = pd.factorize(events["user"], sort=True)
    item, items = pd.factorize(events["item"], sort=True)
    behavior, behaviors = pd.factorize(events["behavior"], sort=True)
    time = events["time"].to_numpy()
    del events

    rows = pd.DataFrame({"user": user, "item": item}, dtype="int32")
    rows["behavior"], rows["time"] = behavior.astype("int8"), time * 10**6
    # One key for user and time sorts several times faster than the columns do.
    rows = rows.take(np.argsort(user << 32 | time - time.min())).drop_duplicates()
    week, end = 7 * 86_400 * 10**6, rows["time"].max()
    rows["split"] = (rows["time"] > end - 2 * week).astype("int8") + (rows["time"] > end - week)
    edges = rows.assign(pair=rows["user"].astype("int64") * len(items) + rows["item"])
    edges = edges.drop_duplicates(["pair", "behavior"]).sort_values("pair")

    output.mkdir()
    rows.to_parquet(output / "events.parquet", index=False)
    sizes = {}
    for number, name in enumerate(behaviors):
        chosen = edges.loc[edges["behavior"] == number, ["user", "item", "split"]]
        chosen.to_parquet(output / f"edges-{number}.parquet", index=False)
        sizes[name] = len(chosen)
    for side, ids in (("users", users), ("items", items)):
        pd.DataFrame({"id": ids}).to_parquet(output / f"{side}.parquet")
    counts = rows_read, len(users), len(items), sizes, int(edges["pair"].diff().ne(0).sum())
    (output / "manifest.json").write_text(json.dumps(dict(zip(COUNTS, counts, strict=True))))


CONTESTANTS = {"dhsl-dist": prepare_with_dhsl, "pandas": prepare_with_pandas}


def measure(contestant: str, log: Path) -> Run:
    output = log.parent / "prepared"
    command = [sys.executable, "-m", __spec__.name, "--run", contestant, str(log), str(output)]
    process = run_process(command)
    manifest = json.loads((output / "manifest.json").read_text())
    shutil.rmtree(output)
    return Run(process.seconds, process.peak_bytes, {key: manifest[key] for key in COUNTS})


def compare(events: int, contestants: list[str], repeats: int, scratch: Path | None) -> float:
    """Print the figures for one size of log, and return our median time."""
    from dhsl_dist.preparation.generate import generate_shop

    with TemporaryDirectory(dir=scratch) as folder:
        log = generate_shop(Path(folder), events // 20, events // 100, events, format="csv")
        print(f"{events:,} events, {log.stat().st_size / 1e6:,.0f} MB of CSV")
        turns = [[measure(name, log) for name in contestants] for _ in range(repeats)]
    if any(run.counts != turns[0][0].counts for turn in turns for run in turn):
        sys.exit(f"the contestants disagree: {turns}")
    for name, runs in zip(contestants, zip(*turns, strict=True), strict=True):
        print(
            f"  {name:10} {spread([run.seconds for run in runs])} s, "
            f"peak {max(run.peak_bytes for run in runs) / 2**30:.2f} GiB"
        )
    if len(contestants) == 2:
        ratios = [theirs.seconds / ours.seconds for ours, theirs in turns]
        print(f"  pandas takes {spread(ratios)} times as long")
    return statistics.median(turn[0].seconds for turn in turns)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--events", type=int, default=10_000_000, help="size of the main log")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--large", action="store_true", help="also run 100M events, once")
    parser.add_argument("--scratch", type=Path, help="a folder on disk for the logs")
    parser.add_argument("--run", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.run:
        contestant, log, output = arguments.run
        CONTESTANTS[contestant](Path(log), Path(output))
        return

    compare(SMALL, [*CONTESTANTS], arguments.repeats, arguments.scratch)
    main_seconds = compare(arguments.events, [*CONTESTANTS], arguments.repeats, arguments.scratch)
    if arguments.large:
        ratio = compare(LARGE, ["dhsl-dist"], 1, arguments.scratch) / main_seconds
        print(f"  {ratio:.1f} times as long as {arguments.events:,} events")


if __name__ == "__main__":
    main()
