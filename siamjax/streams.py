"""Sequences whose items are made on demand, or one step ahead of their use."""

import collections
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

Item = TypeVar("Item")
_END: Any = object()


class OnDemand(Sequence[Item]):
    """A list that makes each item when it is asked for, and keeps only the last two."""

    def __init__(self, count: int, make: Callable[[int], Item]) -> None:
        self._count, self._make = count, functools.lru_cache(maxsize=2)(make)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: Any) -> Any:
        return self._make(range(self._count)[index])


def ahead(items: Iterable[Item], depth: int = 1) -> Iterator[Item]:
    """The same items, which a thread starts making at once and keeps `depth` ahead of their use."""
    pool, source = ThreadPoolExecutor(1), iter(items)
    pending = collections.deque(pool.submit(next, source, _END) for _ in range(depth))

    def drain() -> Iterator[Item]:
        try:
            while (item := pending.popleft().result()) is not _END:
                pending.append(pool.submit(next, source, _END))
                yield item
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    return drain()
