"""Ids that stand for all visitors who did not log in, and so for no one's taste."""

import shlex
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from dhsl_dist.data.config import DataConfig
from dhsl_dist.preparation.ids import keys_of, stored_ids
from dhsl_dist.preparation.stages.spill import load

WORDS = ["guest", "anonymous", "unknown", "00000000-0000-0000-0000-000000000000"]
NUMBERS = ["0", "-1", *("9" * n for n in range(4, 11)), *("0" * n for n in range(2, 11))]
# A number may be a real user's id, unless it has this many times the rows of anyone else.
OUTLIER, LEAST_ROWS = 5, 10
NOTABLE_SHARE = 0.1  # of the rows; an outlier with another id is reported from here


class Guests:
    def __init__(self, config: DataConfig) -> None:
        words = [spell(word) for word in WORDS for spell in (str.lower, str.title, str.upper)]
        ids = [] if config.ids_as_written else [*words, *NUMBERS]
        self.named = (
            stored_ids(pa.array(map(str, config.skip_users), pa.string()), config)
            .drop_null()
            .to_pylist()
        )
        ids += self.named
        keys = keys_of(pa.array(ids, pa.string()), config.hash_salt)
        self.suspects = dict(zip(keys.tolist(), ids, strict=True))

    def notable(self, user_keys: np.ndarray, rows: np.ndarray) -> dict[int, int]:
        """The rows of a partition's suspects, and of its two most active other users."""
        is_suspect = np.isin(user_keys, np.array([*self.suspects], np.uint64))
        others = np.flatnonzero(~is_suspect)
        users = [*np.flatnonzero(is_suspect), *others[np.argsort(rows[others])[-2:]]]
        return {int(user_keys[user]): int(rows[user]) for user in users}

    def among(self, notable: dict[int, int]) -> dict[int, str]:
        """The guests' keys and ids."""
        most = max((rows for key, rows in notable.items() if key not in self.suspects), default=0)
        least = max(OUTLIER * most, LEAST_ROWS) if most else np.inf
        found = {key: self.suspects[key] for key in notable if key in self.suspects}
        return {
            key: id_
            for key, id_ in found.items()
            if id_ not in NUMBERS or id_ in self.named or notable[key] >= least
        }


def describe_outlier(notable: dict[int, int], rows: int, spills: list[Path]) -> Iterator[str]:
    """A warning about a user who dwarfs all others, but whose id is no known placeholder."""
    key, *others = sorted(notable, key=notable.__getitem__, reverse=True)
    if others and notable[key] >= max(
        OUTLIER * notable[others[0]], LEAST_ROWS, NOTABLE_SHARE * rows
    ):
        found = (
            users.filter(users["key"].to_numpy() == np.uint64(key))["id"]
            for users in (load(folder / "user") for folder in spills)
        )
        id_ = next(ids[0].as_py() for ids in found if len(ids))
        yield (
            f"user {id_!r} has {notable[key] / rows:.0%} of the rows. If that id stands for all "
            f"guests or for a bot, skip it with data.skip_users={shlex.quote(id_)}"
        )
