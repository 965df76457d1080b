"""Public logs give the counts that are known for them."""

from pathlib import Path

import pytest
from omegaconf import OmegaConf
from prepare_support import configure, real_data

from dhsl_dist.preparation import prepare, read_pairs

AMAZON = (60_658, 0, 3781, 5749, {"0": 30_168, "1": 24_307})
ALIBABA = (27_036, 0, 1869, 13_349, {"0": 15_380, "1": 9475, "2": 2157})
TAOBAO = (84_476, 0, 815, 55_368, {"pv": 59_902, "cart": 4361, "fav": 2337, "buy": 1672})
LOGS = {
    "logs/taobao.csv": TAOBAO,
    "logs/rees46.csv": (5019, 0, 1755, 2312, {"view": 3621, "cart": 36, "purchase": 53}),
    "logs/tianchi.csv": (1999, 0, 34, 1689, {"1": 1614, "2": 18, "3": 67, "4": 34}),
    "logs/diginetica.csv": (12_391, 7681, 1270, 3154, {"interaction": 3924}),
    "logs/online-retail": (42_481, 15_631 + 690, 885, 2411, {"interaction": 23_290}),  # returns
}


def counts(m):
    return m.rows_read, m.rows_skipped, m.users, m.items, m.behaviors


@pytest.mark.parametrize("kind", ["auto", "random", "time"])
@pytest.mark.parametrize("name", LOGS)
def test_raw_logs(name, kind, tmp_path):
    columns = {"user": 0, "item": 1, "behavior": 3, "time": 4} if "taobao" in name else {}
    config = configure(input=str(real_data() / name), columns=columns, split={"kind": kind})
    manifest = prepare(config, tmp_path, 0)
    rows, skipped, *graph = LOGS[name]
    skipped += (name, kind) == (
        "logs/taobao.csv",
        "time",
    )  # its last row breaks off before its time
    assert counts(manifest) == (rows, skipped, *graph)
    assert all(manifest.splits.values())


def test_the_amazon_file_needs_no_settings(tmp_path):
    config = configure(input=str(real_data() / "paper/Amazon/amazon_edges.txt"))
    assert counts(prepare(config, tmp_path, 0)) == AMAZON


@pytest.mark.parametrize(
    ("name", "expected", "width"), [("amazon", AMAZON, 32), ("alibaba", ALIBABA, 0)]
)
def test_the_papers_data_by_name(name, expected, width, tmp_path):
    preset = OmegaConf.to_container(
        OmegaConf.load(Path(__file__).parents[2] / f"conf/data/{name}.yaml")
    )
    del preset["defaults"]
    preset["download"]["source"] = str(real_data() / "paper")
    manifest = prepare(configure(**preset), tmp_path, 0)
    assert counts(manifest) == expected
    assert (manifest.user_attributes, manifest.item_attributes) == (width, width)


def test_a_frozen_split_needs_no_settings(tmp_path):
    config = configure(input=str(real_data() / "ranking/retailrocket/train.parquet"), target="buy")
    assert prepare(config, tmp_path, 0).rows_read == 97_381
    pairs = read_pairs(config, str(real_data() / "link/alibaba/test.csv"))
    assert (len(pairs), pairs.column_names) == (4241, ["user", "item", "label"])
