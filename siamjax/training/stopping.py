"""Putting off Ctrl-C and SIGTERM until training has saved."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

import jax

from siamjax import cluster
from siamjax.errors import Terminated

_ASK_EVERY = 10  # Steps. Asking other processes makes the devices wait.


@contextlib.contextmanager
def deferred_signals() -> Iterator[Callable[..., bool]]:
    """Gives `stopping(step=0)`, which all processes answer alike, and raises at the block's end.

    Ctrl-C then raises KeyboardInterrupt, and a second one does so at once. SIGTERM raises
    Terminated, and may come many times. A signal that was ignored stays so. Python gives signals to
    the main thread alone, so in any other they keep their usual effect.
    """
    own = agreed = 0

    def note(number: int, _: Any) -> None:
        nonlocal own
        if own and number == signal.SIGINT:
            raise KeyboardInterrupt
        own = number

    def stopping(step: int = 0) -> bool:
        nonlocal agreed
        if jax.process_count() == 1 or step % _ASK_EVERY == 0:
            agreed = max(cluster.gather(int(own)))
        return bool(agreed)

    before = {}
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                before[number] = signal.signal(number, note)
    try:
        yield stopping
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if received := agreed or own:
        raise KeyboardInterrupt if received == signal.SIGINT else Terminated(128 + received)
