"""Whether data is that of an existing run and, if not, how it differs."""

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from siamjax.checkpoints import Run
from siamjax.data.cells import CellDataset
from siamjax.data.collection import Collection, Pairs
from siamjax.data.dataset import Dataset
from siamjax.errors import InputError
from siamjax.io.names import some
from siamjax.propagation.first_mask import FirstFrame


def describe_data(dataset: Dataset | CellDataset | FirstFrame, pairs: Pairs) -> dict[str, Any]:
    """What a run stores of its data. The fingerprint decides; the rest serves to name a change."""
    source, labelled = Collection(pairs), sorted({*dataset.train, *dataset.validation})

    def sums(frames: Sequence[np.ndarray]) -> str:
        arrays = (np.ascontiguousarray(frames[index], "<f4") for index in labelled)
        return " ".join(f"{zlib.crc32(array.data):08x}" for array in arrays)

    return {
        "fingerprint": dataset.fingerprint,
        "train_frames": dataset.train,
        "val_frames": dataset.validation,
        "frames": len(source),
        "images": sums(source.pixels),
        "labels": sums(source.masks),
    }


def _difference(there: dict[str, Any], here: dict[str, Any]) -> str:
    if there.get("frames", here["frames"]) != here["frames"]:
        return f"it had {there['frames']} frame(s), and these are {here['frames']}"
    old, new = (sorted({*data["train_frames"], *data["val_frames"]}) for data in (there, here))
    if old != new:
        return f"frame(s) {some(sorted({*old} ^ {*new}))} have gained or lost their labels"
    if "images" not in there:  # A stored run may have the fingerprint alone.
        return "their pixels or their order differ"
    changes = []
    for kind in ("images", "labels"):
        sums = zip(new, there[kind].split(), here[kind].split(), strict=False)
        if frames := [index for index, before, now in sums if before != now]:
            changes.append(f"the {kind} differ in frame(s) {some(frames)}")
    return (
        " and ".join(changes) or "unlabelled frames, their order, or flags and completeness differ"
    )


def require_same_data(run: Run, record: dict[str, Any], data: dict[str, Any]) -> None:
    """`data` is from `describe_data`."""
    if record["data"]["fingerprint"] != data["fingerprint"]:
        raise InputError(
            f"{run.path} was trained on other images or labels: "
            f"{_difference(record['data'], data)}. Choose a new --workdir."
        )
