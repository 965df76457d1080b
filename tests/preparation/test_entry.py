"""The stored dataset: its layout, its independence of how it was made, and its safety."""

import shutil
import subprocess
import sys
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from prepare_support import configure, contents, nodes, prepared, random_events, write_csv

from dhsl_dist.data.manifest import Manifest, edges_dir
from dhsl_dist.errors import UserError
from dhsl_dist.preparation import ids, prepare
from dhsl_dist.preparation.generate import generate_shop

EVENTS = random_events(3000)
SCRIPT = """
import sys
from pathlib import Path
from dhsl_dist.data.config import DataConfig
from dhsl_dist.preparation import prepare

def report(line):
    print(line, flush=True)
    if sys.argv[3:] == ["pause"]:
        input()

prepare(DataConfig(input=sys.argv[1]), Path(sys.argv[2]), 0, report)
print("imported", [name for name in ("dask", "torch") if name in sys.modules])
"""


def start(*arguments) -> subprocess.Popen:
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([sys.executable, "-c", SCRIPT, *arguments], text=True, **pipes)


@pytest.fixture
def log(tmp_path):
    return write_csv(tmp_path / "log.csv", EVENTS)


def test_layout_and_balance_with_an_item_that_everyone_touched(tmp_path):
    log = generate_shop(tmp_path, users=5000, items=500, events=60_000, behaviors=12, hot_item=True)
    manifest = prepare(configure(input=str(log), partition_rows=8000), tmp_path / "out", 0)
    assert Manifest.read(tmp_path / "out") == manifest
    assert manifest.users == 5000
    assert list(manifest.behaviors) == sorted(set(pq.read_table(log)["behavior"].to_pylist()))
    for side, count in (("users", manifest.users), ("items", manifest.items)):
        assert nodes(tmp_path / "out", side)["node"] == list(range(count))
    for number, count in enumerate(manifest.behaviors.values()):
        edges = pq.read_table(edges_dir(tmp_path / "out", number))
        assert edges.schema == pa.schema({"user": "int32", "item": "int32", "split": "int8"})
        pairs = edges["user"].to_numpy() * manifest.items + edges["item"].to_numpy()
        assert len(pairs) == count
        assert (np.diff(pairs) > 0).all()
    sizes = manifest.summary["partition_edges"]
    assert len(sizes) == 8
    assert max(sizes) < 1.15 * np.mean(sizes)


@pytest.mark.parametrize("kind", ["random", "time", "last", "rows"])
def test_workers_blocks_and_row_order_change_no_byte(kind, log, tmp_path):
    same = {"split": {"kind": kind}, "target": "buy", "min_item_interactions": 4}
    one = prepared(log, tmp_path / "one", workers=1, partition_rows=1000, **same)
    shuffled = write_csv(tmp_path / "shuffled.csv", sorted(EVENTS, key=hash))
    many = prepared(
        shuffled, tmp_path / "many", workers=3, block_bytes=9000, partition_rows=1000, **same
    )
    assert contents(one.path) == contents(many.path)
    assert (
        prepared(log, tmp_path / "whole", **same).manifest.fingerprint == one.manifest.fingerprint
    )


def test_the_result_is_reused_until_the_input_or_a_setting_changes(log, tmp_path):
    out = tmp_path / "out"
    assert "Reusing" not in prepared(log, out).report
    assert "Reusing" in prepared(log, out, workers=1, dir="elsewhere").report
    assert "Reusing" not in prepared(log, out, target="buy").report
    assert "Reusing" not in prepared(log, out, target="buy", seed=1).report
    write_csv(log, EVENTS[:100])
    assert prepared(log, out, target="buy", seed=1).manifest.rows_read == 100


def test_two_processes_at_once_do_the_work_once_and_quietly(log, tmp_path):
    processes = [start(log, tmp_path / "out") for _ in range(2)]
    (worked, noise), (reused, more_noise) = sorted(process.communicate() for process in processes)
    assert worked.startswith("Reading") and worked.endswith("imported ['dask']\n")
    assert reused.startswith("Reusing") and reused.endswith("imported []\n")
    assert noise + more_noise == ""


def test_a_failed_or_killed_run_leaves_the_earlier_dataset(log, tmp_path):
    earlier = prepared(log, tmp_path / "out")
    files = contents(earlier.path)
    with pytest.raises(UserError):
        prepared(log, earlier.path, target="nothing")
    other = write_csv(tmp_path / "other.csv", EVENTS[:100])
    with start(other, earlier.path, "pause") as process:
        assert process.stdout.readline().startswith("Reading")
        process.kill()
    assert (Manifest.read(earlier.path), contents(earlier.path)) == (earlier.manifest, files)
    assert prepared(other, earlier.path).manifest.rows_read == 100
    assert [path.name for path in tmp_path.glob(".out*")] in ([], [".out.lock"])


