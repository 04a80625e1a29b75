"""A bioimage.io package: the ONNX model, its description, and a synthetic example."""

import hashlib
import io
import zipfile
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from bioimageio.spec import InvalidDescr, ValidationContext, build_description
from bioimageio.spec.utils import write_yaml
from PIL import Image

from siamjax.errors import InputError
from siamjax.portable import seal
from siamjax.portable.contract import INPUT, OUTPUT, Contract
from siamjax.portable.graph import OPSET

_COVER_SIDE = 256
_U_NET = {
    "text": "Ronneberger, Fischer and Brox (2015). U-Net: Convolutional Networks for Biomedical "
    "Image Segmentation.",
    "doi": "10.1007/978-3-319-24574-4_28",
}
_MENDS = {
    "name": "--name takes 5 to 128 of the letters A to Z, digits, spaces and _+-()",
    "authors": "--author takes a name without slashes",
    "license": "--license takes an SPDX identifier, such as CC-BY-4.0 or MIT",
}


class Credit(NamedTuple):
    """What only the model's owner can say. What they do not say is left out."""

    name: str
    authors: Sequence[str]
    license: str


def _tensors(contract: Contract) -> list[dict[str, Any]]:
    """The descriptions of the input and the output."""
    halo, tiled = contract.halo, not contract.model.framing.size
    size = {"min": contract.smallest, "step": contract.unit} if tiled else {"min": 1, "step": 1}
    sides: dict[str, list[dict[str, Any]]] = {
        INPUT: [{"id": axis, "size": dict(size), "concatenable": tiled} for axis in "yx"],
        OUTPUT: [
            {"id": axis, "size": {"tensor_id": INPUT, "axis_id": axis}}
            | ({"halo": halo} if tiled else {})
            for axis in "yx"
        ],
    }
    return [
        {
            "id": name,
            "axes": [
                {"type": "batch"},
                {"type": "channel", "id": "channel", "channel_names": channels},
                *({"type": "space"} | side for side in sides[name]),
            ],
            "data": {"type": "float32"},
        }
        for name, channels in ((INPUT, contract.inputs), (OUTPUT, contract.outputs))
    ]


def _description(contract: Contract, credit: Credit, files: dict[str, bytes]) -> dict[str, Any]:
    """It holds no URL, so that checking it needs no network."""

    def file(name: str) -> dict[str, Any]:
        return {"source": name, "sha256": hashlib.sha256(files[name]).hexdigest()}

    source, result = (x | {"test_tensor": file(f"{x['id']}.npy")} for x in _tensors(contract))
    if contract.prescaled:
        low, high = contract.model.percentiles
        # The usual `eps` would matter for floats in small units.
        scale = {"axes": ["y", "x"], "min_percentile": low, "max_percentile": high, "eps": 1e-20}
        source["preprocessing"] = [{"id": "scale_range", "kwargs": scale}]
    given = {"authors": [{"name": name} for name in credit.authors], "license": credit.license}
    return {
        "type": "model",
        "format_version": "0.5.5",  # The oldest that needs no author or licence
        "name": credit.name or f"siamjax {contract.network}",
        "description": f"A {contract.network} from siamjax: raw pixels in, probabilities out.",
        **{key: value for key, value in given.items() if value},
        "cite": [_U_NET],
        "documentation": "README.md",
        "covers": ["cover.png"],
        "tags": ["2d", "onnx", "semantic-segmentation", "unet"],
        "inputs": [source],
        "outputs": [result],
        "weights": {"onnx": file("model.onnx") | {"opset_version": OPSET}},
        "config": {"siamjax": contract.settings()},
    }


def _validate(description: dict[str, Any]) -> None:
    context = ValidationContext(perform_io_checks=False, log_warnings=False)
    found = build_description(description, context=context)
    if isinstance(found, InvalidDescr):
        errors = found.validation_summary.errors
        if mends := [mend for key, mend in _MENDS.items() if any(key in e.loc[:1] for e in errors)]:
            raise InputError(f"{'; '.join(mends)}.")
        raise InputError(
            f"The installed bioimageio.spec refuses the package: {errors[0].msg} "
            f"({'.'.join(map(str, errors[0].loc))}). Export to .onnx instead."
        )


def _readme(contract: Contract) -> bytes:
    lines = [
        f"# A {contract.network} from siamjax\n",
        f"{contract.summary()}\n",
        "## Differences from `siamjax predict`\n",
        *(f"- {limit}" for limit in contract.limits()),
        "\n## Validation\n",
        "The example and the cover are synthetic. They show whether a program runs the model "
        "correctly, not how well it segments. For that, compare its results on your own images "
        "with labels that it was not trained on.\n",
    ]
    return "\n".join(lines).encode()


def _cover(image: np.ndarray, result: np.ndarray) -> bytes:
    shown = (image[0, 0] - image[0, 0].min()) / np.ptp(image[0, 0])
    pair = np.hstack([shown, result[0, -1].clip(0, 1)]) * 255
    picture = Image.fromarray(pair.astype(np.uint8)).resize((2 * _COVER_SIDE, _COVER_SIDE))
    picture.save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def _npy(array: np.ndarray) -> bytes:
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def to_package(
    contract: Contract, credit: Credit, model: bytes, image: np.ndarray, result: np.ndarray
) -> bytes:
    """The contents of the `.zip` file, from an ONNX `model` and its `result` for an `image`."""
    files = {
        "model.onnx": model,
        f"{INPUT}.npy": _npy(image),
        f"{OUTPUT}.npy": _npy(result),
        "cover.png": _cover(image, result),
        "README.md": _readme(contract),
    }
    description = _description(contract, credit, files)
    write_yaml(description, text := io.StringIO())
    _validate(description)
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, data in ({"rdf.yaml": text.getvalue().encode()} | files).items():
            entry = zipfile.ZipInfo(name)  # Without a date, so that equal exports are equal files
            entry.external_attr = 0o644 << 16
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED)
        archive.comment = seal.BLANK
    return seal.sealed(buffer.getvalue())
