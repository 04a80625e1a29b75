"""Scores from matching objects: the Cell Tracking Challenge's SEG and the instance counts."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from siamjax.errors import InputError

NAMES = ("ctc_seg", "instance_tp", "instance_fp", "instance_fn", "instance_f1", "instance_ap")


def _renumber(ids: np.ndarray) -> np.ndarray:
    """Small ids, with 0 kept. They rise in the order of appearance, which speeds the matching."""
    _, first, inverse = np.unique(ids, return_index=True, return_inverse=True)
    return (first.argsort().argsort() + 1)[inverse] * (ids != 0)


def _overlaps(predicted: np.ndarray, truth: np.ndarray) -> sparse.coo_array:
    """The pixels that each true id (row) shares with each predicted one. Index 0 is background."""
    images = truth.ravel(), predicted.ravel()
    # Labels come in runs, which are far fewer to sort than pixels.
    changes = (images[0][1:] != images[0][:-1]) | (images[1][1:] != images[1][:-1])
    starts = np.flatnonzero(np.concatenate([[True], changes]))
    rows, columns = (_renumber(image[starts]) for image in images)
    lengths = np.diff(starts, append=truth.size)
    return sparse.coo_array((lengths, (rows, columns))).tocsr().tocoo()  # Adds up the repeats.


def _most_pairs(rows: np.ndarray, columns: np.ndarray) -> int:
    """The size of the largest one-to-one matching among the allowed (row, column) pairs."""
    if not rows.size:
        return 0
    # As a flow: SciPy's `maximum_bipartite_matching` stalls on sheets of touching objects.
    columns = columns + rows.max() + 1
    source, sink = columns.max() + 1, columns.max() + 2
    left, right = np.unique(rows), np.unique(columns)
    tails = np.concatenate([np.full(left.size, source), rows, right], dtype=np.int32)
    heads = np.concatenate([left, columns, np.full(right.size, sink)], dtype=np.int32)
    graph = sparse.csr_array((np.ones_like(tails), (tails, heads)), shape=(sink + 1, sink + 1))
    return int(csgraph.maximum_flow(graph, source, sink, method="dinic").flow_value)


def _match(predicted: np.ndarray, truth: np.ndarray, iou: float) -> tuple[float, int, int, int]:
    """One image's sum of SEG scores, and its numbers of pairs, predicted and true objects."""
    table = _overlaps(predicted, truth)
    true_areas, areas = table.sum(axis=1), table.sum(axis=0)
    found, true = int(np.count_nonzero(areas[1:])), int(np.count_nonzero(true_areas[1:]))
    objects = (table.row > 0) & (table.col > 0)
    rows, columns, shared = table.row[objects], table.col[objects], table.data[objects]
    ious = shared / (true_areas[rows] + areas[columns] - shared)
    close = ious.astype(np.float32) >= np.float32(iou)  # StarDist's rounding decides ties.
    pairs = _most_pairs(rows[close], columns[close]) if iou else min(found, true)
    return float(ious[2 * shared > true_areas[rows]].sum()), pairs, found, true


def object_scores(
    predictions: np.ndarray | Sequence[np.ndarray],
    truths: np.ndarray | Sequence[np.ndarray],
    *,
    iou: float = 0.5,
) -> dict[str, float]:
    """All scores in `NAMES`, over the objects of all images together. The counts are ints.

    Args:
        predictions: Label images, each 2-D or 3-D. Every id but 0 is one object of its image,
            connected or not.
        truths: As many label images, of the same shapes.
        iou: The least intersection over union of a pair, for the `instance_` scores.
    """
    if not 0 <= iou <= 1:
        raise InputError(f"--iou must lie between 0 and 1, not at {iou}.")
    if len(predictions) != len(truths):
        raise InputError(
            f"There are {len(predictions)} predicted images but {len(truths)} true ones. "
            "Give one prediction for each."
        )
    matches = [(0.0, 0, 0, 0)]
    for index, pair in enumerate(zip(predictions, truths, strict=True)):
        predicted, truth = map(np.asarray, pair)
        if predicted.shape != truth.shape or truth.ndim not in (2, 3) or not truth.size:
            raise InputError(
                f"Image {index} has the shape {predicted.shape} in the prediction and "
                f"{truth.shape} in the truth. Give two lists of 2-D or 3-D images of equal shapes."
            )
        if any(image.dtype.kind == "f" and (image % 1).any() for image in (predicted, truth)):
            raise InputError(f"Image {index} holds fractions, but ids must be whole numbers.")
        matches.append(_match(predicted, truth, iou))
    seg, tp, found, true = map(sum, zip(*matches, strict=True))
    return {
        "ctc_seg": seg / max(true, 1),
        "instance_tp": tp,
        "instance_fp": found - tp,
        "instance_fn": true - tp,
        "instance_f1": 2 * tp / max(found + true, 1),
        "instance_ap": tp / max(found + true - tp, 1),
    }
