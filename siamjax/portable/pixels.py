"""`imaging.scaling` and `imaging.resizing` as graphs, on `(batch, channels, height, width)`."""

import numpy as np

from siamjax.imaging.resizing import _LUMA
from siamjax.imaging.scaling import _BLOCK, _FEWEST_BLOCKS, _MOST_SAMPLES
from siamjax.portable.contract import CLIP
from siamjax.portable.graph import Tensor

# Objects that debris outshines span this many steps between pixels, where white noise spans 5.
# Smooth noise spans more, so they must also have this share of the debris's brightness.
_CLEAR, _FAINTEST = 15, 1 / 30


def finite(x: Tensor) -> Tensor:
    """NaN and infinite pixels become their plane's darkest value, like a blank border."""
    known = x.op("Abs") < np.inf
    darkest = known.where(x, np.inf).op("ReduceMin", axes=[2, 3])
    return known.where(x, (darkest < np.inf).where(darkest, 0))


def grey(x: Tensor) -> Tensor:
    """Three channels are red, green and blue. Any other number is averaged."""
    count = x.size(1)
    luma = x.like(_LUMA).take(count.count_from(0).minimum(2), 0).reshape(-1, 1, 1)
    colour = count.op("Equal", 3, dtype=bool)
    return colour.where((x * luma).sum(1), x.op("ReduceMean", axes=[1]))


def resize(x: Tensor, height: Tensor, width: Tensor) -> Tensor:
    """Pillow's antialiased, bilinear filter.

    It sums in float64 as Pillow does. Only then does a saturated area keep one value, which the
    percentiles leave out.
    """
    for new in (width, height):
        old = x.size(3)
        sources, targets = (n.count_from(0).cast(np.float64) + 0.5 for n in (old, new))
        scale = old.cast(np.float64) / new.cast(np.float64)
        distances = (sources.reshape(-1, 1) - targets * scale).op("Abs") / scale.maximum(1)
        weights = (distances.like(1) - distances).maximum(0)
        x = (x.cast(np.float64) @ (weights / weights.sum(0))).cast(np.float32)
        x = x.op("Transpose", perm=[0, 1, 3, 2])
    return x


def _sorted(planes: Tensor) -> Tensor:
    """A row of rising values for each plane."""
    rows = planes.reshape(0, -1)
    return rows.op("TopK", rows.size(1), axis=1, largest=0)


def _count(holds: Tensor) -> Tensor:
    return holds.cast(np.float64).sum(1)


def _at(rows: Tensor, places: Tensor) -> Tensor:
    """Each row's value at its place, rounded down."""
    within = places.cast(np.int64).maximum(0).minimum(rows.size(1) - 1)
    return rows.op("GatherElements", within, axis=1)


def _between(rows: Tensor, places: Tensor) -> Tensor:
    """Each row's value at its place, interpolated."""
    below, above = _at(rows, places), _at(rows, places + 1)
    return below + (above - below) * (places - places.op("Floor")).cast(np.float32)


def _guarded(planes: Tensor, high: Tensor) -> Tensor:
    rows, cols = ((planes.size(axis) - 1) / _BLOCK for axis in (2, 3))
    # A graph computes this even for a frame that is too small for it, which then needs one block.
    lacking = ((rows.like(_BLOCK + 1) - planes.size(axis)).maximum(0) for axis in (2, 3))
    planes = planes.op("Pad", planes.integers(*[0] * 6, *lacking))
    sample = _sorted(planes.cut(2, step=4).cut(3, step=4))
    halves = (sample.size(1) - 1) / 2, sample.size(1) / 2
    ground = (sample.take(halves[0], 1) + sample.take(halves[1], 1)) / 2
    lines = planes.cut(2, step=8)
    steps = (lines.cut(3, 1) - lines.cut(3, 0, -1)).op("Abs").reshape(0, -1)
    least = planes.cut(2, 1).minimum(planes.cut(2, 0, -1))
    least = least.cut(3, 1).minimum(least.cut(3, 0, -1))
    peaks = _sorted(least.op("MaxPool", kernel_shape=[_BLOCK] * 2, strides=[_BLOCK] * 2)) - ground
    count = _count(peaks > steps.op("ReduceMean", axes=[1]) * 6)
    first = peaks.size(1).cast(np.float64) - count
    bright = _at(peaks, first + ((count - 1) * 0.9).op("Floor"))
    ratio = (high - ground) / bright
    astray = ((ratio > 1 / 3) & (ratio < 3)).op("Not")
    return ((rows * cols > _FEWEST_BLOCKS - 1) & (count > 0) & astray).where(ground + bright, high)


def level(x: Tensor, percentiles: tuple[float, float]) -> tuple[Tensor, Tensor]:
    """The values of each image's channels that become 0 and 1, as `(batch, channels, 1, 1)`."""
    area = (x.size(2) * x.size(3)).cast(np.float64)
    step = (area / _MOST_SAMPLES).op("Sqrt").op("Ceil").cast(np.int64) / 2 * 2 + 1
    planes = x.reshape(-1, 1, x.size(2), x.size(3)).cut(2, step=step).cut(3, step=step)
    values = planes.reshape(0, -1)
    low, high = darkest, brightest = [values.op(f"Reduce{end}", axes=[1]) for end in ("Min", "Max")]
    if percentiles != (0, 100):
        rows = _sorted(planes)
        first = _count((values > darkest).op("Not"))
        count = _count((values > darkest) & (values < brightest))
        low, high = (_between(rows, first + (count - 1) * (p / 100)) for p in percentiles)
        high = _guarded(planes, high)
        usable = (count > 0) & (low < high)
        low, high = usable.where(low, darkest), usable.where(high, brightest)
    return low.reshape(-1, x.size(1), 1, 1), high.reshape(-1, x.size(1), 1, 1)


def level_prescaled(x: Tensor, percentiles: tuple[float, float]) -> tuple[Tensor, Tensor]:
    """`level`, for all or a tile of an image whose plain percentiles are already 0 and 1.

    The whole image, which is known by having those percentiles, gets the levels of `predict`. A
    tile stays as it is, so that an empty one is not stretched, unless it shows one of the two cases
    of `_guarded`. Then it gets its own levels too.
    """
    values, last = x.reshape(0, 0, -1, 1), (x.size(2) * x.size(3) - 1).cast(np.float64)

    def lies_at(value: int, percentile: float) -> Tensor:
        below, up_to = ((values < value + slack).cast(np.float64).sum(2) for slack in (-1e-4, 1e-4))
        place = last * (percentile / 100)
        return (below < place + 1) & (up_to > place)

    low, high = level(x, percentiles)
    span = high - low
    steps = (x.cut(3, 1) - x.cut(3, 0, -1)).op("Abs").op("ReduceMean", axes=[2, 3])
    in_noise, on_debris = span > 3, (span < 1 / 3) & (span > _FAINTEST) & (span > steps * _CLEAR)
    own = (lies_at(0, percentiles[0]) & lies_at(1, percentiles[1])) | in_noise | on_debris
    return own.where(low, 0), own.where(high, 1)


def scaled(x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    return ((x - low) / (high > low).where(high - low, 1)).op("Clip", *CLIP)
