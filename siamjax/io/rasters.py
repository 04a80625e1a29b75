"""Writing calibrated TIFF and OME-Zarr images part by part, so that none need fit in memory."""

import contextlib
import functools
import itertools
import math
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import tifffile
from numpy.typing import DTypeLike

from siamjax.io.stack import Stack
from siamjax.io.stamps import MARK, chunk_sizes
from siamjax.io.write import replacing

Box = tuple[slice, slice]
Put = Callable[[int, Box, np.ndarray], None]  # A frame, a part of it, (height, width, channels)
WHOLE: Box = (slice(0, None), slice(0, None))

_STRIP = 2**18  # Pixels
_CHUNK = 1024  # The side of a Zarr chunk, and the most for the smallest level of a pyramid
_BLOSC: Any = {"id": "blosc", "cname": "zstd", "clevel": 1, "shuffle": 1}


def _tiff_options(like: Stack, channels: int, dtype: DTypeLike, stamp: str) -> dict[str, Any]:
    """An ImageJ hyperstack where ImageJ has the axes, the type and the room; else OME-TIFF."""
    frames, scale = "".join(like.sizes), like.calibration
    frames = "Z" if frames in ("I", "Q") else frames  # ImageJ shows unnamed pages as slices.
    shape = (*like.sizes.values(), *[channels] * (channels > 1), *like.shape[1:3])
    large = math.prod(shape) * np.dtype(dtype).itemsize > 2**32 - 2**28
    imagej = frames in ("", "T", "Z", "TZ") and np.dtype(dtype).char in "BHf" and not large
    if imagej:
        stated = {"unit": scale.width and "um", "spacing": scale.width and scale.depth}
        stated["finterval"] = scale.interval
    else:
        keys = ("PhysicalSizeY", "PhysicalSizeX", "PhysicalSizeZ", "TimeIncrement")
        stated = dict(zip(keys, scale[:4], strict=True))
    options = {
        "shape": shape,
        "dtype": dtype,
        "imagej": imagej,
        "ome": not imagej and set(frames) <= set("TZ") and np.dtype(dtype).itemsize < 8,
        "bigtiff": large,
        "photometric": "minisblack",
        "software": stamp,
        "metadata": {"axes": frames + "C" * (channels > 1) + "YX"}
        | {key: value for key, value in stated.items() if value},
    }
    if scale.width and scale.height:
        unit = 1 if imagej else 1e4
        options["resolution"] = unit / scale.width, unit / scale.height
        options["resolutionunit"] = "NONE" if imagej else "CENTIMETER"
    return options


@contextlib.contextmanager
def _plain_tiff(path: Path, options: dict[str, Any]) -> Iterator[Put]:
    """Uncompressed, so that each part has its place before it is known."""
    start, _ = tifffile.imwrite(path, returnoffset=True, **options) or (0, 0)
    (height, width), dtype = options["shape"][-2:], np.dtype(options["dtype"])
    with path.open("r+b") as file:

        def put(frame: int, box: Box, part: np.ndarray) -> None:
            planes = np.ascontiguousarray(np.moveaxis(part, -1, 0), dtype)
            for number, plane in enumerate(planes, start=frame * len(planes)):
                runs = plane.reshape(1, -1) if plane.shape[1] == width else plane
                for row, run in enumerate(runs, start=number * height + box[0].start):
                    file.seek(start + (row * width + box[1].start) * dtype.itemsize)
                    file.write(run.data)

        yield put


