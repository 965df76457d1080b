"""Randomness as a function of (seed, purpose, step, global id), never of the rank."""

import hashlib
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

_MIX = ((30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64), (31, 1))


def _mix(words: Tensor) -> Tensor:
    """SplitMix64's finaliser, in place on int64."""
    for shift, factor in _MIX:
        words ^= (words >> shift).bitwise_and_((1 << 64 - shift) - 1)
        words *= factor
    return words


def threshold(probability: float) -> int:
    """The int32 that a uniform int32 falls below with this probability."""
    return min(round(probability * 2**32) - 2**31, 2**31 - 1)


@dataclass(frozen=True)
class Key:
    """A stream of random choices. `key / "views" / step` is another, independent one."""

    value: int

    def __truediv__(self, label: str | int) -> "Key":
        digest = hashlib.blake2b(f"{self.value}/{label}".encode(), digest_size=8).digest()
        return Key(int.from_bytes(digest, "little", signed=True))

    def words(self, ids: Tensor) -> Tensor:
        """A uniform int64 for each id."""
        return _mix(ids.long() * (0x9E3779B97F4A7C15 - 2**64) + self.value)

    def hash32(self, ids: Tensor) -> Tensor:
        """A uniform int32 for each id, to keep and `redraw` at every step."""
        return self.words(ids).int()

    def redraw(self, edge_hash: Tensor) -> Tensor:
        """Fresh uniform int32 by multiply-shift hashing: two cheap passes over the edges."""
        return (edge_hash ^ (self.value >> 32)).mul_((self.value % 2**32 - 2**31) | 1)

    def below(self, ids: Tensor, bound: int) -> Tensor:
        return self.words(ids).remainder_(bound)

    def uniform(self, ids: Tensor) -> Tensor:
        """From 0 to 1, for each id."""
        return self.hash32(ids) / 2**32 + 0.5

    def rows(self, ids: Tensor, width: int) -> Tensor:
        """[ids, width] of independent values with mean 0 and variance about 1."""
        return self._bytes(ids, width).float().add_(0.5).div_(74)

    def dropout(self, ids: Tensor, width: int, rate: float) -> Tensor:
        """[ids, width] of mean 1, of which the fraction `rate` is 0."""
        dropped = min(255, round(256 * rate))
        return (self._bytes(ids, width) >= dropped - 128) * (256 / (256 - dropped))

    def _bytes(self, ids: Tensor, width: int) -> Tensor:
        words = -(-width // 8)
        cells = ids[:, None].long() * words + torch.arange(words, device=ids.device)
        return self.words(cells).flatten().view(torch.int8).view(len(ids), words * 8)[:, :width]

    def generator(self) -> np.random.Generator:
        """For draws that every rank makes in full."""
        return np.random.default_rng(self.value % 2**64)

    def choose(self, total: int, count: int) -> Tensor:
        """Up to `count` distinct ids below `total`, ascending, on the CPU."""
        chosen = self.generator().choice(total, min(count, total), replace=False, shuffle=False)
        return torch.from_numpy(np.sort(chosen))
