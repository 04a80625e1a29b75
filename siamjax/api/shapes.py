"""From the frames that `evaluate` read to the images whose objects and surfaces it scores."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from scipy import ndimage
from skimage import measure

from siamjax.data.labels import MAX_CLASSES
from siamjax.errors import InputError
from siamjax.io.stack import Stack
from siamjax.metrics import object_scores, surface_distances, surfaces

Frames = Sequence[np.ndarray]


@dataclasses.dataclass(frozen=True)
class Image:
    """One frame, or the planes of one volume, as places in the list of all frames.

    Attributes:
        name: Used in messages.
        places: One for a frame, and at least two for a volume.
        chosen: For each place, whether it is to be scored.
    """

    name: str
    places: list[int]
    chosen: list[bool]

    def of(self, frames: Frames) -> np.ndarray:
        """The image as a 2-D or 3-D array."""
        planes = [frames[place] for place in self.places]
        return np.stack(planes) if len(planes) > 1 else planes[0]

    def scored(self, known: Frames) -> np.ndarray:
        """Which of its pixels count."""
        mask = self.of(known)
        return mask if all(self.chosen) else mask & np.reshape(self.chosen, (-1, 1, 1))


def frame_images(truths: Sequence[Stack], chosen: Sequence[int]) -> list[Image]:
    """Each chosen frame as an image of its own."""
    names = [truth.name for truth in truths for _ in truth.frames]
    return [Image(f"frame {place} of {names[place]}", [place], [True]) for place in chosen]


def _planes(predicted: Stack, truth: Stack) -> np.ndarray:
    """The places of a file's frames, as `(volumes, planes)`."""
    layouts = ({a: n for a, n in stack.sizes.items() if n > 1} for stack in (truth, predicted))
    sizes = max(layouts, key=len)  # One of the two may have been saved as a flat stack.
    if not sizes or (len(sizes) > 1 and "Z" not in sizes):
        raise InputError(
            f"--volume needs several planes along Z, but found {truth.describe()}. "
            "Leave the option out or, if an axis was misread, give --axes."
        )
    places = np.arange(len(truth.frames)).reshape(tuple(sizes.values()))
    places = np.moveaxis(places, list(sizes).index("Z") if "Z" in sizes else 0, -1)
    return places.reshape(-1, places.shape[-1])


def volume_images(
    predictions: Sequence[Stack], truths: Sequence[Stack], chosen: Sequence[int]
) -> list[Image]:
    """The volumes that have a chosen frame. Files of one frame each are a volume's planes."""
    volumes: list[tuple[str, list[int]]] = []
    if len(truths) > 1 and all(len(truth.frames) == 1 for truth in truths):
        for truth in truths:
            if truth.frames.shape != truths[0].frames.shape:
                raise InputError(
                    f"--volume needs planes of one size, but {truth.name} and {truths[0].name} "
                    "differ. Leave the option out to score them as frames."
                )
        volumes.append((f"the volume that starts at {truths[0].name}", list(range(len(truths)))))
    else:
        start = 0
        for predicted, truth in zip(predictions, truths, strict=True):
            planes = (start + _planes(predicted, truth)).tolist()
            volumes += [(f"volume {i} of {truth.name}", row) for i, row in enumerate(planes)]
            start += len(truth.frames)
    wanted = set(chosen)
    images = [Image(name, row, [place in wanted for place in row]) for name, row in volumes]
    return [image for image in images if any(image.chosen)]


def _recur(images: list[np.ndarray]) -> bool:
    """Whether these hold a few colours, each on many objects, and not an id for each."""
    largest = 0
    for image in images:
        if image.dtype == bool or len(values := np.unique(image)) > MAX_CLASSES:
            return False
        areas = np.bincount((parts := measure.label(image)).ravel())
        colours = np.zeros(len(areas), image.dtype)
        colours[parts] = image
        largest += sum(areas[colours == value].max() for value in values if value)
    return 2 * largest < sum(map(np.count_nonzero, images))


def _objects(image: np.ndarray, *, split: bool) -> np.ndarray:
    if image.dtype == bool:
        return np.asarray(ndimage.label(image)[0])
    return np.asarray(measure.label(image)) if split else image


def score_objects(
    images: Sequence[Image], predictions: Frames, truths: Frames, known: Frames, iou: float
) -> dict[str, float]:
    """The object metrics. Frames hold ids or, if boolean, masks to be cut into their parts."""
    found, true, masks = [], [], []
    for image in images:
        predicted, truth, scored = image.of(predictions), image.of(truths), image.scored(known)
        if truth.dtype == bool:  # Ignored pixels cut its parts, so they must cut both alike.
            predicted, truth = predicted * image.of(known), truth & image.of(known)
        found.append(predicted)
        true.append(truth)
        masks.append(scored)
    split = _recur(true)
    found, true = (
        [_objects(x, split=split) * mask for x, mask in zip(side, masks, strict=True)]
        for side in (found, true)
    )
    return object_scores(found, true, iou=iou)


def proportions(stacks: Sequence[Stack], *, volume: bool) -> tuple[float, ...] | None:
    """The sides of a pixel, or a voxel, in pixel widths, from the stacks that state them."""
    scales = (stack.calibration for stack in stacks)
    found = {
        tuple(round((side or width) / width, 6) for side in (depth, height, width)[not volume :])
        for height, width, depth, *_ in scales
        if width and (depth or not volume)
    }
    if len(found) > 1:
        raise InputError("The files' pixels differ in their proportions. Give --spacing.")
    return next(iter(found), None)


def score_surfaces(
    images: Sequence[Image],
    predictions: Frames,
    truths: Frames,
    known: Frames,
    spacing: Sequence[float] | None,
) -> dict[str, float]:
    """The distances between boolean frames, averaged over the images that have a foreground."""
    scores = []
    for image in images:
        scored = image.scored(known)
        predicted, truth = image.of(predictions) & scored, image.of(truths) & scored
        if predicted.any() != truth.any():
            raise InputError(
                f"Only the {'truth' if truth.any() else 'prediction'} has a foreground in "
                f"{image.name}, so there is no distance. Leave it out with --frames, or choose "
                "other metrics."
            )
        if truth.any():
            scores.append(surface_distances(predicted, truth, spacing=spacing))
    if not scores:
        raise InputError(
            "The prediction and the truth are both empty, so there is no distance. "
            "Choose other metrics."
        )
    return {name: float(np.mean([score[name] for score in scores])) for name in surfaces.NAMES}
