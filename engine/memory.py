"""What glibc's allocator keeps of freed memory. Other allocators are left as they are."""

import ctypes
import platform

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8  # as in malloc.h


def reuse_pages() -> None:
    """Otherwise each chunk's tensors go back to the system, which must clear them for the next."""
    if _GLIBC is not None:
        _GLIBC.mallopt(_MMAP_THRESHOLD, 32 * 2**20)
        _GLIBC.mallopt(_TRIM_THRESHOLD, 128 * 2**20)
        # In heaps of their own, threads could not use what the others have freed.
        _GLIBC.mallopt(_ARENA_MAX, 1)


def release_pages() -> None:
    if _GLIBC is not None:
        _GLIBC.malloc_trim(0)
