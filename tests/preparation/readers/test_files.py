"""A folder or glob gives the files that hold its rows, each once."""

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from prepare_support import HEADER, configure, prepared, random_events, triples, write_csv

from dhsl_dist.errors import UserError
from dhsl_dist.preparation.readers.files import find_inputs

EVENTS = random_events()


def found(root, *patterns):
    config = configure(input=[str(root / pattern) for pattern in patterns])
    return [file.name.removeprefix(f"{root}/") for file in find_inputs(config, print).events]


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


@pytest.mark.parametrize("pattern", ["", "*", "**", "**/*.csv", "*/*.csv"])
def test_unfinished_and_hidden_files_are_left(pattern, tmp_path):
    junk = "_SUCCESS", "_temporary/b.csv", "_temporary/0/task/c.csv", ".staging/d.csv"
    touch(tmp_path / "_work", "day=1/a.csv", "_day=2/e.csv", *junk)
    assert found(tmp_path / "_work", pattern) == ["_day=2/e.csv", "day=1/a.csv"]


@pytest.mark.parametrize("pattern", ["logs", "logs/*/*.csv"])
def test_linked_folders_are_followed_once(pattern, tmp_path):
    touch(tmp_path, "logs/may/a.csv", "archive/b.csv")
    (tmp_path / "logs/june").symlink_to(tmp_path / "archive")
    (tmp_path / "logs/latest").symlink_to("may")
    (tmp_path / "logs/may/loop").symlink_to("..")
    assert sorted(name[-5:] for name in found(tmp_path, pattern)) == ["a.csv", "b.csv"]


@pytest.mark.parametrize("pattern", ["", "table", "table/data", "table/**/*.parquet"])
@pytest.mark.parametrize(
    ("kind", "mark"),
    [("Iceberg", "metadata/v1.metadata.json"), ("Hudi", "data/.hoodie/hoodie.properties")],
)
def test_tables_that_keep_deleted_rows_are_refused(kind, mark, pattern, tmp_path):
    touch(tmp_path / "table", mark, "data/day=1/a.parquet")
    with pytest.raises(UserError, match=kind):
        found(tmp_path, pattern)


def test_a_partitioned_delta_table_is_read_as_of_its_last_commit(tmp_path):
    table = pa.table([*zip(*EVENTS, strict=True)], names=HEADER)
    write_deltalake(tmp_path / "lake/log", table, partition_by=["behavior"])
    assert prepared(tmp_path / "lake", tmp_path / "out").edges.keys() == triples(EVENTS)
    DeltaTable(tmp_path / "lake/log").delete("item = 'p0'")
    kept = triples([event for event in EVENTS if event[1] != "p0"])
    assert prepared(tmp_path / "lake", tmp_path / "out").edges.keys() == kept


def test_many_small_files_in_a_folder_for_each_behaviour(tmp_path):
    for number, (user, item, behavior, _) in enumerate(EVENTS[:150]):
        write_csv(tmp_path / f"log/{behavior}/{number}.csv", [(user, item)], HEADER[:2])
    dataset = prepared(tmp_path / "log", tmp_path / "out", columns={"behavior": "folder"})
    assert dataset.edges.keys() == triples(EVENTS[:150])
