"""How a training process gets its memory on a CPU."""

import ctypes
import os
import platform

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from malloc.h
LARGE_JOB_BYTES = 3 * 2**28


def use_huge_pages() -> None:
    """Else a fresh table-sized tensor spends longer on page faults than on arithmetic.

    torch reads the variable once, so this must come before the first tensor.
    """
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


def limit_fragmentation(job_bytes: float) -> None:
    """Blocks that are aligned to huge pages fragment glibc's heap, by half of what is in use.

    A large job therefore maps them apart. A small one is faster reusing the heap.
    """
    if job_bytes > LARGE_JOB_BYTES and platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 2**23)
        mallopt(M_TRIM_THRESHOLD, 2**26)
