"""python -m dhsl_dist.recommend, alone or under torchrun."""

import sys
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa
from tqdm import tqdm

from dhsl_dist.cli.ranks import run_on_ranks
from dhsl_dist.errors import UserError, require, require_range
from dhsl_dist.parallel.world import World
from dhsl_dist.serving.ids import as_text
from dhsl_dist.serving.output import lists_file, open_output
from dhsl_dist.serving.recommender import Recommender
from dhsl_dist.serving.stored import StoredModel
from dhsl_dist.training.config import FinishedRun
from dhsl_dist.training.run_folder import RunFolder

BATCH_ROWS = 2**17
SECONDS_BETWEEN_LOG_LINES = 30


@dataclass
class RecommendConfig:
    run: FinishedRun = field(default_factory=FinishedRun)
    k: int = 10
    output: str | None = None  # a .parquet or .csv file; unset means the terminal
    users: Any = None  # a list of ids; unset means all the model's users
    users_file: str | None = None  # or a text file with one id on each line
    allowed_file: str | None = None  # the items that may be recommended, one id on each line
    keep_seen: bool = False  # keep what a user already has in the target behaviour
    only_new: bool = False  # leave out what a user has in any behaviour

    def __post_init__(self) -> None:
        require_range("k", self.k, 1)
        require(self.users is None or self.users_file is None, "set users or users_file, not both")


def main(config: RecommendConfig, world: World) -> None:
    run, output = RunFolder(config.run.dir), None
    if config.output and world.is_main:
        inputs = [config.users_file, config.allowed_file, *run.input_files()]
        output = lists_file(config.output, inputs)
    stored = StoredModel.read(run.path)
    model = Recommender(stored)
    users = _read_ids(config.users_file) if config.users_file else config.users
    users = model.users if users is None else as_text(users)
    if config.allowed_file:
        model = model.restrict(allowed=_read_ids(config.allowed_file))
    world.connect(config.run.timeout)
    stored.require_on_all_ranks(world)

    def lists(batch: Any) -> pa.Table:
        return model.recommend(
            batch, config.k, keep_seen=config.keep_seen, only_new=config.only_new
        )

    size = max(1, BATCH_ROWS // config.k)
    with ExitStack() as stack:
        if world.is_main:
            write = stack.enter_context(open_output(output, lists([]).schema))
        progress = stack.enter_context(_progress(len(users), output is not None))
        for first in range(0, len(users), size * world.size):
            start = first + size * world.rank
            for part in world.collect_bytes(_serialized(lists(users[start : start + size]))):
                write(pa.ipc.open_stream(part).read_all())
            progress.update(min(size * world.size, len(users) - first))


def _read_ids(file: str) -> list[str]:
    try:
        lines = Path(file).expanduser().read_text(encoding="utf-8-sig").split("\n")
    except UnicodeDecodeError as error:
        raise UserError(f"{file} must be UTF-8 text with one id on each line: {error}") from error
    return [line.strip() for line in lines if line.strip()]


def _progress(users: int, shown: bool) -> tqdm:
    interval = 0.1 if sys.stderr.isatty() else SECONDS_BETWEEN_LOG_LINES
    return tqdm(total=users, unit="user", disable=not shown, mininterval=interval, delay=interval)


def _serialized(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as stream:
        stream.write_table(table)
    return sink.getvalue().to_pybytes()


if __name__ == "__main__":
    run_on_ranks("recommend", RecommendConfig, main)
