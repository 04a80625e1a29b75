"""Time from an image file to a label file, beside Cellpose 3, in turns in one run.

    python benchmarks/beside_cellpose.py RUN BBBC039/test/images --peer-python=PEERS/bin/python

The peer's environment needs cellpose 3. Both models are loaded and have done one image before the
clock starts. Without `--weights`, Cellpose runs its network with random weights, which takes as
long as with trained ones, and skips making masks of the flows. Its time is then a lower bound.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np


def serve_cellpose(out: str, weights: str) -> None:
    """For each path that arrives on stdin, print the seconds taken."""
    from cellpose import io, models

    model = models.CellposeModel(pretrained_model=weights or False, model_type=None)
    for line in sys.stdin:
        start, image = time.perf_counter(), io.imread(line.rstrip("\n"))
        masks = model.eval(image, channels=[0, 0], diameter=30, compute_masks=bool(weights))[0]
        io.imsave(f"{out}/peer.tif", masks if weights else np.zeros(image.shape, np.uint16))
        print(time.perf_counter() - start, flush=True)


def main() -> None:
    import siamjax
    from siamjax.io.read import list_images

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("images", type=Path, help="a folder of grey images")
    parser.add_argument("--peer-python", default=sys.executable)
    parser.add_argument("--weights", default="", help="a trained Cellpose model")
    args = parser.parse_args()
    model, rows = siamjax.load(args.run), []
    with tempfile.TemporaryDirectory() as out:
        command = [args.peer_python, __file__, "--serve", out, args.weights]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, **pipes) as peer:
            for file in list_images(args.images):
                print(file, file=peer.stdin, flush=True)
                theirs, start = float(peer.stdout.readline()), time.perf_counter()
                siamjax.predict(model, file, out, progress=False)
                rows.append((time.perf_counter() - start, theirs))
    print(f"First call, with any compiling: siamjax {rows[0][0]:.2f} s, peer {rows[0][1]:.2f} s")
    low, median, high = np.percentile(rows[1:], (0, 50, 100), axis=0)
    for i, name in enumerate(("siamjax", "Cellpose 3")):
        print(f"{name}: median {median[i]:.3f} s ({low[i]:.3f} to {high[i]:.3f})")
    print(f"Ratio of the medians: {median[1] / median[0]:.0f}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--serve"]:
        serve_cellpose(*sys.argv[2:])
    else:
        main()
