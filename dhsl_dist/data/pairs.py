"""User-item pairs, each with the set of behaviours seen on it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

ANY_BEHAVIOR = 2**31 - 1


def target_bits(target: int | None) -> int:
    return ANY_BEHAVIOR if target is None else 1 << target


@dataclass(frozen=True)
class Pairs:
    """Distinct pairs sorted by user, then item. All int32; bit b of `behaviors` is behaviour b."""

    user: Tensor
    item: Tensor
    behaviors: Tensor

    @classmethod
    def merge(cls, parts: Sequence["Pairs"]) -> "Pairs":
        """The union. Parts may be unsorted and repeat pairs; sorted ones merge in linear time."""
        device = parts[0].user.device
        ids = torch.cat([part.ids() for part in parts]).cpu().numpy()
        order = ids.argsort(kind="stable")
        ids = ids[order]
        first = np.flatnonzero(np.diff(ids, prepend=-1))
        bits = torch.cat([part.behaviors for part in parts]).cpu().numpy()[order]
        ids = ids[first]
        columns = ids >> 32, ids, np.bitwise_or.reduceat(bits, first)
        return cls(*(torch.from_numpy(column.astype(np.int32)).to(device) for column in columns))

    def __len__(self) -> int:
        return len(self.user)

    def __getitem__(self, rows: Tensor | slice) -> "Pairs":
        if isinstance(rows, Tensor) and rows.dtype == torch.bool:
            rows = rows.nonzero()[:, 0]
        return Pairs(self.user[rows], self.item[rows], self.behaviors[rows])

    def ids(self, first_user: int = 0) -> Tensor:
        """One ascending int64 for each pair."""
        return self.user.long().add_(first_user).bitwise_left_shift_(32).bitwise_or_(self.item)

    def having(self, bits: int) -> "Pairs":
        return self[self.behaviors & bits != 0]

    def find(self, user: Tensor, item: Tensor) -> tuple[Tensor, Tensor]:
        """Whether each of the given pairs is here, and the rows of those that are."""
        wanted, ids = user.long() << 32 | item, self.ids()
        rows = torch.searchsorted(ids, wanted)
        found = F.pad(ids, (0, 1), value=-1)[rows] == wanted
        return found, rows[found]

    def behaviors_at(self, user: Tensor, item: Tensor) -> Tensor:
        """The behaviours on each of the given pairs; 0 where there are none."""
        found, rows = self.find(user, item)
        behaviors = torch.zeros_like(found, dtype=torch.int32)
        return behaviors.masked_scatter_(found, self.behaviors[rows])

    def of_users(self, users: Tensor) -> "Pairs":
        """The pairs of the listed users, who are renumbered by their place in the list."""
        users = users.int()
        first = torch.searchsorted(self.user, users)
        stop = torch.searchsorted(self.user, users, right=True)
        if users.shape[0] == 1:  # a service's usual request: a slice copies nothing
            own = slice(int(first), int(stop))
            item = self.item[own]
            return Pairs(torch.zeros_like(item), item, self.behaviors[own])
        place, rows = joined_ranges(first, stop)
        return Pairs(place.int(), self.item[rows], self.behaviors[rows])


def joined_ranges(first: Tensor, stop: Tensor) -> tuple[Tensor, Tensor]:
    """All numbers from each `first` to before its `stop`: the range of each, and the numbers."""
    lengths = stop - first
    place = torch.repeat_interleave(lengths)
    numbers = torch.arange(len(place), device=first.device)
    return place, numbers.add_((stop - lengths.cumsum(0))[place])