def test_an_interruption_between_the_two_renames_is_undone(log, tmp_path, monkeypatch):
    earlier, rename = prepared(log, tmp_path / "out"), Path.rename

    def interrupted(source, target):
        if source.name == "dataset":
            raise KeyboardInterrupt
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", interrupted)
    with pytest.raises(KeyboardInterrupt):
        prepared(log, earlier.path, seed=1)
    assert Manifest.read(earlier.path) == earlier.manifest


@pytest.mark.parametrize("name", ["notes.txt", "manifest.json", "users/mine.csv"])
def test_a_folder_that_is_not_ours_is_never_replaced(name, log, tmp_path):
    precious = tmp_path / "out" / name
    precious.parent.mkdir(parents=True)
    precious.write_text("{}")
    with pytest.raises(UserError, match="did not write"):
        prepared(log, tmp_path / "out")
    assert precious.read_text() == "{}"


def test_a_dataset_is_kept_from_the_demo(log, tmp_path):
    with pytest.raises(UserError, match="the demo will not replace"):
        prepared(None, prepared(log, tmp_path / "out").path)


@pytest.mark.parametrize("name", ["notes.txt", "items/notes.txt", "edges/behavior-00/.notes.txt"])
def test_a_dataset_is_kept_when_the_user_added_to_it(name, log, tmp_path):
    out = prepared(log, tmp_path / "out").path
    (out / name).touch()
    with pytest.raises(UserError, match=r"notes\.txt"):
        prepared(log, out, seed=1)
    assert (out / name).exists()


def test_runs_models_and_datasets_inside_the_input_folder_are_not_read_as_logs(log, tmp_path):
    first = prepared(tmp_path, tmp_path / "out")
    shutil.copytree(Path(__file__).parents[1] / "system/releases/0.1.0/default", tmp_path / "run")
    assert prepared(tmp_path, tmp_path / "out").manifest == first.manifest
    with pytest.raises(UserError, match=r"own output.*data\.dir"):
        prepared(tmp_path / "out", tmp_path / "other")


@pytest.mark.parametrize("error", [MemoryError, pa.ArrowMemoryError, duckdb.OutOfMemoryException])
def test_running_out_of_memory_names_the_settings_that_help(error, log, tmp_path, monkeypatch):
    def fail(*_):
        raise error

    monkeypatch.setattr("dhsl_dist.preparation.stages.edges.gather", fail)
    with pytest.raises(UserError, match=r"out of memory.*data\.partition_rows"):
        prepared(log, tmp_path / "out")


def test_ids_with_the_same_hash_are_never_merged(tmp_path):
    # A key stirs in eight bytes at a time, so a second word can undo a change in the first.
    heads = np.array([b"%08d" % n for n in range(5000)]).view("<u8")
    states = ids.mix(ids.mix(np.array([16], np.uint64) + ids.mix_number(0)) ^ heads)
    tails = (states ^ states[0] ^ np.array([b"aaaaaaaa"]).view("<u8")).view("S8")
    twins = [b"%08d%s" % (n, t) for n, t in enumerate(tails) if len(t) == 8 and t.isascii()]
    twins = [twin.decode() for twin in twins if twin.decode().isprintable()][:2]
    log = tmp_path / "log.parquet"
    pq.write_table(pa.table({"user": twins, "item": ["a", "b"]}), log)
    with pytest.raises(UserError, match=r"data\.hash_salt=1"):
        prepared(log, tmp_path / "out")
    assert prepared(log, tmp_path / "out", hash_salt=1).manifest.users == 2


@pytest.mark.parametrize(
    ("options", "key"),
    [
        ({"split": {"test": 1.5}}, "data.split.test"),
        ({"split": {"test": 0.6, "valid": 0.4}}, "data.split.valid"),
        ({"split": {"kind": "temporal"}}, "data.split.kind"),
        ({"split": {"kind": "random", "test_from": "2024-01-01"}}, "data.split.kind=time"),
        ({"horizon": "7"}, "data.horizon"),
        ({"horizon": "7d", "columns": {"order": "step"}}, "data.columns.order"),
        ({"columns": {"user": -1}}, "data.columns.user"),
        ({"encoding": "klingon"}, "data.encoding"),
        ({"scheduler": "8786"}, "data.scheduler"),
        ({"dir": "s3://bucket/x"}, "data.dir"),
        ({"workers": 0}, "data.workers"),
        ({"input": []}, "data.input"),
        ({"rename": "pv"}, "data.rename"),
        ({"item_attributes": {"id": 0, "first_id": 0}}, "data.item_attributes.id"),
    ],
)
def test_an_impossible_setting_is_named(options, key):
    with pytest.raises(UserError, match=key):
        configure(**options)
