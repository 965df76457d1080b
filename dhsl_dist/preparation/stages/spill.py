"""Tasks exchange rows through files, so memory holds one block or partition at a time.

Partition p of n (a power of two) is the p-th of n equal ranges of keys. A writer need not know n:
it orders its rows by the top bits of their key, and a reader takes its slice of each file.
"""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dhsl_dist.storage.atomic import replacing

PARTITION_BITS = 12
MAX_PARTITIONS = 2**PARTITION_BITS
MAX_OPEN = 256  # files that one task maps at a time; a process may map only so many


class Partition(NamedTuple):
    number: int
    total: int

    def slice_of(self, keys: np.ndarray) -> slice:
        """Where this partition's keys lie among keys that are ordered by their top bits."""
        width = 2**64 // self.total
        first, last = self.number * width, (self.number + 1) * width - 1
        return slice(
            int(keys.searchsorted(np.uint64(first))),
            int(keys.searchsorted(np.uint64(last), side="right")),
        )

    @property
    def file_name(self) -> str:
        return f"part-{self.number:05d}.parquet"


def atomically(path: Path, durable: bool = False) -> AbstractContextManager[Path]:
    """Lend a name to write to. Dask repeats the task of a lost worker, so no half may be seen."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return replacing(path, durable)


def save(path: Path, **columns: np.ndarray | pa.Array) -> Path:
    return _write(path, pa.record_batch(columns))


def spill(path: Path, rows: pa.RecordBatch) -> Path:
    """Save rows for the partitions that their `key` belongs to."""
    tops = (rows["key"].to_numpy() >> np.uint64(64 - PARTITION_BITS)).astype(np.uint16)
    return _write(path, rows.take(np.argsort(tops, kind="stable")))


def load(path: Path) -> pa.RecordBatch:
    """Mapped, not read: only the pages that are used come into memory."""
    with pa.memory_map(str(path)) as file:
        return pa.ipc.open_file(file).get_batch(0)


def gather(paths: list[Path], partition: Partition) -> pa.RecordBatch:
    """One partition's rows of some spills. There is at least one spill."""
    if len(paths) > MAX_OPEN:
        groups = [paths[first : first + MAX_OPEN] for first in range(0, len(paths), MAX_OPEN)]
        return pa.concat_batches([gather(group, partition) for group in groups])
    batches = (load(path) for path in paths)
    return pa.concat_batches([b[partition.slice_of(b["key"].to_numpy())] for b in batches])


def _write(path: Path, batch: pa.RecordBatch) -> Path:
    with atomically(path) as draft, pa.ipc.new_file(str(draft), batch.schema) as writer:
        writer.write_batch(batch)
    return path
