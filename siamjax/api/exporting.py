"""Writing a segmenter as an ONNX model or a bioimage.io package."""

import dataclasses
import logging
import os
from collections.abc import Sequence
from pathlib import Path

import jax

from siamjax.api.loading import Model, load
from siamjax.errors import InputError, require_packages
from siamjax.inference.segmenter import Segmenter
from siamjax.io.write import remove_drafts, replacing
from siamjax.portable.contract import Contract
from siamjax.portable.seal import is_sealed
from siamjax.tracing.tracer import Tracer

log = logging.getLogger(__name__)

_PACKAGES = {".onnx": ("onnx", "onnxruntime"), ".zip": ("onnx", "onnxruntime", "bioimageio.core")}
_MOST_BYTES = 2**31 - 2**24  # Of weights. Protobuf's limit is 2 GiB for the whole file.
_SMALLEST_EXAMPLE = 64
_FAINTEST = 1e-4  # bioimageio wants a larger value somewhere in the example's result.


def _require_free(out: Path) -> None:
    if os.path.lexists(out) and not is_sealed(out):
        raise InputError(
            f"{out} exists, and is not as `export` left it. Choose another --out, or move it away."
        )


def _require_format(out: Path) -> None:
    if out.suffix.lower() not in _PACKAGES:
        raise InputError(f"--out={out} must end in .onnx, or in .zip for a bioimage.io package.")
    require_packages(f"Exporting to {out.suffix}", *_PACKAGES[out.suffix.lower()])


def _segmenter(model: Model, tta: bool | None) -> Segmenter:
    if not isinstance(model, Segmenter):
        kind = "a tracer, which needs clicks and its own loop: use `trace`"
        if not isinstance(model, Tracer):
            kind = "a video model, which needs a first mask and learns as it goes: use `propagate`"
        raise InputError(
            f"Only segmenters can be exported, such as runs of cells or membranes. This is {kind}."
        )
    if sum(leaf.nbytes for leaf in jax.tree.leaves(model.variables)) > _MOST_BYTES:
        raise InputError("An ONNX file holds 2 GiB at most. Train with smaller model.widths.")
    return model if tta is None else dataclasses.replace(model, tta=tta)


def export(
    model: Model | str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    tta: bool | None = None,
    neighbours: bool = False,
    levels: Sequence[float] = (),
    all_classes: bool = False,
    name: str = "",
    authors: str | Sequence[str] = (),
    license: str = "",
) -> Path:
    """Write a model that maps raw pixels to probabilities, and log how it differs from `predict`.

    Args:
        model: A segmenter, or its run folder.
        out: An `.onnx` file, or a `.zip` for a bioimage.io package. Only an earlier export is
            replaced.
        tta: Average over the eight flips and turns; by default as the run's config says.
        neighbours: Take the previous, the current and perhaps the next frame as channels.
        levels: Fixed values that become 0 and 1, as one pair or as one for each channel in turn.
            By default each image is scaled by its own percentiles.
        all_classes: Give the probability of every class.
        name: The package's.
        authors: The package's.
        license: The package's, as an SPDX identifier.
    """
    out = Path(out)
    _require_format(out)
    packaged = out.suffix.lower() == ".zip"
    authors = list(filter(str.strip, [authors] if isinstance(authors, str) else authors))
    if not packaged and (name or authors or license):
        raise InputError("--name, --author and --license describe a package. Give --out=model.zip.")
    _require_free(out)
    segmenter = _segmenter(load(model) if isinstance(model, str | os.PathLike) else model, tta)
    contract = Contract(segmenter, neighbours, tuple(map(float, levels)), all_classes, packaged)

    from siamjax.portable import trial
    from siamjax.portable.model import to_onnx

    side = max(contract.smallest, _SMALLEST_EXAMPLE + -_SMALLEST_EXAMPLE % contract.unit)
    data, image = to_onnx(contract), trial.example(contract, side)
    difference, limits = trial.difference(contract, data, image), contract.limits()
    if packaged:
        from siamjax.portable.package import Credit, to_package

        result = trial.run(data, trial.preprocessed(contract, image))
        data = to_package(contract, Credit(name, authors, license), data, image, result)
        if not (authors and license):
            limits.append("Older programs refuse a package without both --author and --license.")
        if result.max() < _FAINTEST:
            limits.append("It finds nothing in the synthetic example, so `bioimageio test` fails.")
    remove_drafts([out])
    with replacing(out) as draft:
        draft.write_bytes(data)
        _require_free(out)
    log.info("%s", contract.summary())
    log.info("On a synthetic image, its network is within %.0e of `predict`.", difference)
    for limit in limits:
        log.warning("Note: %s", limit)
    return out
