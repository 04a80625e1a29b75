"""An export against `predict`: on a whole image in two runtimes, and in bioimageio.core's tiles.

python benchmarks/export.py RUN IMAGE.tif

IMAGE is grey; of a stack, the last frame is used. A run of `cells` also gets harder versions of it.
"""

import dataclasses
import logging
import os
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
import tifffile
from scipy import ndimage

import siamjax
from siamjax.portable import trial

os.environ.update(ORT_DISABLE_TELEMETRY="1", BIOIMAGEIO_PERFORM_IO_CHECKS="false")


def harder(image: np.ndarray, ids: np.ndarray) -> dict[str, np.ndarray]:
    """Versions of an image of bright objects."""
    rng, ground = np.random.default_rng(0), np.median(image[ids == 0])
    order = rng.permutation(ids.max()) + 1
    kept, faint = (
        ndimage.gaussian_filter(ndimage.binary_dilation(np.isin(ids, some), iterations=6) * 1.0, 2)
        for some in (order[:3], order[3:9])
    )
    noise = rng.normal(0, np.median(np.abs(np.diff(image))), image.shape)

    def sparse(share: np.ndarray) -> np.ndarray:
        return np.round(
            ground + (image - ground) * share + noise * np.sqrt(1 - share.clip(0, 1) ** 2)
        )

    debris = image.copy()
    debris[200:230, 300:330] += 7 * np.percentile(image - ground, 99.9)
    return {
        "three objects": sparse(kept),
        "three objects, and six specks at 3%": sparse(np.maximum(kept, 0.03 * faint)),
        "black border": np.pad(image, ((0, 0), (64, 0))),
        "bright debris": debris,
    }


def main(run: str, path: str, folder: Path) -> None:
    from bioimageio import core

    model, image = dataclasses.replace(siamjax.load(run), tta=False), tifffile.imread(path)
    image = image.reshape(-1, *image.shape[-2:])[-1].astype(np.float32)
    graph, expected = siamjax.export(model, folder / "model.onnx"), model.predict(image)
    network = cv2.dnn.readNetFromONNX(str(graph))
    network.setInput(image[None, None])
    whole = {"ONNX Runtime": trial.run(graph.read_bytes(), image[None, None])}
    for name, found in (whole | {"OpenCV": network.forward()}).items():
        print(f"{name}: within {np.abs(found - expected).max():.0e}")

    package = core.load_description(siamjax.export(model, folder / "model.zip"))
    pipeline = core.create_prediction_pipeline(package, devices=["CPUExecutionProvider"])
    scenes = harder(image, model.segment(image)) if model.meaning.diameter else {}
    ns = 8 if scenes else 3  # Steps beyond the smallest tile: 336 pixels, or 512 for `membranes`
    print("Pixels above 0.5 in `predict`, and those gained and lost in tiles:")
    for name, scene in ({"as it is": image} | scenes).items():
        expected = model.predict(scene) > 0.5
        print(f"{name}: {expected.sum()}")
        for kind, raw in (("package", False), ("each tile scaled by itself", True)):
            tensor = core.Tensor(scene[None, None].astype("f4"), ("batch", "channel", "y", "x"))
            sample = core.digest_spec.create_sample_for_model(package, inputs=tensor)
            sample = pipeline.predict_sample_with_blocking(sample, skip_preprocessing=raw, ns=ns)
            found = np.asarray(sample.members["probabilities"].data)[0, 0] > 0.5
            print(f"  {kind}: +{(found > expected).sum()} -{(found < expected).sum()}")


if __name__ == "__main__":
    logging.getLogger("siamjax").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as temporary:
        main(sys.argv[1], sys.argv[2], Path(temporary))
