"""However a log is saved, it gives the same dataset, or an error that names the cause."""

import bz2
import csv
import gzip
import io
import json
import lzma
import uuid
import zipfile
from datetime import datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from prepare_support import HEADER, configure, prepared, random_events, triples, write_csv

from dhsl_dist.errors import UserError
from dhsl_dist.preparation import read_pairs
from dhsl_dist.preparation.stages import spill

EVENTS = random_events()
TABLE = pa.table(dict(zip(HEADER, zip(*EVENTS, strict=True), strict=True)))


def text(rows=EVENTS, header=HEADER, **dialect) -> bytes:
    buffer = io.StringIO()
    csv.writer(buffer, **{"lineterminator": "\n", **dialect}).writerows([header, *rows])
    return buffer.getvalue().encode()


def zipped(*names: str) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in names:
            archive.writestr(name, text())
    return buffer.getvalue()


def json_lines() -> bytes:
    rows = TABLE.to_pylist()
    for row in rows[::2]:
        row["user"] = int(row["user"])
    return "\n".join(map(json.dumps, rows)).encode()


def workbook(**sheets) -> bytes:
    book, buffer = openpyxl.Workbook(), io.BytesIO()  # its first sheet stays empty
    for title, events in sheets.items():
        sheet = book.create_sheet(title)
        sheet.append(HEADER if events else ["Notes"])
        for user, item, behavior, time in events:
            sheet.append(
                [int(user), item, behavior, datetime(1970, 1, 1) + timedelta(seconds=time)]
            )
    book.save(buffer)
    return buffer.getvalue()


RECBOLE = ("user_id:token", "item_id:token", "behavior:token", "timestamp:float")
NOTED = (*HEADER, "note")
SAVINGS = {
    "bom.csv": (b"\xef\xbb\xbf" + text(), {}),
    "crlf.csv": (text(lineterminator="\r\n"), {}),
    "cr.csv": (text(lineterminator="\r"), {}),
    "semicolons.csv": (text(delimiter=";"), {}),
    "quoted.csv": (text(quoting=csv.QUOTE_ALL), {}),
    "spaced.csv": (text().replace(b",", b", "), {}),
    "empty-rows.csv": (text().replace(b"\n", b"\n\n,,,\n  \n", 9), {}),
    "title.csv": (b"Export of May\n\n" + text(), {}),
    "padded-title.csv": (b"Product,,,\n,,,\n" + text(), {}),
    "cut.csv": (text([(*e, "x") for e in EVENTS], NOTED).rpartition(b",")[0], {}),
    "joined.csv": (text(EVENTS[:99]) + text(EVENTS[99:]), {}),
    "names.csv": (text(header=("Customer ID", "StockCode", "EVENT_TYPE", "Date")), {}),
    "reordered.csv": (text([event[::-1] for event in EVENTS], HEADER[::-1]), {}),
    "shouted.csv": (text().replace(b",view,", b", VIEW ,", 50), {}),
    "newlines.csv": (
        text([(*e, 'a\n"b",\nc,d,e,f,g') for e in EVENTS], NOTED),
        {"block_bytes": 999},
    ),
    "inches.csv": (text([(*e, "5_ nail") for e in EVENTS], NOTED).replace(b"_", b'"'), {}),
    "spark.csv": (text([(*e, "a,_") for e in EVENTS], NOTED).replace(b"_", b'\\"'), {}),
    "bare.csv": (text([(*e, "_a") for e in EVENTS], NOTED).replace(b"_", b'"'), {"quote": ""}),
    "ratings.dat": (text().replace(b",", b"::"), {}),
    "tildes.dat": (text().replace(b",", b"~~"), {"separator": "~~"}),
    "spaces.txt": (text(delimiter=" "), {}),
    "wide.csv": (text().decode().encode("utf-16"), {"encoding": "utf-16"}),
    "shop.inter": (text(header=RECBOLE, delimiter="\t"), {}),
    "log.csv.gz": (gzip.compress(text()), {}),
    "log.csv.bz2": (bz2.compress(text()), {}),
    "log.csv.xz": (lzma.compress(text()), {}),
    "log.csv.zst": (pa.compress(text(), "zstd", asbytes=True), {}),
    "log.zip": (zipped("log.csv"), {}),
    "log.jsonl": (json_lines(), {"block_bytes": 9999}),
    "list.json.gz": (gzip.compress(json.dumps(TABLE.to_pylist()).encode()), {}),
    "[pretty].json": (b"\xef\xbb\xbf" + json.dumps(TABLE.to_pylist(), indent=2).encode(), {}),
    "wrapped.json": (json.dumps({"count": 400, "rows": TABLE.to_pylist()}, indent=2).encode(), {}),
    "part-00000": (json_lines(), {}),
    "aligned.txt": (text(delimiter=" ").replace(b" ", b"   ").replace(b"\n", b" \n "), {}),
    "quoted-backslashes.csv": (
        text([(*e, "_") for e in EVENTS], NOTED, quoting=csv.QUOTE_ALL).replace(b"_", b'\\"', 1),
        {},
    ),
    "quoted-paths.csv": (text([(*e, "C:\\") for e in EVENTS], NOTED, quoting=csv.QUOTE_ALL), {}),
    "log.xlsx": (workbook(May=EVENTS[:99], June=EVENTS[99:]), {}),
    "log.jsonl.gz": (gzip.compress(json_lines()), {}),
}


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    dataset = prepared(write_csv(folder / "log.csv", EVENTS), folder / "out")
    assert dataset.edges.keys() == triples(EVENTS)
    return dataset


