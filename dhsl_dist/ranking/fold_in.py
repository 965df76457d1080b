"""Embeddings for users from their events alone: a linear map of their profiles."""

import torch
from torch import Tensor

from dhsl_dist.ops.dense import gram
from dhsl_dist.parallel.world import World

RIDGE = 1e-3  # of the mean eigenvalue


def fit_fold_in(world: World, profile: Tensor, embeddings: Tensor) -> Tensor:
    """[d, d]: the ridge regression of the trained users' embeddings on their profiles."""
    squares, moments = (world.sum(gram(profile, x).double()) for x in (profile, embeddings))
    squares.diagonal().add_(RIDGE * squares.diagonal().mean() + 1e-12)
    return torch.linalg.solve(squares, moments).float().contiguous()
