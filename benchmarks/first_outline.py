"""Time from a new image and one click to its outline, beside SAM 2.1 tiny, in turns in one run.

    python benchmarks/first_outline.py RUN PhC-C2DH-U373 --peer-python=PEERS/bin/python

The peer's environment needs torch, torchvision and transformers. Both models are loaded and have
traced one other image before the clock starts. Clicks are simulated, at each first cell's centre.
"""

import argparse
import io
import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np


def serve_sam(precision: str) -> None:
    """For each image and click that arrives on stdin, print the seconds and the area."""
    import torch
    from transformers import Sam2Model, Sam2Processor

    name, dtype = "facebook/sam2.1-hiera-tiny", getattr(torch, precision)
    model, processor = (
        Sam2Model.from_pretrained(name, dtype=dtype),
        Sam2Processor.from_pretrained(name),
    )
    while len(size := sys.stdin.buffer.read(8)) == 8:
        case = np.load(io.BytesIO(sys.stdin.buffer.read(int.from_bytes(size))))
        image, click = case["image"], case["click"].tolist()
        start = time.perf_counter()
        with torch.inference_mode():
            inputs = processor(
                np.repeat(image, 3, axis=-1),
                input_points=[[[click]]],
                input_labels=[[[1]]],
                return_tensors="pt",
            )
            masks = model(**inputs.to(dtype), multimask_output=False).pred_masks.float()
            mask = processor.post_process_masks(masks, inputs["original_sizes"])[0]
        print(json.dumps([time.perf_counter() - start, int(mask.sum())]), flush=True)


def main() -> None:
    from combo import read_cases

    from siamjax import load
    from siamjax.cells import find_cells

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("images", type=Path, help="a Cell Tracking Challenge set of 8-bit images")
    parser.add_argument("--peer-python", default=sys.executable)
    parser.add_argument("--precision", choices=("float32", "bfloat16"), default="float32")
    parser.add_argument("--count", type=int, default=10)
    args = parser.parse_args()
    tracer, rows = load(args.run), []
    command = [args.peer_python, __file__, "--serve-sam", args.precision]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as peer:
        for image, ids in read_cases(args.images, None)[: args.count + 1]:
            cell = find_cells(ids)[0]
            np.savez(case := io.BytesIO(), image=image, click=cell.centre[::-1])
            peer.stdin.write(len(case.getvalue()).to_bytes(8) + case.getvalue())
            peer.stdin.flush()
            theirs, their_area = json.loads(peer.stdout.readline())
            start = time.perf_counter()
            area = tracer.outline(image, [cell.centre[::-1]], axes="YXC")[1][0].area
            ours = time.perf_counter() - start
            rows.append((ours, theirs, area / cell.mask.sum(), their_area / cell.mask.sum()))
    print(f"First call, with any compiling: siamjax {rows[0][0]:.2f} s, SAM {rows[0][1]:.2f} s")
    low, median, high = np.percentile(rows[1:], (0, 50, 100), axis=0)
    for i, name in enumerate(("siamjax", "SAM 2.1 tiny")):
        seconds = f"{median[i]:.3f} s ({low[i]:.3f} to {high[i]:.3f})"
        print(f"{name}: median {seconds}; median area {median[i + 2]:.2f} of the truth's")
    print(f"Ratio of the medians: {median[1] / median[0]:.0f}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--serve-sam"]:
        serve_sam(sys.argv[2])
    else:
        main()
