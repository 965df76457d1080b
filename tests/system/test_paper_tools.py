"""tools/paper on a generated shop: splits, baselines, the cache and the ablation presets."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from dhsl_dist.data.pairs import Pairs
from dhsl_dist.errors import UserError
from dhsl_dist.preparation.generate import generate_shop
from tools.paper.__main__ import main
from tools.paper.baselines import BASELINES
from tools.paper.baselines.hyper_gcn import mediated_edges
from tools.paper.baselines.katz import katz
from tools.paper.dhsl import resolved
from tools.paper.fold import load_fold, prepared
from tools.paper.graph import Graph
from tools.paper.harness import run_baseline, trials
from tools.paper.judge import judge
from tools.paper.plan import ABLATION, PRESETS, Plan, runs_of
from tools.paper.report import END, START
from tools.paper.runs import Cache
from tools.paper.splits import PROTOCOLS, make_split

pytestmark = pytest.mark.filterwarnings("ignore:Sparse CSR tensor support is in beta")
TINY = ("train.steps=3", "model.encoder.width=8", "model.contrast.anchors=16")


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    path = generate_shop(tmp_path_factory.mktemp("log"), 250, 200, 7000, format="csv")
    return pd.read_csv(path, dtype=str).drop(columns="time")


@pytest.fixture(scope="module")
def splits(log, tmp_path_factory):
    folder = tmp_path_factory.mktemp("splits")
    return {protocol: make_split(log, "shop", protocol, folder) for protocol in PROTOCOLS}


@pytest.fixture(scope="module")
def fold(splits, tmp_path_factory):
    split = splits["pairs"]
    return load_fold(split, prepared(split, 0, tmp_path_factory.mktemp("prepared")), 0)


@pytest.fixture(autouse=True)
def threads_as_before():
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


def pairs_of(table):
    return set(zip(table.user, table.item, strict=True))


def dense(graph):
    adjacency = torch.zeros(graph.nodes, graph.nodes)
    adjacency[*graph.edges] = 1
    return adjacency


def test_the_pair_split_halves_the_pairs_and_leaks_none(log, splits):
    train, test = (splits["pairs"].read(half) for half in ("train", "test"))
    assert abs(2 * len(pairs_of(train)) - len(pairs_of(log))) <= 1
    assert not pairs_of(train) & pairs_of(test)
    assert splits["pairs"].leak() == 0


def test_the_row_split_halves_the_rows_and_measures_its_leak(log, splits):
    train, positives = splits["rows"].read("train"), splits["rows"].read("test").query("label == 1")
    leaked = positives.merge(train[["user", "item"]].drop_duplicates())
    assert len(train) == len(log) // 2
    assert splits["rows"].leak() == pytest.approx(len(leaked) / len(positives))
    assert len(leaked) > 0


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_test_pairs_are_labelled_truly_and_have_trained_ends(log, splits, protocol):
    train, test = (splits[protocol].read(half) for half in ("train", "test"))
    positives, negatives = test[test.label == 1], test[test.label == 0]
    assert pairs_of(positives) <= pairs_of(log)
    assert not pairs_of(negatives) & pairs_of(log)
    assert len(negatives) == 2 * (positives.user.nunique() + positives.item.nunique())
    assert test.user.isin(train.user).all() and test.item.isin(train.item).all()


def test_baselines_train_on_no_pair_that_judges_them(fold):
    assert not dense(fold.training)[fold.valid.users, fold.valid.items].any()
    assert not dense(fold.known)[fold.test.users, fold.test.items].any()
    known = dense(fold.known)[fold.valid.users, fold.valid.items]
    assert np.array_equal(known.bool().numpy(), fold.valid.labels)


@pytest.mark.parametrize("name", BASELINES)
def test_each_baseline_beats_chance(fold, name):
    settings = trials(name)[-1]
    if "steps" in settings:
        settings = settings | {"width": 16, "steps": 40}
    valid, scored = run_baseline(name, settings, fold, seed=0)
    for protocol in PROTOCOLS:
        assert judge(protocol, scored, fold.test.labels, valid, seed=0)["test"]["auroc"] > 0.58


def test_sparse_products_match_dense_ones_in_both_directions(fold):
    graph = fold.training
    x = torch.randn(graph.nodes, 3, generator=torch.Generator().manual_seed(0), requires_grad=True)
    mean = dense(graph) / graph.degrees.clamp(min=1)[:, None]
    ours, expected = graph.mean() @ x, mean @ x
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(graph.mean().csr().to_dense(), mean)
    torch.testing.assert_close(*(torch.autograd.grad(y.sin().sum(), x) for y in (ours, expected)))


def test_katz_adds_up_the_walks(fold):
    graph, (users, items, _) = fold.training, fold.test
    hop = 0.5 * graph.symmetric().csr().to_dense()
    walks = sum(torch.linalg.matrix_power(hop, length) for length in range(1, 25))
    torch.testing.assert_close(0.5 * katz(graph, users, items, 0.5), walks[users, items])


def test_hypergcn_joins_the_extremes_through_mediators():
    items = torch.arange(4, dtype=torch.int32)
    one_user = Graph(1, 4, 1, Pairs(torch.zeros_like(items), items, torch.ones_like(items)))
    edges, weights = mediated_edges(one_user, torch.tensor([0.0, 5, 9, 1, 4]))
    joined = [(a, b) for a, b in edges.T.tolist() if a < b]
    assert sorted(joined) == [(1, 2), (1, 3), (2, 3), (2, 4), (3, 4)]
    assert weights.tolist() == pytest.approx([1 / 5] * 10)


def test_the_command_resumes_and_tunes_on_validation_alone(splits, tmp_path):
    cache, page, split = Cache(tmp_path / "cache"), tmp_path / "page.md", splits["pairs"]
    page.write_text(f"before\n{START}\nstale\n{END}\nafter\n")
    places = f"--frozen={split.folder.parent}", f"--cache={cache.folder}", f"--page={page}"
    arguments = [*places, "--seeds=1", "--parts", "baselines", "--baselines", "Katz"]
    main(arguments)
    text = page.read_text()
    assert text.startswith("before\n") and text.endswith("\nafter\n") and "stale" not in text
    assert "| Katz | 0." in text and f"{splits['rows'].leak():.0%} of test positives leak" in text

    lost, *kept = cache.folder.glob("results/*.json")
    written = [path.stat().st_mtime_ns for path in kept]
    lost.unlink()
    main(arguments)
    assert lost.exists() and [path.stat().st_mtime_ns for path in kept] == written
    assert page.read_text() == text

    plan = Plan([split], 1, (), cache)
    for chosen in (tuning := plan.tuning(["Katz"])):
        for run in tuning:
            scores = {"valid": {"auroc": int(run == chosen)}, "test": {"auroc": int(run != chosen)}}
            cache.path(run).write_text(json.dumps(scores))
        assert runs_of(plan.baselines(["Katz"])) == [chosen]


def test_a_run_is_known_by_its_resolved_settings(splits, tmp_path):
    plan = Plan([splits["pairs"]], 1, (), Cache(tmp_path))
    paper, default = (run.name for run in runs_of(plan.presets(PRESETS)))
    assert paper != default
    assert runs_of(plan.presets(ABLATION))[-1].name == paper
    for sweep in plan.sweeps().values():
        names = [run.name for run in runs_of(sweep)]
        assert len(set(names)) == len(names) > 2
    assert runs_of(plan.sweeps()["Learning rates"])[1].name == paper
    changed = replace(plan, overrides=("model.table_lr=0.123",))
    assert runs_of(changed.presets(PRESETS))[0].name != paper


def test_each_ablation_step_adds_one_part():
    steps = [resolved(f"model={preset}") for preset in ABLATION.values()]
    assert steps[-1] == resolved("model=paper")
    differences = [{key for key in step if step[key] != steps[-1][key]} for step in steps[:-1]]
    assert differences == [
        {"model.encoder.layers", "model.contrast.beta"},
        {"model.contrast.beta"},
        {"model.curriculum.pacing"},
    ]


def test_the_ablation_presets_train(log, tmp_path):
    page, split = tmp_path / "page.md", make_split(log, "shop", "rows", tmp_path / "splits")
    places = f"--frozen={split.folder.parent}", f"--cache={tmp_path}", f"--page={page}"
    line = [sys.executable, "-m", "tools.paper", *places, "--seeds=1", "--parts=ablation"]
    done = subprocess.run(
        [*line, "--set", *TINY], cwd=Path(__file__).parents[2], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    results = [json.loads(path.read_text()) for path in tmp_path.glob("results/*.json")]
    assert len({result["test"]["auroc"] for result in results}) == len(ABLATION)
    assert all(result["valid"]["step"] == 3 for result in results)
    assert all(f"| {label} | 0." in page.read_text() for label in ABLATION)
    assert (tmp_path / "page" / "ablation.png").read_bytes().startswith(b"\x89PNG")


def test_a_folder_without_splits_is_refused(tmp_path):
    with pytest.raises(UserError, match="has no subfolder"):
        main([f"--frozen={tmp_path}"])
