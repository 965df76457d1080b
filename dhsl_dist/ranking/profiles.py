"""What a user's items have in common, as a direction among the items' embeddings."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from dhsl_dist.data.pairs import Pairs
from dhsl_dist.ops.kernels import sparse_product
from dhsl_dist.ranking.head import Nodes


def profiles(pairs: Pairs, users: int, items: Nodes) -> Tensor:
    """[users, d]: the direction of each user's items, rare ones counting for more."""
    rows = torch.arange(users + 1, dtype=torch.int32, device=pairs.user.device)
    offsets = torch.searchsorted(pairs.user, rows, out_int32=True)
    weights = items.log_degrees[pairs.item, 0].mul(-0.5).exp_()
    return F.normalize(sparse_product(offsets, pairs.item, weights, items.embeddings), dim=1)


def with_profiles(users: Nodes, own: Pairs, items: Nodes, target_bits: int) -> Nodes:
    """The users as the head needs them to score the items that they have touched."""
    parts = own, own.having(target_bits)
    return replace(users, profiles=tuple(profiles(part, len(users), items) for part in parts))
