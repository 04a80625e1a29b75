"""The device in use and the compiler options that suit it."""

import functools
from collections.abc import Callable
from typing import Any

import jax

# XLA's default CPU back end for convolutions (YNNPACK) is slower than its Eigen path.
_CPU_OPTIONS: dict[str, Any] = {"xla_cpu_experimental_ynn_fusion_type": ""}


@functools.cache
def compiler_options() -> dict[str, Any]:
    """Options for `jax.jit(..., compiler_options=...)` that make convolutions fast here."""
    if jax.default_backend() != "cpu":
        return {}
    try:
        jax.jit(lambda: 0).lower().compile(_CPU_OPTIONS)
    except jax.errors.JaxRuntimeError:  # The option is experimental: a jaxlib may lack it.
        return {}
    return _CPU_OPTIONS


def jit(function: Callable[..., Any], **kwargs: Any) -> Any:
    """`jax.jit` with `compiler_options()`. JAX allows those on the outermost `jit` only."""
    return jax.jit(function, compiler_options=compiler_options(), **kwargs)


def run_once(function: Callable[..., Any], *args: Any) -> Any:
    """Call a function that is cheaper to run than to optimise, such as an initialiser."""
    return jax.jit(function, compiler_options={"xla_backend_optimization_level": 0})(*args)


def device_name() -> str:
    """The device that runs the networks, such as `cpu` or `NVIDIA H100`."""
    return str(jax.devices()[0].device_kind)
