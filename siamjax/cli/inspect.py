"""Say how a file, a folder or a data set is understood."""

import argparse
import json
from collections.abc import Iterator
from typing import Any

from siamjax.cli.options import add_reading_options, path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", type=path, help="an image, a stack, a folder or a data set")
    parser.add_argument("--labels", type=path, help="their labels, to see how they pair")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    add_reading_options(parser, sequence=False)


def _content(found: dict[str, Any]) -> str:
    values = f"the values {found['values']}" if found["values"] else "many values"
    objects = f"{found['objects']} object(s) in the first {found['frames_judged']} frame(s)"
    blank = f", of which {found['blank_frames']} are blank" * bool(found["blank_frames"])
    return f"{found['kind']}, with {values}; {objects}{blank}"


def _lines(found: dict[str, Any]) -> Iterator[tuple[str, str]]:
    from siamjax.io.calibration import Calibration
    from siamjax.io.names import some

    if "frames" not in found:
        yield from ((key.capitalize(), str(value)) for key, value in found.items())
        return
    along = " x ".join(f"{size} along {axis}" for axis, size in found["frame_axes"].items())
    several, size = found["files"] > 1, found["pixel_size_um"] or (None, None)
    yield "Layout", found["layout"] + (f", {found['files']} files" if several else "")
    yield "Frames", f"{found['frames']}" + (f" ({along})" if along and not several else "")
    yield "Size", f"{found['height']} high, {found['width']} wide"
    yield "Channels", f"{found['channels']}, {found['dtype']}"
    yield "Axes", f"{found['axes']}; if that is wrong, give --axes"
    scale = Calibration(size[0], size[1], found["z_step_um"], found["interval_s"])
    yield "Scale", scale.describe() or "not stated"
    if found["differing"]:
        yield "Other sizes or types", some(found["differing"], 5)
    yield from (("Unreadable", message) for message in found["unreadable"])
    if labels := found["labels"]:
        yield "Labels", f"on {labels['labelled_frames']} frame(s): {_content(labels)}"
        yield "Pairs", some([" with ".join(pair) for pair in labels["pairs"].items()], 2)
        if labels["unlabelled"]:
            yield "Without labels", some(labels["unlabelled"], 2)
    elif found["as_labels"]:
        yield "If given as labels", _content(found["as_labels"])


def run(args: argparse.Namespace) -> None:
    from siamjax.api.inspection import inspect

    found = inspect(args.path, args.labels, axes=args.axes or "", channel=args.channel)
    if args.json:
        print(json.dumps(found))
        return
    lines = list(_lines(found))
    for title, text in lines:
        print(title.ljust(max(len(title) for title, _ in lines)), text, sep="  ")
