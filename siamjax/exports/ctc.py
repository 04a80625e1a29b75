"""Followed cells in the Cell Tracking Challenge's result layout."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from siamjax.io.calibration import Calibration
from siamjax.io.rasters import WHOLE, raster
from siamjax.io.stack import as_stack
from siamjax.io.stamps import MARK
from siamjax.io.write import replacing

TRACKS = "res_track.txt"


def write_ctc(
    folder: Path,
    frames: Sequence[np.ndarray],
    parents: Mapping[int, int] | None = None,
    *,
    first: int = 0,
    stamp: str = MARK,
    scale: Calibration | None = None,
) -> Path:
    """Replace `folder` with `maskTTT.tif` for each frame, and `res_track.txt`.

    The challenge allows no gap in a track. A cell that comes back after one gets a new id, whose
    parent is its earlier one.

    Args:
        folder: Such as `01_RES`.
        frames: The 2-D ids of consecutive frames. Each is read twice.
        parents: The mother of each id that arose by division.
        first: The number of the first frame.
        stamp: Stored in each mask as the name of the software that wrote it.
        scale: That of the images.
    """
    highest = max((int(ids.max()) for ids in frames), default=0)
    unused, digits = itertools.count(highest + 1), max(len(str(first + len(frames) - 1)), 3)
    tracks: dict[int, list[int]] = {}  # First frame, last frame and parent
    latest: dict[int, int] = {}  # Each cell's latest track
    with replacing(folder) as draft:
        draft.mkdir()
        for time, ids in enumerate(frames, start=first):
            present = np.unique(ids[ids > 0])
            for id in present.tolist():
                if id not in latest:
                    latest[id] = id
                    tracks[id] = [time, time, latest.get((parents or {}).get(id, 0), 0)]
                elif tracks[before := latest[id]][1] < time - 1:
                    latest[id] = next(unused)
                    tracks[latest[id]] = [time, time, before]
                tracks[latest[id]][1] = time
            numbers = np.array([0, *map(latest.get, present.tolist())], np.uint32)
            mask = numbers[np.searchsorted(present, ids, side="right")]
            path = draft / f"mask{time:0{digits}d}.tif"
            with raster(
                path, as_stack(mask, "YX", scale, name=path.name), None, stamp=stamp
            ) as put:
                put(0, WHOLE, mask[..., None])
        lines = [
            f"{id} {begin} {end} {parent if parent and tracks[parent][1] < begin else 0}\n"
            for id, (begin, end, parent) in sorted(tracks.items())
        ]
        (draft / TRACKS).write_text("".join(lines), encoding="ascii")
    return folder
