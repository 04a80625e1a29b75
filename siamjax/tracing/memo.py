"""Keeping the work that depends on one click alone, for callers whose clicks come one by one."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np

Item = TypeVar("Item")
Memo = dict[tuple[Any, ...], Any]  # For one frame and one tracer. It starts empty.


def recall(
    memo: Memo | None,
    work: Callable[[list[int]], Iterable[Item]],
    clicks: np.ndarray,
    rows: Iterable[int],
) -> list[Item]:
    """The results of `work` for some rows of `clicks`. It is given only those that `memo` lacks."""
    memo = {} if memo is None else memo
    keys = {row: (work.__name__, *clicks[row].tolist()) for row in rows}
    new = [row for row, key in keys.items() if key not in memo]
    memo.update(zip((keys[row] for row in new), work(new), strict=True))
    return [memo[key] for key in keys.values()]
