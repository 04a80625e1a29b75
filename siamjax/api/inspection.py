"""How a path is understood: its frames, their scale, their labels, and what those hold."""

import itertools
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from roifile import ROI_TYPE

from siamjax.errors import InputError
from siamjax.io import layouts
from siamjax.io.click_table import read_table
from siamjax.io.marked import Marked
from siamjax.io.pairs import brings_labels, read_pairs
from siamjax.io.read import as_map, is_flat, list_frames, open_image, read_stack
from siamjax.io.roi_shapes import is_area
from siamjax.io.rois import read_rois
from siamjax.io.stack import Stack, as_stack

_TABLES = (".csv", ".tsv", ".xls")  # Fiji gives the last to text.
_MOST_PIXELS = 2**24  # Labels are judged by their first frames, up to this many pixels.


def _content(stacks: Sequence[Stack]) -> dict[str, Any]:
    """The label values and the number of objects in the first frames."""
    from siamjax.data.labels import MAX_CLASSES, label_values, separate_cells

    most = max(_MOST_PIXELS // math.prod(stacks[0].shape[1:3]), 1)
    frames = itertools.islice(((s.name, f[..., 0]) for s in stacks for f in s), min(most, 32))
    values: set[int] = set()
    count = objects = ids = blank = 0
    for name, frame in frames:
        found = label_values(frame[None], name)
        values, count, ids = values | found, count + 1, ids + len(found) - 1
        blank += len(found) < 2
        objects += int(separate_cells(frame).max())
    kind = "binary" if len(values) <= 2 else "classes"
    if len(values) > MAX_CLASSES or (len(values) > 2 and objects < 1.2 * ids):
        kind = "objects"
    return {
        "kind": kind,
        "values": sorted(values) if len(values) <= MAX_CLASSES else None,
        "objects": objects,
        "frames_judged": count,
        "blank_frames": blank,
    }


def _own_content(file: Path, axes: str) -> dict[str, Any] | None:
    """What a file would hold if it were given as labels; None if it is plainly an image."""
    try:
        array, stored, _ = open_image(file, indices=True)
        stack = as_map(as_stack(array, axes or stored, name=str(file)))
        if math.prod(stack.frame_shape) > _MOST_PIXELS:
            return None
        return _content([stack]) if is_flat(stack.frame(0)) else None
    except InputError:
        return None


def _marks(path: Path) -> dict[str, Any]:
    """What a file of clicks or outlines holds, as far as that can be told without its image."""
    if path.suffix.lower() == ".geojson":
        raise InputError(f"{path} holds outlines. To see them, `inspect IMAGE --labels={path}`.")
    if path.suffix.lower() in layouts.OUTLINES:
        rois = [roi for _, roi in read_rois(path)]
        clicks = sum(roi.n_coordinates for roi in rois if roi.roitype == ROI_TYPE.POINT)
        return {"layout": "ImageJ ROIs", "outlines": sum(map(is_area, rois)), "clicks": clicks}
    table = read_table(path)
    columns = [table.x, table.y, *table.frames.values(), *filter(None, [table.image])]
    return {
        "layout": "click table",
        "clicks": len(table.rows),
        "columns": [c.title for c in columns],
    }


def inspect(
    path: str | os.PathLike[str],
    labels: str | os.PathLike[str] | None = None,
    *,
    axes: str = "",
    channel: int | None = None,
) -> dict[str, Any]:
    """How the other functions read a file, a folder or a known layout. docs/files.md has the keys.

    Args:
        path: The images.
        labels: Their labels, to see how they pair. A known layout brings its own.
        axes: Overrides the files' axes, as in `ZYX`.
        channel: Use only this channel.
    """
    path, unreadable, paired = Path(path), [], None
    if path.is_file() and path.suffix.lower() in (*layouts.OUTLINES, *_TABLES):
        return _marks(path)
    stacks: list[Stack] = []
    if labels is not None or brings_labels(path):
        pairs = read_pairs(path, labels, axes=axes, channel=channel)
        stacks, masks = [image for image, _ in pairs], [mask for _, mask in pairs if mask]
        paired = _content(masks) | {
            "labelled_frames": sum(len(m.marked if isinstance(m, Marked) else m) for m in masks),
            "pairs": {image.name: mask.name for image, mask in pairs if mask},
            "unlabelled": [image.name for image, mask in pairs if not mask],
        }
    else:
        for file in list_frames(path):
            try:
                stacks.append(read_stack(file, axes=axes, channel=channel))
            except InputError as error:
                unreadable.append(str(error))
        if not stacks:
            raise InputError(unreadable[0])
    first, layout = stacks[0], "folder" if layouts.is_folder(path) else "file"
    if layouts.root_frames(path):
        layout = "DAVIS" if layouts.base(path) != path else "Cell Tracking Challenge"
    scale = first.calibration
    return {
        "layout": layout,
        "files": len(stacks),
        "frames": sum(map(len, stacks)),
        **dict(zip(("height", "width", "channels"), first.frame_shape, strict=True)),
        "dtype": first.dtype.name,
        "axes": first.axes,
        "frame_axes": first.sizes,
        "pixel_size_um": scale.width and [scale.height, scale.width],
        "z_step_um": scale.depth,
        "interval_s": scale.interval,
        "differing": [
            s.name for s in stacks if (s.frame_shape, s.dtype) != (first.frame_shape, first.dtype)
        ],
        "unreadable": unreadable,
        "labels": paired,
        "as_labels": None if paired else _own_content(Path(first.name), axes),
    }
