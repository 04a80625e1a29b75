"""Several devices and processes against one, and an estimate for GPUs.

python benchmarks/scaling.py agreement
python benchmarks/scaling.py estimate
"""

import argparse
import contextlib
import functools
import math
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import siamjax
from benchmarks.kills import figures, tiny_command, weights
from siamjax.api.building import build_module

# Assumed, not measured: what one GPU sustains; a step's fixed cost; and for 8 GPUs on one NVLink
# node and 64 on InfiniBand, the bytes per second and the seconds of each sum across them.
OPERATIONS, OVERHEAD = 50e12, 1e-3
LINKS = {8: (200e9, 20e-6), 64: (40e9, 60e-6)}


def is_loopback_only() -> bool:
    """JAX's CPU processes reach each other at the address of the machine's name."""
    with contextlib.suppress(OSError):
        found = socket.getaddrinfo(socket.gethostname(), None)
        return all(address[0].startswith(("127.", "::1")) for *_, address in found)
    return False


def environment(devices: int) -> dict[str, str]:
    """For a command on this many simulated devices."""
    kept = {name: value for name, value in os.environ.items() if "_proxy" not in name.lower()}
    return kept | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}


@contextlib.contextmanager
def two_processes(command: Sequence[object]) -> Iterator[list[subprocess.Popen]]:
    """A command as two processes on loopback, which do not outlive the block."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        flags = f"--coordinator=127.0.0.1:{probe.getsockname()[1]}", "--processes=2"
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with contextlib.ExitStack() as stack:
        pair = []
        for number in (0, 1):
            words = [*map(str, command), *flags, f"--process={number}"]
            pair.append(stack.enter_context(subprocess.Popen(words, env=environment(1), **options)))
            stack.callback(pair[-1].kill)
        yield pair


def agreement() -> None:
    """Batch norm and dropout are on. SGD, as Adam would magnify the rounding of tiny gradients."""
    settings = "train.steps=20", "model.dropout=0.2", "optimizer.name=sgd"
    with tempfile.TemporaryDirectory() as name:
        command = tiny_command(Path(name), *settings, "optimizer.learning_rate=0.05")
        runs = {kind: Path(name, kind) for kind in ("1 device", "4 devices", "2 processes")}
        for count, run in zip((1, 4), runs.values(), strict=False):
            words = [*command, f"--workdir={run}"]
            subprocess.run(words, env=environment(count), check=True, capture_output=True)
        if not is_loopback_only():
            sys.exit("This machine's name is no loopback address, so no processes were started.")
        with two_processes([*command, f"--workdir={runs['2 processes']}"]) as pair:
            assert [process.wait() for process in pair] == [0, 0], pair[0].stderr.read()
        for kind, run in runs.items():
            gap, (row,) = abs(weights(run) - weights(runs["1 device"])).max(), figures(run)
            print(f"{kind}: loss {row['loss']:.8f}, weights and statistics within {gap:.1e}")


def _operations(jaxpr: jax.extend.core.Jaxpr) -> int:
    """Those of the convolutions and matrix products."""
    total = sum(map(_operations, jax.extend.core.subjaxprs(jaxpr)))
    for step in jaxpr.eqns:
        if step.primitive.name == "conv_general_dilated":
            total += 2 * step.outvars[0].aval.size * math.prod(step.invars[1].aval.shape[:3])
        elif step.primitive.name == "dot_general":
            total += 2 * step.outvars[0].aval.size * step.invars[0].aval.shape[-1]
    return total


def estimate() -> None:
    """Each GPU gets the preset's own batch. Sums are taken not to overlap with computing."""
    print("preset, GFLOP and MB a step, sums a step, ms on one GPU, speed-up on", *LINKS)
    for preset in ("cells", "membranes", "isbi_unet", "isbi_siamunet"):
        config = siamjax.load_config(preset)
        config.model.precision = "bfloat16"  # Which takes the direct convolution, as a GPU does
        module, side = build_module(config, 2), config.train.patch_size or 512
        frame = jax.ShapeDtypeStruct((config.train.batch_size, side, side, 1), jnp.float32)
        frames = [frame] * module.frames
        variables = jax.eval_shape(functools.partial(module.init, jax.random.key(0)), *frames)
        # The two gradients cost as much as the forward pass each.
        operations = 3 * _operations(jax.make_jaxpr(module.apply)(variables, *frames).jaxpr)
        size = 4 * sum(leaf.size for leaf in jax.tree.leaves(variables["params"]))
        # Each batch norm has two statistics, and sums once forwards and once backwards.
        sums = len(jax.tree.leaves(variables.get("batch_stats"))) + 2
        alone = OVERHEAD + operations / OPERATIONS
        times = {
            count: alone + 2 * (count - 1) / count * size / rate + sums * delay
            for count, (rate, delay) in LINKS.items()
        }
        gains = np.round([count * alone / time for count, time in times.items()], 1)
        print(preset, f"{operations / 1e9:.1f} {size / 1e6:.1f} {sums} {alone * 1e3:.1f}", *gains)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("agreement", "estimate"))
    {"agreement": agreement, "estimate": estimate}[parser.parse_args().what]()
