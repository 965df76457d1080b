"""Environment variables that torch and DeepSpeed need, set for no longer than they need them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def environment_defaults(**defaults: str) -> Iterator[None]:
    added = {name: value for name, value in defaults.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)
