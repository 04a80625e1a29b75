"""The devices in use, how a batch is shared among them, and the compiler options that suit them."""

import contextlib
import functools
import hashlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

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


def weights_digest(variables: Any) -> str:
    """It changes with any weight."""
    digest = hashlib.sha256()
    for leaf in jax.tree.leaves(variables):
        digest.update(np.asarray(leaf).tobytes())
    return digest.hexdigest()[:12]


def device_name() -> str:
    """The device that runs the networks, such as `cpu` or `NVIDIA H100`."""
    return str(jax.local_devices()[0].device_kind)


class Replicas:
    """Devices that each hold all the weights, and take a share of each batch.

    With one device, arrays and programs are left as they are.
    """

    def __init__(self, devices: Sequence[Any], batch_size: int) -> None:
        self.share = math.ceil(batch_size / len(devices))  # The most examples on one device
        self.busy = math.ceil(batch_size / self.share)
        # A process cannot be left out, as it needs the weights to go on.
        if all(device.process_index == jax.process_index() for device in devices):
            devices = devices[: self.busy]
        self.count = len(devices)
        self.mesh = Mesh(np.array(devices), ("batch",), axis_types=(AxisType.Auto,))
        self.whole = NamedSharding(self.mesh, PartitionSpec()) if self.count > 1 else None

    def active(self) -> contextlib.AbstractContextManager[Any]:
        """Programs that are traced in this block run on these devices."""
        return jax.set_mesh(self.mesh) if self.count > 1 else contextlib.nullcontext()

    def put(self, tree: Any, *, split: bool = False) -> Any:
        """A copy on each device or, with `split`, an equal part of the first axis.

        Each process gives the whole.
        """
        if self.whole is None:
            return tree
        sharding = NamedSharding(self.mesh, PartitionSpec("batch")) if split else self.whole
        if sharding.is_fully_addressable:
            return jax.device_put(tree, sharding)
        # `device_put` would send every array to every process, to compare them.
        return jax.tree.map(
            lambda x: jax.make_array_from_callback(x.shape, sharding, x.__getitem__),
            jax.tree.map(np.asarray, tree),
        )


def by_example(batch: Any) -> Any:
    """In a program, share the first axis among the active `Replicas`. It need not divide."""
    if jax.sharding.get_abstract_mesh().empty:
        return batch
    return jax.lax.with_sharding_constraint(batch, PartitionSpec("batch"))


def own_copy(tree: Any) -> Any:
    """Replicated arrays as they lie on this process's first device."""
    return jax.tree.map(lambda x: x.addressable_data(0), tree)
