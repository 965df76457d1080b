"""How torch gets its memory on a CPU."""

import os


def use_huge_pages() -> None:
    """Else a fresh table-sized tensor spends longer on page faults than on arithmetic.

    torch reads this once, so it must come before the first tensor.
    """
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
