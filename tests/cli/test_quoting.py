"""Paths, ids and separators reach a command as they were typed."""

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import given
from hypothesis import strategies as st

from dhsl_dist.cli.command import run_command
from dhsl_dist.cli.quoting import decode_keys, quote_text
from dhsl_dist.evaluate import EvaluateConfig
from dhsl_dist.prepare import PrepareConfig
from dhsl_dist.recommend import RecommendConfig
from dhsl_dist.training.config import JobConfig
from dhsl_dist.training.settings import dotted

SCHEMAS = {
    "prepare": PrepareConfig,
    "train": JobConfig,
    "evaluate": EvaluateConfig,
    "recommend": RecommendConfig,
}
AWKWARD = [
    "logs/dt=2024/a.csv",
    "~/a.csv",
    "données.csv",
    "events (1).csv",
    "https://host/a.csv?X-Signature=a%2Fb&expires=1,2",
    "2024_01_05",
    "1.50",
    "007",
    "true",
    "o'neil, [old].csv",
    "[ab].csv",
    "back\\slash\\",
]


@pytest.fixture
def trials(monkeypatch):
    def parse(command, *arguments):
        configs = []
        monkeypatch.setattr("sys.argv", [command, *arguments])
        run_command(command, SCHEMAS[command], configs.append)
        return [dotted(config) for config in configs]

    return parse


def parsed(command, argument):
    [override] = OverridesParser.create().parse_overrides([quote_text(argument, SCHEMAS[command])])
    return decode_keys(override.value())


@pytest.mark.parametrize("text", AWKWARD)
def test_text_stays_text(text):
    keys = "run.dir", "test", "output", "data.input", "data.target", "data.columns.user"
    assert {parsed("evaluate", f"{key}={text}") for key in keys} == {text}


def test_awkward_text_passes_through_the_whole_of_hydra(trials):
    typed = "run.dir=2024_01_05/${data.hash_salt}", "data.rename={payé:1_0}", "test=~/dt=1/é (1)"
    [found] = trials("evaluate", *typed)
    assert (found["run.dir"], found["test"]) == ("2024_01_05/0", "~/dt=1/é (1)")
    assert found["data.rename"] == {"payé": "1_0"}


@pytest.mark.parametrize(
    ("command", "argument", "expected"),
    [
        ("recommend", "users=[1_000, 17,007,1e3,é,null]", ["1_000", 17, "007", "1e3", "é", "null"]),
        ("recommend", 'users=[17,"007","a,b"]', [17, "007", "a,b"]),
        ("recommend", "output=null", None),
        ("prepare", "data.separator=;", ";"),
        ("prepare", "data.separator=,", ","),
        ("prepare", "data.separator= ", " "),
        ("prepare", "data.separator=';'", ";"),
        ("prepare", "data.quote=", ""),
        ("prepare", 'data.quote=""', ""),
        ("prepare", "data.quote='", "'"),
        ("prepare", "data.time_format=%d/%m/%Y %H:%M", "%d/%m/%Y %H:%M"),
        ("prepare", "data.rename={pv:view,4:buy}", {"pv": "view", 4: "buy"}),
        ("prepare", "data.rename={1_0:vu, payé:1.0}", {"1_0": "vu", "payé": "1.0"}),
        ("prepare", "data.columns.user=0", 0),
        ("prepare", "data.input=[dt=1/a.csv,b[12].csv]", ["dt=1/a.csv", "b[12].csv"]),
        ("train", "run.dir=rg/seed=1", "rg/seed=1"),
        ("train", r"run.dir=rg/seed\=1", "rg/seed=1"),
        ("train", "evaluation.ks=[5, 20]", [5, 20]),
        ("train", "train.steps=1_000", 1000),
    ],
)
def test_a_value_reaches_the_command(command, argument, expected):
    assert parsed(command, argument) == expected


def test_a_sweep_splits_at_commas_and_keeps_each_text(trials):
    swept = "data.input=dt=1/é.csv,[a (1).csv,2_0],'x,y'"
    found = trials("prepare", "--multirun", swept, "data.separator=,", "seed=range(1,2)")
    assert [trial["data.input"] for trial in found] == ["dt=1/é.csv", ["a (1).csv", "2_0"], "x,y"]
    assert {(trial["data.separator"], trial["seed"]) for trial in found} == {(",", 1)}


def test_ids_without_brackets_are_not_taken_for_one_id(trials, capsys):
    with pytest.raises(SystemExit):
        trials("recommend", "run.dir=run", "users=17,42")
    assert "write a list as 'users=[17,42]'" in capsys.readouterr().err


@given(st.text("a1_.=~;, ()[]{}:'\"é#%/", min_size=1))
def test_any_text_survives(text):
    assert parsed("train", f"run.dir=x{text}") == f"x{text}"
