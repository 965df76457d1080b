"""Step 4: write each partition's map from dense ids to the user's own, with any attributes."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dhsl_dist.data.manifest import nodes_dir
from dhsl_dist.errors import UserError
from dhsl_dist.preparation.ids import checksum, keys_of, run_starts
from dhsl_dist.preparation.stages.attributes import Attributes, Moments
from dhsl_dist.preparation.stages.edges import Graph
from dhsl_dist.preparation.stages.incidence import write_part
from dhsl_dist.preparation.stages.spill import Partition, gather

ROUNDED = r"^\d[.,]\d+[eE]\+\d+$"  # a long number after a trip through a spreadsheet


@dataclass(frozen=True)
class WrittenNodes:
    checksum: int
    rounded_id: str | None


def write_nodes(
    part: Partition,
    side: str,
    graph: Graph,
    spills: list[Path],
    first_nodes: list[int],
    attributes: tuple[Attributes, Moments] | None,
    salt: int,
    dataset: Path,
) -> WrittenNodes:
    keys = graph.keys(side, part)
    ids = _ids_of(keys, gather([folder / side for folder in spills], part)["id"], salt)
    first = first_nodes[part.number]
    columns = {"node": np.arange(first, first + len(keys), dtype=np.int32), "id": ids}
    total = checksum(keys, columns["node"].view(np.uint32))
    if attributes is not None:
        source, moments = attributes
        values = moments.standardize(source.join(part, keys))
        columns["attributes"] = pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
        for number, column in enumerate(values.T, start=1):
            total += checksum(keys + np.uint64(number), column.view(np.uint32))
    write_part(pa.table(columns), nodes_dir(dataset, f"{side}s"), part)

    row = pc.index(pc.match_substring_regex(ids, ROUNDED), True).as_py()
    return WrittenNodes(total, ids[row].as_py() if row >= 0 else None)


def odd_spellings(side: str, written: list[WrittenNodes]) -> Iterator[str]:
    """A warning for ids that were probably damaged before they reached us."""
    if example := next((part.rounded_id for part in written if part.rounded_id), None):
        yield f"{side} ids like {example} look rounded, which merges different {side}s"


def _ids_of(keys: np.ndarray, seen: pa.Array, salt: int) -> pa.Array:
    """The id of each of some ascending keys, from among all the ids that were seen."""
    ids = pc.unique(seen)
    id_keys = keys_of(ids, salt)
    order = np.argsort(id_keys)
    if not (is_new := run_starts(id_keys[order])).all():
        clash = int(is_new.argmin())
        one, other = ids.take(order[clash - 1 : clash + 1]).to_pylist()
        raise UserError(
            f"the ids {one!r} and {other!r} happen to have the same 64-bit hash: "
            f"set data.hash_salt={salt + 1}"
        )
    return ids.take(order[id_keys[order].searchsorted(keys)])