@pytest.mark.parametrize("name", SAVINGS)
def test_every_saving_gives_the_same_dataset(name, plain, tmp_path):
    data, options = SAVINGS[name]
    (tmp_path / name).write_bytes(data)
    dataset = prepared(tmp_path / name, tmp_path / "out", **options)
    assert dataset.edges == plain.edges
    assert dataset.manifest.fingerprint == plain.manifest.fingerprint


def test_a_workbook_with_different_sheets_asks_which(plain, tmp_path):
    (log := tmp_path / "log.xlsx").write_bytes(workbook(Notes=[], Orders=EVENTS))
    with pytest.raises(UserError, match=r"'Notes', 'Orders'.*data\.sheet"):
        prepared(log, tmp_path / "out")
    assert prepared(log, tmp_path / "out", sheet="Orders").edges == plain.edges


def test_hive_folder_with_the_behaviour_in_its_paths(plain, tmp_path):
    pq.write_to_dataset(TABLE, tmp_path / "log", partition_cols=["behavior"])
    (tmp_path / "log" / "_SUCCESS").write_text("not a log")
    assert prepared(tmp_path / "log", tmp_path / "out").edges == plain.edges


def test_integer_float_and_text_ids_agree_across_files(plain, tmp_path):
    for number, kind in enumerate((pa.int32(), pa.float64())):
        part = TABLE.slice(number * 100, 100)
        part = part.set_column(0, "user", part["user"].cast(kind))
        pq.write_table(part, tmp_path / f"{number}.parquet", row_group_size=30)
    write_csv(tmp_path / "rest.csv", EVENTS[200:])
    write_csv(tmp_path / "quiet-day.csv", [])
    (tmp_path / "nothing.csv").touch()
    sources = [str(tmp_path / "*.parquet"), str(tmp_path / "*.csv")]
    assert prepared(sources, tmp_path / "out", block_bytes=1000).edges == plain.edges


def test_parquet_categories_and_string_views_with_gaps(tmp_path):
    columns = {
        "user": pa.array(["a", None, "b"]).dictionary_encode(),
        "item": pa.array([uuid.UUID(int=7).bytes] * 3, pa.uuid()),
        "event": pa.array(["buy", "buy", None], pa.string_view()),
    }
    pq.write_table(pa.table(columns), tmp_path / "log.parquet")
    dataset = prepared(tmp_path / "log.parquet", tmp_path / "out", split={"valid": 0, "test": 0})
    assert dataset.edges.keys() == {("a", str(uuid.UUID(int=7)), "buy")}


def test_more_blocks_than_a_task_opens_at_once(plain, tmp_path, monkeypatch):
    monkeypatch.setattr(spill, "MAX_OPEN", 3)
    log = write_csv(tmp_path / "log.csv", EVENTS)
    assert prepared(log, tmp_path / "out", block_bytes=800).edges == plain.edges


def test_ids_come_back_as_they_went_in(tmp_path):
    ids = [
        "007",
        "7",
        "7.0",
        "9223372036854775809",
        str(uuid.UUID(int=7)),
        "用户",
        "a'); --",
        "É" * 99,
    ]
    rows = [(user, item, "view", 0) for user in ids for item in ids]
    dataset = prepared(
        write_csv(tmp_path / "it's [1].csv", rows), tmp_path / "out", ids_as_written=True
    )
    assert dataset.edges.keys() == triples(rows)


def test_a_day_that_pandas_saved_with_float_ids_has_the_same_users(plain, tmp_path):
    write_csv(tmp_path / "log/a.csv", [(f"{user}.0", *rest) for user, *rest in EVENTS[:200]])
    write_csv(tmp_path / "log/b.csv", EVENTS[200:])
    assert prepared(tmp_path / "log", tmp_path / "out").edges == plain.edges


