"""Tuning of the C allocator. It affects the whole process, so only the command line calls it."""

import ctypes
import platform

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


def retain_freed_memory() -> None:
    """Keep glibc from unmapping each freed tensor, which makes the next one fault its pages in."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 2**29)
        ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, 2**30)
