"""How a training process gets its memory on a CPU."""

import ctypes
import os
import platform

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from malloc.h


def use_huge_pages() -> None:
    """Else a fresh table-sized tensor spends longer on page faults than on arithmetic.

    torch reads the variable once, so this must come before the first tensor.
    """
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    if platform.libc_ver()[0] == "glibc":
        # Blocks that are aligned to huge pages fragment its heap, by half as much again as is used.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 2**22)
        mallopt(M_TRIM_THRESHOLD, 2**26)
