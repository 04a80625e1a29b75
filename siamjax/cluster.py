"""Several processes that work as one. Nothing here uses the network until `join` is called."""

import json
import os
import socket
import sys
import time
from collections.abc import Callable
from typing import Any, NoReturn

import jax
import numpy as np

from siamjax import memory
from siamjax.errors import InputError

_HEARTBEAT = 60  # Seconds of silence after which a process counts as lost
_GRACE = 2  # Seconds
_BLOCK = 1024  # Bytes. Each length of a message needs a program of its own.


def join(coordinator: str, processes: int, process: int) -> None:
    """Make this process one of several that train or predict together. Call it before using JAX.

    Args:
        coordinator: `HOST:PORT`. Process 0 listens there, and on no other address.
        processes: How many there are.
        process: This one's number, from 0.
    """
    host, _, port = coordinator.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 2**16):
        raise InputError(f"--coordinator must be HOST:PORT, as in node1:7700, not '{coordinator}'.")
    if not 0 <= process < processes:
        raise InputError(f"--process counts from 0, and must be below --processes={processes}.")
    if process == 0:
        family = socket.AF_INET6 if host.startswith("[") else socket.AF_INET
        try:  # JAX would crash.
            socket.create_server((host.strip("[]"), int(port)), family=family).close()
        except OSError as error:
            raise InputError(
                f"Process 0 cannot listen on {coordinator} ({error.strerror}). Give --coordinator "
                "an address of its machine, and a free port."
            ) from error
    memory.reuse()
    jax.config.update("jax_enable_preemption_service", False)  # It would swallow SIGTERM.
    jax.distributed.initialize(
        coordinator,
        processes,
        process,
        coordinator_bind_address=coordinator,  # By default it listens on all interfaces.
        cluster_detection_method="deactivate",  # Detection may ask a cloud's metadata server.
        heartbeat_timeout_seconds=_HEARTBEAT,
    )
    gather(None)  # Links are made at their first use, for which all must arrive within seconds.


def is_first() -> bool:
    """Whether this is the process that writes what there is only one of."""
    return jax.process_index() == 0


def gather(value: Any) -> list[Any]:
    """Each process's value, which must suit JSON. It waits until all have given theirs."""
    if jax.process_count() == 1:
        return [value]
    from jax.experimental.multihost_utils import process_allgather

    text = json.dumps(value).encode()
    longest = int(process_allgather(np.int32(len(text))).max())
    padded = np.frombuffer(text.ljust(longest + -longest % _BLOCK), np.uint8)
    return [json.loads(row.tobytes()) for row in process_allgather(padded)]


def require_alike(what: str, value: Any) -> None:
    """Refuse to go on if the processes were given different things."""
    first, *others = gather(value)
    if any(other != first for other in others):
        raise InputError(f"The processes have different {what}. Give all the same.")


def on_each(work: Callable[[], Any]) -> list[Any]:
    """`gather` of what `work` returns. If it fails in one process, it fails in all."""
    if jax.process_count() == 1:
        return [work()]
    try:
        outcome = work(), ""
    except (InputError, OSError) as error:
        outcome = None, str(error)
    results, causes = zip(*gather(outcome), strict=True)
    if any(causes):
        raise InputError(next(filter(None, causes)))
    return list(results)


def on_first(work: Callable[[], Any]) -> Any:
    """Do some work in the first process alone. All get its result, or its failure."""
    return on_each(work if is_first() else lambda: None)[0]


def abandon(status: int) -> NoReturn:
    """End this process at once. JAX's own exit waits for the others, which may never come."""
    sys.stdout.flush()
    sys.stderr.flush()
    if is_first():  # The coordinator's end aborts the others, which may have something to say.
        time.sleep(_GRACE)
    os._exit(status)