def test_rows_without_an_id_are_counted(tmp_path):
    gaps = [(user, "p1", "view", 0) for user in ("", " ", "NA", "NULL", "\\N")] + [
        ("1", "", "buy", 0)
    ]
    dataset = prepared(write_csv(tmp_path / "log.csv", EVENTS + gaps), tmp_path / "out")
    assert dataset.edges.keys() == triples(EVENTS)
    assert (dataset.manifest.rows_read, dataset.manifest.rows_skipped) == (406, 6)
    assert "1 with no item, 5 with no user" in dataset.report


FAULTS = {
    "empty.csv": (b"", "has no rows"),
    "header.csv": (text([]), "has no rows"),
    "anonymous.csv": (b"user,item\nNA,1\n", "no usable rows.*1 with no user"),
    "short.csv": (text() + b"1,p1\n", r"short.csv, line 402: 2 fields .* has 4"),
    "cut.csv": (b"user,item,event\n1,p1,buy\n2,p", "line 3: the file breaks off"),
    "long.csv": (text([*EVENTS[:2], range(5), *EVENTS]), r"long.csv, line 4: 5 fields"),
    "unclosed.csv": (text() + b'1,p1,buy,"5\n2,p2,buy,6\n', "line 402: a quoted field"),
    "swallowing.csv": (text(EVENTS * 20) + b'1,p1,buy,"5\n2,p2,buy,"6\n', "line 8002: a quoted"),
    "latin.csv": (text() + "1,café,buy,5\n".encode("cp1252"), "line 402.*data.encoding"),
    "wide.csv": (text().decode().encode("utf-16"), "data.encoding"),
    "tildes.dat": (text().replace(b",", b"~~"), "data.separator"),
    "long-id.csv": (text() + b"1," + b"x" * 5000 + b",buy,5\n", "line 402.*4,096 bytes"),
    "long-line.csv": (text() + b"x" * 2**25, "line 402.*limit"),
    "many.csv": (text([(1, 2, f"b{n}", 0) for n in range(32)]), "limit of 31 behaviours"),
    "cut.csv.gz": (gzip.compress(text())[:-20], "cannot read .*cut.csv.gz"),
    "two.zip": (zipped("a.csv", "b.csv"), "holds 2 files"),
    "cut.parquet": (b"PAR1\x15 and no more", "not readable Parquet"),
    "cut.jsonl": (json_lines()[:-5], "line 400: JSON Lines"),
    "sheet.xlsx": (zipped("sheet.xml"), "not a readable workbook"),
    "zeros.csv.gz": (gzip.compress(bytes(2**25), 1)[:-20], "longer than the limit"),  # not "cut"
    "cut.json": (json.dumps(TABLE.to_pylist()).encode()[:-9], "cut.json is not readable JSON"),
    "record.jsonl": (
        json_lines() + b'\n{"user": 1, "item": {"id": 2}}',
        "line 401.*a record or a list",
    ),
    "joining.csv": (
        text([(*e, "_") for e in EVENTS], NOTED).replace(b"_", b'"', 2),
        "line 2: a quote joins",
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_faulty_file_is_refused_with_its_cause(name, tmp_path):
    data, message = FAULTS[name]
    (tmp_path / name).write_bytes(data)
    with pytest.raises(UserError, match=message):
        prepared(tmp_path / name, tmp_path / "out", block_bytes=3000)
    assert not (tmp_path / "out").exists()


def test_float_ids_too_large_to_be_exact_are_refused(tmp_path):
    pq.write_table(pa.table({"user": [1.0, 2.0**60], "item": [1, 2]}), tmp_path / "log.parquet")
    with pytest.raises(UserError, match="exact"):
        prepared(tmp_path / "log.parquet", tmp_path / "out")


cells = st.text('ab7é ,;"\n\r', max_size=6).map(lambda inside: f"<{inside}>")


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.lists(st.tuples(cells, cells, cells), min_size=1, max_size=12), st.integers(1, 60))
def test_any_quoted_text_survives_any_block_size(rows, block_bytes):
    with TemporaryDirectory() as folder:
        path = write_csv(
            Path(folder, "log.csv"), rows, ("user", "item", "note"), lineterminator="\r\n"
        )
        pairs = read_pairs(configure(block_bytes=block_bytes, separator=",", quote='"'), str(path))
    assert pairs.to_pylist() == [{"user": user, "item": item} for user, item, _ in rows]
