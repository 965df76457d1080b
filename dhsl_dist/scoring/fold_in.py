"""Embeddings for users from their events alone: a linear map of their items' embeddings."""

import torch
import torch.nn.functional as F
from torch import Tensor

from dhsl_dist.data.pairs import Pairs
from dhsl_dist.model.kernels import cross, sparse_product
from dhsl_dist.parallel.world import World
from dhsl_dist.scoring.head import Nodes

RIDGE = 1e-3  # of the mean eigenvalue


def profiles(pairs: Pairs, users: int, items: Nodes) -> Tensor:
    """[users, d]: the direction of each user's items, rare ones counting for more."""
    rows = torch.arange(users + 1, dtype=torch.int32, device=pairs.user.device)
    offsets = torch.searchsorted(pairs.user, rows, out_int32=True)
    weights = items.log_degrees[pairs.item, 0].mul(-0.5).exp_()
    return F.normalize(sparse_product(offsets, pairs.item, weights, items.embeddings), dim=1)


def fit_fold_in(world: World, profile: Tensor, embeddings: Tensor) -> Tensor:
    """[d, d]: the ridge regression of the trained users' embeddings on their profiles."""
    gram, moments = (world.sum(cross(profile, x).double()) for x in (profile, embeddings))
    gram.diagonal().add_(RIDGE * gram.diagonal().mean() + 1e-12)
    return torch.linalg.solve(gram, moments).float().contiguous()
