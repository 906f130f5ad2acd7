"""Configure glibc's allocator to reuse the memory of one forward pass for the next."""

import ctypes
import platform
from functools import cache

# Parameter numbers of glibc's `mallopt`.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
TRIM_THRESHOLD_BYTES = 2**30
# The largest value that glibc accepts.
MMAP_THRESHOLD_BYTES = 2**25


@cache
def retain_freed_memory() -> None:
    """Keep glibc from returning freed activations to the system. The page faults cost a tenth of each forward pass."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_TRIM_THRESHOLD, TRIM_THRESHOLD_BYTES)
        mallopt(M_MMAP_THRESHOLD, MMAP_THRESHOLD_BYTES)
