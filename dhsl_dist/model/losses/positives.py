"""The pairs that a step must predict."""

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Positives:
    """This rank's part of the batch, sorted by user."""

    users: Tensor  # rows of the local user embeddings, or of any other queries
    items: Tensor  # rows of `item_table`
    item_table: Tensor  # the embeddings of the items that this rank's pairs touch
    item_degrees: Tensor  # of the same items
    weights: Tensor  # of each pair in the loss
