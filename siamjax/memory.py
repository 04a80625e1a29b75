"""Keeping a program's scratch memory for its next call, on a CPU under glibc.

XLA allocates that memory anew for each call, and glibc hands blocks above 32 MB back to the system
at once. Touching the new pages then takes a third of a train step. These settings hold for the
whole process.
"""

import contextlib
import ctypes
import platform
from collections.abc import Iterator

import jax

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -2, -3, -4  # From malloc.h
_REUSING = {_TRIM_THRESHOLD: 2**30, _TOP_PAD: 2**26, _MMAP_THRESHOLD: 2**29, _MMAP_MAX: 2**16}
_HOLDING = _REUSING | {_TRIM_THRESHOLD: -1, _MMAP_MAX: 0}
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def _configure(options: dict[int, int]) -> None:
    if _GLIBC:
        # Only the main thread's heap grows past 64 MB, so programs run in the thread that calls.
        jax.config.update("jax_cpu_enable_async_dispatch", False)
        for option, value in options.items():
            _GLIBC.mallopt(option, value)


def reuse() -> None:
    """Keep freed blocks of up to 512 MB. It does most if called before JAX makes any array."""
    _configure(_REUSING)


@contextlib.contextmanager
def holding_all() -> Iterator[None]:
    """Keep freed blocks of any size, and hand them back at the end."""
    _configure(_HOLDING)
    try:
        yield
    finally:
        reuse()
        if _GLIBC:
            _GLIBC.malloc_trim(0)
