"""The device in use and the compiler options that suit it."""

import functools
from collections.abc import Callable
from typing import Any

import jax

# docs/architecture.md has the reason for each.
_CPU_OPTIONS: dict[str, Any] = {
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_REDUCE",
    "xla_cpu_use_fusion_emitters": False,
    "xla_cpu_prefer_vector_width": 512,
    "xla_disable_hlo_passes": "cse_barrier_expander",
}
_FRUGAL = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}


def _accepted(options: dict[str, Any]) -> bool:
    try:
        jax.jit(jax.lax.optimization_barrier).lower(0.0).compile(options)
    except jax.errors.JaxRuntimeError:  # They are experimental: a jaxlib may lack one.
        return False
    return True


@functools.cache
def compiler_options(frugal: bool = False) -> dict[str, Any]:
    """Options for `jax.jit(..., compiler_options=...)` that make the networks fast here.

    `frugal` suits inference, and halves its scratch memory. It slows a train step a little.
    """
    if jax.default_backend() != "cpu":
        return {}
    if _accepted(options := _CPU_OPTIONS | (_FRUGAL if frugal else {})):
        return options
    return {name: value for name, value in options.items() if _accepted({name: value})}


def jit(function: Callable[..., Any], *, frugal: bool = False, **kwargs: Any) -> Any:
    """`jax.jit` with `compiler_options()`. JAX allows those on the outermost `jit` only."""
    return jax.jit(function, compiler_options=compiler_options(frugal), **kwargs)


def run_once(function: Callable[..., Any], *args: Any) -> Any:
    """Call a function that is cheaper to run than to optimise, such as an initialiser."""
    return jax.jit(function, compiler_options={"xla_backend_optimization_level": 0})(*args)


def device_name() -> str:
    """The device that runs the networks, such as `cpu` or `NVIDIA H100`."""
    return str(jax.devices()[0].device_kind)
