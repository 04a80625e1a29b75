"""Scores from counting pixels. They take NumPy or JAX arrays, also under `jit` and `vmap`."""

from typing import Any, NamedTuple

NAMES = ("pixel_error", "accuracy", "jaccard", "dice", "f1", "precision", "recall", "fpr")


class Confusion(NamedTuple):
    """Numbers of true and false positives, and of false and true negatives."""

    tp: Any
    fp: Any
    fn: Any
    tn: Any


def confusion(predicted: Any, truth: Any, known: Any = True) -> Confusion:
    """Count the pixels of two boolean masks, leaving out those where `known` is false."""
    return Confusion(
        *((p & t & known).sum() for p in (predicted, ~predicted) for t in (truth, ~truth))
    )


def _share(part: Any, rest: Any, *, empty: Any) -> Any:
    """`part / (part + rest)`, or `empty` where both are zero, without branching on a value."""
    nothing = part + rest == 0
    return (part + nothing * empty) / (part + rest + nothing)


def pixel_scores(counts: Confusion) -> dict[str, Any]:
    """All scores in `NAMES`. Two empty masks agree perfectly; one empty mask scores 0."""
    tp, fp, fn, tn = counts
    dice = _share(2.0 * tp, fp + fn, empty=1)
    return {
        "pixel_error": _share(fp + fn, tp + tn, empty=0),
        "accuracy": _share(tp + tn, fp + fn, empty=1),
        "jaccard": _share(tp, fp + fn, empty=1),
        "dice": dice,
        "f1": dice,
        "precision": _share(tp, fp, empty=fn == 0),
        "recall": _share(tp, fn, empty=fp == 0),
        "fpr": _share(fp, tn, empty=0),
    }
