"""Train and score any baseline, with the same start, budget and early stopping."""

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor

from dhsl_dist.evaluation.metrics import Metrics, link_metrics
from dhsl_dist.ops.sparse import pair_dots
from tools.paper.baselines import NETWORKS, RULES
from tools.paper.baselines.network import Network
from tools.paper.fold import Fold
from tools.paper.graph import Graph
from tools.paper.judge import Scored

Settings = dict[str, Any]

BUDGET = {"width": 64, "steps": 200, "every": 10, "patience": 3}
TRIALS = [
    {"rate": 0.003, "penalty": 0.1},
    {"rate": 0.01, "penalty": 0.003},
    {"rate": 0.03, "penalty": 0.02},
]


def trials(name: str) -> list[Settings]:
    """The settings that tuning chooses from."""
    return RULES[name].trials if name in RULES else [BUDGET | trial for trial in TRIALS]


def run_baseline(name: str, settings: Settings, fold: Fold, seed: int) -> tuple[Metrics, Scored]:
    """The validation metrics, and the test pairs as scored with the validation edges known."""
    if name not in RULES:
        torch.manual_seed(seed)
        network = NETWORKS[name](_spectral_start(fold.training, settings["width"]), fold.training)
        valid = _train(network, fold, settings)
        z = network.embed(network.structure(fold.known))
        products = (z[fold.test.users] * z[fold.test.items]).numpy()
        return valid, Scored(products.sum(1), products)
    valid_scores, scores = (
        RULES[name].score(graph, pairs.users, pairs.items, **settings).numpy()
        for graph, pairs in ((fold.training, fold.valid), (fold.known, fold.test))
    )
    return link_metrics(valid_scores, fold.valid.labels), Scored(scores, scores[:, None])


def _spectral_start(graph: Graph, width: int) -> Tensor:
    """[nodes, width]. DHSL-Cu has such a start, so the baselines get one too."""
    users, values, items = torch.svd_lowrank(graph.incidence(), width, niter=2)
    start = torch.cat([users, items]) * values
    return start / start.square().sum(1).mean().sqrt()


def _train(network: Network, fold: Fold, settings: Settings) -> Metrics:
    """Full-batch Adam. Leaves the network at its best validation AUROC, and returns its metrics."""
    graph, valid = fold.training, fold.valid
    structure = network.structure(graph)
    optimizer = torch.optim.Adam(network.parameters(), settings["rate"], fused=True)
    best: Metrics = {}
    for step in range(1, settings["steps"] + 1):
        optimizer.zero_grad()
        # As in BPR: a row pays for its length once for each link that it is in.
        lengths = graph.degrees @ network.table.square().sum(1) / len(graph.pairs)
        (network.train().loss(structure, graph) + settings["penalty"] * lengths).backward()
        optimizer.step()
        if step % settings["every"]:
            continue
        z = network.embed(structure)
        metrics = link_metrics(pair_dots(z, z, valid.users, valid.items).numpy(), valid.labels)
        if not best or metrics["auroc"] > best["auroc"]:
            best, weights = metrics | {"step": step}, deepcopy(network.state_dict())
        elif step - best["step"] >= settings["patience"] * settings["every"]:
            break
    network.load_state_dict(weights)
    return best
