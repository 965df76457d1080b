"""Katz diffusion: all walks from the user to the item, each hop weighted by `decay`."""

import torch
from torch import Tensor

from tools.paper.graph import Graph


def katz(graph: Graph, users: Tensor, items: Tensor, decay: float) -> Tensor:
    """With R the normalised incidence, the odd powers add up to (I - decay^2 R R^T)^-1 R."""
    incidence = graph.incidence()
    system = torch.eye(graph.users) - decay**2 * (incidence @ incidence.t().to_dense())
    walks = incidence.t() @ torch.cholesky_inverse(torch.linalg.cholesky(system)).contiguous()
    return walks[items - graph.users, users]