@contextlib.contextmanager
def _id_tiff(path: Path, like: Stack, stamp: str) -> Iterator[Put]:
    """Takes whole frames. They wait in a temporary file until the highest id decides the type."""
    count, height, width, _ = like.shape
    rows, highest = min(max(_STRIP // width, 1), height), 0
    tops, stored = range(0, height, rows), dict[tuple[int, int], tuple[int, int]]()
    with tempfile.TemporaryFile(dir=path.parent) as spool:

        def put(frame: int, _: Box, ids: np.ndarray) -> None:
            nonlocal highest
            highest = max(highest, int(ids.max()))
            for top in tops:
                strip = ids[top : top + rows].astype(np.uint32)
                stored[frame, top] = (
                    spool.tell(),
                    spool.write(imagecodecs.zstd_encode(strip.tobytes(), 1)),
                )

        yield put
        dtype = np.promote_types(np.uint16, np.min_scalar_type(highest))

        @functools.cache
        def blank(lines: int) -> bytes:
            return bytes(imagecodecs.deflate_encode(bytes(lines * width * dtype.itemsize)))

        def strips() -> Iterator[bytes]:
            for frame, top in itertools.product(range(count), tops):
                if (frame, top) not in stored:
                    yield blank(min(rows, height - top))
                    continue
                spool.seek(stored[frame, top][0])
                ids = np.frombuffer(
                    imagecodecs.zstd_decode(spool.read(stored[frame, top][1])), "u4"
                )
                yield bytes(imagecodecs.deflate_encode(ids.astype(dtype).tobytes(), 1))

        options = _tiff_options(like, 1, dtype, stamp)
        tifffile.imwrite(path, strips(), compression="zlib", rowsperstrip=rows, **options)


def zarr_place(like: Stack, frame: int) -> tuple[int, int]:
    """A frame's t and z in OME-Zarr, which has the one axis z for all but time."""
    place, z = like.place(frame), 0
    for axis, size in like.sizes.items():
        z = z if axis == "T" else z * size + place[axis]
    return place.get("T", 0), z


def _zarr_axes(like: Stack, channels: int) -> list[tuple[dict[str, str], int, float]]:
    """Each axis's description, length and step."""
    scale, times = like.calibration, like.sizes.get("T", 1)
    axes = [
        ("t", "time", times, scale.interval, "second"),
        ("c", "channel", channels, None, ""),
        ("z", "space", len(like) // times, "Z" in like.sizes and scale.depth, "micrometer"),
        ("y", "space", like.shape[1], scale.height, "micrometer"),
        ("x", "space", like.shape[2], scale.width, "micrometer"),
    ]
    return [
        ({"name": name, "type": kind} | ({"unit": unit} if step else {}), size, step or 1.0)
        for name, kind, size, step, unit in axes
        if size > 1 or name in "yx"
    ]


@contextlib.contextmanager
def _zarr(path: Path, like: Stack, channels: int, dtype: DTypeLike, stamp: str) -> Iterator[Put]:
    """Version 0.4, which the most programs read, with a pyramid of every second pixel."""
    import zarr

    axes, (*grid, height, width), steps = zip(*_zarr_axes(like, channels), strict=True)
    names = [axis["name"] for axis in axes]
    factors = [2**n for n in range(max(math.ceil(math.log2(max(height, width) / _CHUNK)), 0) + 1)]
    scales = [
        {"type": "scale", "scale": [*steps[:-2], steps[-2] * f, steps[-1] * f]} for f in factors
    ]
    datasets = [{"path": str(n), "coordinateTransformations": [s]} for n, s in enumerate(scales)]
    described: dict[str, Any] = {
        "multiscales": [{"version": "0.4", "axes": axes, "datasets": datasets}],
        "software": stamp,
    }
    group = zarr.create_group(path, zarr_format=2, attributes=described)
    levels = [
        group.create_array(
            str(number),
            shape=(*grid, *(sides := (math.ceil(height / f), math.ceil(width / f)))),
            chunks=(*[1] * len(grid), *(min(side, _CHUNK) for side in sides)),
            dtype=np.dtype(dtype),
            chunk_key_encoding={"name": "v2", "separator": "/"},
            compressors=_BLOSC,
        )
        for number, f in enumerate(factors)
    ]

    def put(frame: int, box: Box, part: np.ndarray) -> None:
        t, z = zarr_place(like, frame)
        for channel, (level, f) in itertools.product(
            range(channels), zip(levels, factors, strict=True)
        ):
            at = {"t": t, "c": channel, "z": z}
            thin = part[-box[0].start % f :: f, -box[1].start % f :: f, channel]
            corner = [math.ceil(side.start / f) for side in box]
            there = map(slice, corner, np.add(corner, thin.shape).tolist())
            level[(*(at[name] for name in names[:-2]), *there)] = thin

    yield put
    group.attrs["chunk_sizes"] = chunk_sizes(path)


@contextlib.contextmanager
def raster(
    path: Path, like: Stack, dtype: DTypeLike | None, *, channels: int = 1, stamp: str = MARK
) -> Iterator[Put]:
    """Write an image with the frames, the size and the calibration of `like`.

    Args:
        path: Ends in `.tif` or `.zarr`. It appears when the block ends without an error.
        like: The input that this is a result of.
        dtype: None for ids, which must come as whole frames. Frames that never come are 0.
        channels: Per pixel.
        stamp: Stored as the name of the software that wrote it.
    """
    with replacing(path) as draft:
        if path.suffix == ".zarr":
            writer = _zarr(draft, like, channels, dtype or np.uint32, stamp)
        elif dtype is None:
            writer = _id_tiff(draft, like, stamp)
        else:
            writer = _plain_tiff(draft, _tiff_options(like, channels, dtype, stamp))
        with writer as put:
            yield put


def write_stack(path: Path, stack: Stack) -> None:
    """Write all of a stack."""
    with raster(path, stack, stack.dtype, channels=stack.shape[-1]) as put:
        for index, frame in enumerate(stack):
            put(index, WHOLE, frame)
