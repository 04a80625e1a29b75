"""The device in use and the compiler and memory options that suit it."""

import ctypes
import functools
import platform
from collections.abc import Callable
from typing import Any

import jax

# docs/architecture.md has the reason for each.
_CPU_OPTIONS: dict[str, Any] = {
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_REDUCE",
    "xla_cpu_use_fusion_emitters": False,
    "xla_cpu_prefer_vector_width": 512,
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    "xla_disable_hlo_passes": "cse_barrier_expander",
}


# glibc's M_TRIM_THRESHOLD, M_TOP_PAD and M_MMAP_THRESHOLD
_MALLOC_OPTIONS = {-1: 2**30, -2: 2**26, -3: 2**29}


@functools.cache
def reuse_memory() -> None:
    """Keep a program's scratch memory for its next call. Best called before JAX makes any array.

    XLA allocates it anew for each call, and glibc returns blocks above 32 MB to the system at once.
    Touching the new pages then takes a third of a train step. This changes the whole process: it
    keeps blocks up to 512 MB, and has programs run in the calling thread, as glibc keeps such blocks
    for the main thread alone.
    """
    if platform.libc_ver()[0] == "glibc":
        jax.config.update("jax_cpu_enable_async_dispatch", False)
        for option, value in _MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, value)


def _accepted(options: dict[str, Any]) -> bool:
    try:
        jax.jit(jax.lax.optimization_barrier).lower(0.0).compile(options)
    except jax.errors.JaxRuntimeError:  # They are experimental: a jaxlib may lack one.
        return False
    return True


@functools.cache
def compiler_options() -> dict[str, Any]:
    """Options for `jax.jit(..., compiler_options=...)` that make the networks fast here."""
    if jax.default_backend() != "cpu":
        return {}
    if _accepted(_CPU_OPTIONS):
        return _CPU_OPTIONS
    return {name: value for name, value in _CPU_OPTIONS.items() if _accepted({name: value})}


def jit(function: Callable[..., Any], **kwargs: Any) -> Any:
    """`jax.jit` with `compiler_options()`. JAX allows those on the outermost `jit` only."""
    return jax.jit(function, compiler_options=compiler_options(), **kwargs)


def run_once(function: Callable[..., Any], *args: Any) -> Any:
    """Call a function that is cheaper to run than to optimise, such as an initialiser."""
    return jax.jit(function, compiler_options={"xla_backend_optimization_level": 0})(*args)


def device_name() -> str:
    """The device that runs the networks, such as `cpu` or `NVIDIA H100`."""
    return str(jax.devices()[0].device_kind)
