"""Where `recommend` and `evaluate` write, and what they leave alone."""

import json
import os
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow.csv import read_csv
from support import command

from dhsl_dist import UserError
from dhsl_dist.evaluate import EvaluateConfig
from dhsl_dist.evaluate import main as evaluate
from dhsl_dist.parallel.world import World
from dhsl_dist.recommend import RecommendConfig
from dhsl_dist.recommend import main as recommend
from dhsl_dist.serving.output import COLUMNS, lists_file, open_output
from dhsl_dist.training.config import FinishedRun


def test_no_command_overwrites_an_input_or_a_runs_file(finished_run, shop, tmp_path):
    log, run = shop.parent / "events.csv", FinishedRun(str(finished_run))
    other = shutil.copy(log, tmp_path / "another-log.csv")
    (users := tmp_path / "users.csv").write_text("17\n")
    (link := tmp_path / "link.csv").symlink_to(log)
    parts = [next(folder.rglob("*.parquet")) for folder in (finished_run / "model", shop)]
    for file in (log, link, other, users, *parts, finished_run / "metrics.json"):
        before, output = file.read_bytes(), str(file)
        with pytest.raises(UserError, match="output"):
            recommend(RecommendConfig(run, output=output, users_file=str(users)), World())
        with pytest.raises(UserError, match="output"):
            evaluate(EvaluateConfig(run, test=str(other), output=output), World())
        assert file.read_bytes() == before


@pytest.mark.parametrize("name", ["evaluate", "recommend"])
def test_a_folder_is_no_output(finished_run, tmp_path, name):
    done = command(name, f"run.dir={finished_run}", "output=.", cwd=tmp_path)
    assert done.stderr == "error: output=. is a folder: name a file\n"


def lists(user, rows):
    return pa.table(
        [[user] * rows, ["i"] * rows, [1] * rows, [0.5] * rows, ["model"] * rows], COLUMNS
    )


@pytest.mark.parametrize("name", ["new/top.parquet", "top.csv"])
def test_two_writers_of_one_output_each_publish_a_whole_file(tmp_path, name):
    read = pq.read_table if name.endswith("parquet") else read_csv
    path, long, short = lists_file(str(tmp_path / name), []), lists("a", 5000), lists("b", 7)
    with open_output(path, long.schema) as first:
        first(long)
        with open_output(path, short.schema) as second:
            second(short)
        assert read(path) == short
        first(long)
    assert read(path) == pa.concat_tables([long, long])
    assert list(path.parent.iterdir()) == [path]
    assert lists_file(str(path), []) == path  # earlier lists may be replaced


def test_ids_that_the_terminal_cannot_encode_are_printed_as_json(finished_run):
    settings, env = (f"run.dir={finished_run}", "k=1"), os.environ | {"PYTHONIOENCODING": "ascii"}
    done = command("recommend", *settings, "users=[José,anna]", fresh=True, env=env)
    first, second = (line.split("\t")[0] for line in done.stdout.splitlines()[1:])
    assert (json.loads(first), second) == ("José", "anna")
