"""From images and masks to what a tracer learns from: single cells, their scale, and clicks."""

import dataclasses
import logging
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from skimage import measure

from siamjax.data.collection import Collection, fingerprint, split_frames
from siamjax.data.labels import label_values, separate_cells
from siamjax.errors import InputError
from siamjax.imaging.geometry import centre_and_radius, outline_of

_FEWEST_PIXELS = 4
_SPECK = 0.005  # Parts below this share of a typical cell's area are slips of the brush.

log = logging.getLogger(__name__)


class Cell(NamedTuple):
    """One labelled cell. Places are (row, column) in its frame."""

    frame: int
    id: int
    corner: np.ndarray
    mask: np.ndarray  # In the box that starts at `corner`
    outline: np.ndarray
    centre: np.ndarray
    radius: float  # See `geometry.centre_and_radius`.


@dataclasses.dataclass(frozen=True)
class CellScale:
    """What a tracer learnt from its data, and must know again to trace. Lengths are in pixels.

    Attributes:
        channels: Channels per frame.
        radius: That of a typical training cell.
        largest: The largest radius.
        shortest: The length of a short outline.
        longest: That of the longest.
        steps: For CoMBO, the steps per pass that validated best.
    """

    channels: int
    radius: float
    largest: float
    shortest: int
    longest: int
    steps: int | None = None


@dataclasses.dataclass(frozen=True)
class CellDataset:
    """The labelled frames, by their index among all. Any other cell in them may be unlabelled."""

    frames: dict[int, np.ndarray]  # (height, width, channels), as read
    ids: dict[int, np.ndarray]
    cells: list[Cell]  # Those of the training frames
    train: tuple[int, ...]
    validation: tuple[int, ...]
    meaning: CellScale
    fingerprint: str


def find_cells(ids: np.ndarray, frame: int = 0) -> list[Cell]:
    """Each object of a 2-D label image."""
    cells = []
    for number, box in enumerate(ndimage.find_objects(ids), start=1):
        if box is not None:
            mask, corner = ids[box] == number, np.array([side.start for side in box])
            centre, radius = centre_and_radius(mask, np.indices(mask.shape))
            outline = outline_of(mask) + corner
            cells.append(Cell(frame, number, corner, mask, outline, centre + corner, radius))
    return cells


def cell_ids(source: Collection, index: int, ignore: int | None) -> np.ndarray:
    """A frame's labelled cells, numbered, without specks."""
    if index in source.marked:  # These ids need no guessing, and are never the ignored value.
        ids = measure.label(source.masks[index])
    else:
        ids = separate_cells(
            source.masks[index], ignore, source.names[index], source.background(ignore)
        )
    areas = np.bincount(ids.ravel())
    typical = np.median(areas[ids[ids > 0]]) if len(areas) > 1 else 0
    return np.where(areas[ids] >= max(_FEWEST_PIXELS, _SPECK * typical), ids, 0)


def labelled_frames(source: Collection, ignore: int | None) -> Iterator[tuple[int, np.ndarray]]:
    """The index and the `cell_ids` of each frame that has a cell. Without any it is an error."""
    found = 0
    for index, name in source.names.items():
        if index not in source.marked:
            label_values(source.masks[index][None], name, ignore)
        if (ids := cell_ids(source, index, ignore)).any():
            found += 1
            yield index, ids
    if not found and source.marked:
        raise InputError(f"{name} has no outline that is not flagged. Draw one with `annotate`.")
    if not found:
        first, *rest = dict.fromkeys(source.names.values())
        others = f" or in the {len(rest)} other mask(s)" if rest else ""
        raise InputError(
            f"There is no cell in {first}{others}. Fill at least one cell of "
            f"{_FEWEST_PIXELS} pixels or more, and leave the rest 0."
        )
    if (empty := len(source.names) - found) and not source.marked:
        log.info("%d frame(s) with an empty mask count as unlabelled.", empty)


def build_cells(
    source: Collection,
    *,
    val_frames: tuple[int, ...] | None = None,
    val_stride: int = 10,
    ignore_label: int | None = None,
) -> CellDataset:
    """Prepare image stacks and their instance or binary masks."""
    ids = dict(labelled_frames(source, ignore_label))
    frames = {index: source.pixels[index] for index in ids}
    train, validation = split_frames(list(ids), len(source), val_frames, val_stride)
    cells = [cell for index in train for cell in find_cells(ids[index], index)]
    radii, lengths = [cell.radius for cell in cells], [len(cell.outline) for cell in cells]
    scale = CellScale(
        source.channels,
        radius=float(np.median(radii)),
        largest=float(max(radii)),
        shortest=int(np.percentile(lengths, 10)),
        longest=max(lengths),
    )
    identity = fingerprint(list(ids), frames.values(), ids.values())
    return CellDataset(frames, ids, cells, train, validation, scale, identity)


def edge_clicks(cells: Sequence[Cell], rng: np.random.Generator) -> np.ndarray:
    """One simulated click (x, y) per cell, on a random pixel of its boundary as in the paper."""
    return np.array([rng.choice(cell.outline)[::-1] for cell in cells], float)
