"""Tunes the C library's allocator for a process that serves request after request."""

import ctypes
import platform

from app.settings import MEGABYTE

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """Stop glibc from giving medium-sized buffers back at once: faulting them in again slows every job."""
    if platform.libc_ver()[0] == "glibc":
        # The most that glibc would reach by itself. Setting less would slow jobs with larger buffers.
        library = ctypes.CDLL(None)
        library.mallopt(_M_TRIM_THRESHOLD, 64 * MEGABYTE)
        library.mallopt(_M_MMAP_THRESHOLD, 32 * MEGABYTE)
