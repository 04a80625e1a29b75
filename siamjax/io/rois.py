"""ImageJ's ROIs, from a `.roi` file, a RoiSet or the tags of a TIFF."""

import functools
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import tifffile
from roifile import ImagejRoi

from siamjax.errors import InputError
from siamjax.io.layouts import TIFF
from siamjax.io.lazy import decoding
from siamjax.io.polygons import MAX_BYTES, MAX_OUTLINES, Outline, require_file, require_within
from siamjax.io.positions import Position, frame_at
from siamjax.io.read import open_image
from siamjax.io.roi_shapes import is_area, rings_of
from siamjax.io.stack import Stack
from siamjax.io.stamps import MARK

MAX_ROI_BYTES = 64 * 10**6
_SLICE_NAME = re.compile(r"([0-9]{4,6})-[0-9]{4,6}-[0-9]{4,6}(?:-[0-9]+)?")
_decoding = functools.partial(
    decoding,
    problem="is damaged, or not in ImageJ's ROI format",
    mend="Save it again from the ROI Manager.",
)


def _in_zip(path: Path) -> Iterator[tuple[str, bytes]]:
    with zipfile.ZipFile(path) as archive:
        require_within(path, len(archive.filelist), MAX_OUTLINES, "ROIs")
        named = ((PurePosixPath(entry.filename), entry) for entry in archive.filelist)
        entries = [(n.stem, e) for n, e in named if n.suffix.lower() == ".roi" and n.name[0] != "."]
        if not entries and archive.comment != MARK.encode():
            raise InputError(f"{path} holds no .roi files. Save it from ImageJ's ROI Manager.")
        sizes = [entry.file_size for _, entry in entries]
        require_within(path, sum(sizes), MAX_BYTES, "bytes, unpacked")
        require_within(path, max(sizes, default=0), MAX_ROI_BYTES, "bytes in one ROI")
        for name, entry in entries:
            # zipfile bounds what it unpacks only for these methods, and only in a sized read.
            if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError("its compression is not Deflate")
            with archive.open(entry) as file:
                yield name, file.read(entry.file_size)


def _in_tiff(path: Path) -> list[bytes]:
    with tifffile.TiffFile(path) as tiff:
        tags = tiff.imagej_metadata or {}
    found = [tags.get(key, []) for key in ("Overlays", "ROI")]
    # The selection is often a copy of one of the overlay's ROIs.
    return list(dict.fromkeys(r for f in found for r in ([f] if isinstance(f, bytes) else f)))


def _stored(path: Path) -> Iterator[tuple[str, bytes]]:
    if path.suffix.lower() in TIFF:
        if not (found := _in_tiff(path)):
            raise InputError(
                f"{path} has no ImageJ overlay. Choose Image > Overlay > From ROI Manager, and "
                "save it as TIFF."
            )
        yield from (("", data) for data in found)
        return
    require_file(path)
    if path.suffix.lower() == ".zip":
        yield from _in_zip(path)
    else:
        require_within(path, path.stat().st_size, MAX_ROI_BYTES, "bytes in one ROI")
        yield path.stem, path.read_bytes()


def read_rois(path: Path) -> Iterator[tuple[str, ImagejRoi]]:
    """Each ROI of a file, after the words that name it in messages."""
    with _decoding(path):
        for number, (name, data) in enumerate(_stored(path), 1):
            with _decoding(f"{path}: ROI {number}"):
                roi = ImagejRoi.frombytes(data)
            roi.name = roi.name or name
            yield f"{path}: ROI {repr(roi.name[:60]) if roi.name else number}", roi


def has_areas(path: Path) -> bool:
    """Whether a file can be read and holds an ROI that encloses pixels."""
    try:
        return any(is_area(roi) for _, roi in read_rois(path))
    except InputError:
        return False


def channels_are_frames(image: Stack) -> bool:
    """Whether `--axes` made frames of what ImageJ shows as the file's channels."""
    path = Path(image.name)
    if "C" in image.axes or len(image) == 1 or path.suffix.lower() not in TIFF:
        return False
    return path.is_file() and open_image(path).axes == "CYX"


def position_of(roi: ImagejRoi, *, by_channel: bool) -> Position:
    """Where an ROI lies. `by_channel` is what `channels_are_frames` says."""
    if by_channel and roi.c_position > 0:
        return Position(roi.c_position)
    position = Position(*(max(n, 0) for n in (roi.position, roi.z_position, roi.t_position)))
    if not any(position) and (match := _SLICE_NAME.fullmatch(roi.name)):
        return Position(int(match[1]))  # Older versions keep the slice only in the name.
    return position


def roi_outlines(path: Path, image: Stack) -> Iterator[Outline | None]:
    """Each ROI as an outline, or None if it is no area."""
    by_channel = channels_are_frames(image)
    for what, roi in read_rois(path):
        if not is_area(roi):
            yield None
            continue
        with _decoding(what):
            rings = rings_of(roi)
        frame = frame_at(position_of(roi, by_channel=by_channel), image, what)
        yield Outline(what, roi.name, frame, [rings])
