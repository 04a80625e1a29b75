"""Running an export on a synthetic image, beside `predict`."""

import dataclasses
import os

import jax
import numpy as np

from siamjax.portable.contract import INPUT, Contract
from siamjax.portable.model import to_onnx
from siamjax.synthetic import cell_sheet, loose_cells

# Far above rounding, and far below a wrong graph. A GPU multiplies with fewer digits.
_CPU_TOLERANCE, _GPU_TOLERANCE = 1e-3, 3e-2


def run(model: bytes, images: np.ndarray) -> np.ndarray:
    """ONNX Runtime's result, on the CPU."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Or it reports each use to its makers.
    import onnxruntime

    options = onnxruntime.SessionOptions()
    if hasattr(os, "sched_getaffinity"):  # It would use every core, allowed or not.
        options.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return np.asarray(session.run(None, {INPUT: images})[0])


def preprocessed(contract: Contract, images: np.ndarray) -> np.ndarray:
    """What a program gives the graph."""
    if not contract.prescaled:
        return images
    low, high = np.percentile(images, contract.model.percentiles, axis=(2, 3), keepdims=True)
    return np.asarray((images - low) / (high - low), np.float32)


def example(contract: Contract, side: int) -> np.ndarray:
    """An input with membranes and loose cells, bright and dark, so that most models find some."""
    diameter = max(contract.model.meaning.diameter or 30, side / 12)
    planes = cell_sheet(frames=len(contract.inputs), size=side, diameter=diameter)[0]
    planes[..., side // 2 :] = loose_cells(size=side, diameter=diameter)[0][:, side // 2 :]
    planes[:, side // 2 :] = 255 - planes[:, side // 2 :]
    ends = np.resize(contract.levels or (0, 255), (len(planes), 2))
    low, high = ends.T[..., None, None]
    return np.asarray(low + planes * ((high - low) / 255), np.float32)[None]


def difference(contract: Contract, model: bytes, image: np.ndarray) -> float:
    """The largest between the export's probabilities and those of `predict`, if it is small.

    `predict` has no fixed levels and gives only some classes, so an export with either choice is
    stood in for by one without.
    """
    plain = dataclasses.replace(contract, levels=(), all_classes=False)
    found = run(model if plain == contract else to_onnx(plain), preprocessed(plain, image))[0]
    own = contract.model
    own = dataclasses.replace(own, module=own.module.clone(precision="float32"), align=False)
    frames = np.moveaxis(image.reshape(len(contract.frames), -1, *image.shape[2:]), 1, -1)
    expected = own.predict(frames, axes="TYXS" if contract.grey else "TYXC")
    expected = np.atleast_3d(expected[contract.frames.index("current")])
    largest = float(np.abs(np.moveaxis(found, 0, -1) - expected).max())
    if not largest < (_CPU_TOLERANCE if jax.default_backend() == "cpu" else _GPU_TOLERANCE):
        raise RuntimeError(
            f"The ONNX graph differs from `predict` by {largest:.2g}, so nothing was written. "
            "This is a fault in siamjax."
        )
    return largest
