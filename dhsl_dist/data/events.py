"""Every event of a log that has times or an order, repeats included."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Events:
    """Distinct events sorted by user, time, item and behaviour."""

    user: Tensor  # int32, a local row
    item: Tensor  # int32
    behavior: Tensor  # int8, its place in the manifest's behaviours
    time: Tensor  # int64; see `Timeline`
    split: Tensor  # int8: TRAIN, VALID or TEST, in that order within each user

    def __len__(self) -> int:
        return len(self.user)

    def __getitem__(self, rows: Tensor | slice) -> "Events":
        if isinstance(rows, Tensor) and rows.dtype == torch.bool:
            rows = rows.nonzero()[:, 0]
        return Events(*(column[rows] for column in vars(self).values()))
