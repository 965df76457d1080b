"""The baselines: networks that the harness trains, and rules that need no training."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from tools.paper.baselines.degrees import degree_product
from tools.paper.baselines.dual_hgcn import DualHGCN
from tools.paper.baselines.gat import GAT
from tools.paper.baselines.gcn import GCN
from tools.paper.baselines.graph_sage import GraphSAGE
from tools.paper.baselines.hccf import HCCF
from tools.paper.baselines.hgnn import HGNN
from tools.paper.baselines.hyper_gcn import HyperGCN
from tools.paper.baselines.katz import katz
from tools.paper.baselines.light_gcn import LightGCN
from tools.paper.baselines.network import Network


class Rule(NamedTuple):
    score: Callable[..., Tensor]  # of a graph, users, items and one trial's settings
    trials: list[dict[str, float]]


RULES = {
    "Degrees": Rule(degree_product, [{}]),
    "Katz": Rule(katz, [{"decay": decay} for decay in (0.5, 0.9, 0.99)]),
}
NETWORKS: dict[str, type[Network]] = {
    network.__name__: network
    for network in (GraphSAGE, GCN, GAT, HGNN, HyperGCN, DualHGCN, HCCF, LightGCN)
}
BASELINES = [*RULES, *NETWORKS]
