"""What the head knows about a pair of a user and an item."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from dhsl_dist.data.pairs import Pairs
from dhsl_dist.ops.sparse import pair_dots, sparse_product
from dhsl_dist.ranking.inputs import BehaviorRoles, Nodes, Users


class Features(NamedTuple):
    """A tensor for each feature, with its values or its weights along the last dimension."""

    dot: Tensor  # of the user's and the item's embeddings
    constant: Tensor
    profile_dots: Tensor  # of a touched item with the profiles of all the user's items, and of
    # those in the target behaviour; 0 for an untouched item
    item_degrees: Tensor  # log degrees, one for each relation
    user_degrees: Tensor

    @staticmethod
    def widths(relations: int) -> list[int]:
        return [1, 1, 2, relations, relations]

    @classmethod
    def split(cls, matrix: Tensor, relations: int) -> "Features":
        """Views of a matrix that has all features side by side."""
        return cls(*matrix.split(cls.widths(relations), -1))


def pair_features(users: Users, items: Nodes, pairs: Pairs, roles: BehaviorRoles) -> Tensor:
    """[pairs, features]. Both `pairs` and the users' history name items by their rows."""
    dot = pair_dots(users.nodes.embeddings, items.embeddings, pairs.user, pairs.item)[:, None]
    profile_dots = dot.new_zeros(len(dot), 2)
    if roles.auxiliary:  # otherwise a touched item has the target, and no fit has seen its like
        rows = pairs.behaviors.nonzero()[:, 0]
        ends = pairs.user[rows], pairs.item[rows]
        for column, own in enumerate((users.history, users.history.having(roles.target_bits))):
            profile = profiles(own, len(users), items)
            profile_dots[rows, column] = pair_dots(profile, items.embeddings, *ends)
    features = Features(
        dot=dot,
        constant=torch.ones_like(dot),
        profile_dots=profile_dots,
        item_degrees=items.log_degrees.index_select(0, pairs.item),
        user_degrees=users.nodes.log_degrees.index_select(0, pairs.user),
    )
    return torch.cat(features, 1)


def profiles(pairs: Pairs, users: int, items: Nodes) -> Tensor:
    """[users, d]: the direction of each user's items, rare ones counting for more."""
    rows = torch.arange(users + 1, dtype=torch.int32, device=pairs.user.device)
    offsets = torch.searchsorted(pairs.user, rows, out_int32=True)
    weights = items.log_degrees[pairs.item, 0].mul(-0.5).exp_()
    return F.normalize(sparse_product(offsets, pairs.item, weights, items.embeddings), dim=1)
