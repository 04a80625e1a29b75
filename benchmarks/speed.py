"""siamjax and its peers in turns, on the GPU if there is one. Outputs are compared before timing.

    python benchmarks/speed.py
    python benchmarks/speed.py isbi_unet-train egt --rounds=9 --only=siamjax,eager

It needs the `bench` extra. The last two races need trained runs, and an environment with
cellpose 3, torchvision and transformers.
"""

import argparse
import functools
import sys

import numpy as np
from race import Entrant, Result, race

_PAPERS, _COMPACT = ("isbi_unet", "isbi_siamunet", "ctc_combo"), ("cells", "tracer", "membranes")
_TORCH = {
    "PyTorch eager": {},
    "PyTorch channels last": {"channels_last": True},
    "PyTorch keeping memory": {"channels_last": True, "keep": True},
    "PyTorch compiled": {"channels_last": True, "compiled": True},
    "PyTorch bfloat16": {"channels_last": True, "bfloat16": True},
}
_FLOAT32, _BFLOAT16 = 3e-3, 5e-2  # A GPU multiplies float32 with ten bits.


def networks(preset: str, train: bool, _: argparse.Namespace) -> list[Entrant]:
    ours = {"preset": preset, "train": train}
    entrants = [
        Entrant("siamjax", "ours.network", ours),
        Entrant("siamjax bfloat16", "ours.network", ours | {"precision": "bfloat16"}, _BFLOAT16),
    ]
    for name, mode in _TORCH.items():
        tolerance = _BFLOAT16 if "bfloat16" in mode else _FLOAT32
        entrants.append(Entrant(name, "torch_modes.network", mode | {"train": train}, tolerance))
    return entrants


def steps(preset: str, _: argparse.Namespace) -> list[Entrant]:
    return [
        Entrant("siamjax", "ours.whole_step", {"preset": preset}),
        Entrant("siamjax sampling alone", "ours.sampling", {"preset": preset}),
    ]


def warps(_: argparse.Namespace) -> list[Entrant]:
    thesis = {"sigma": 80, "alpha": 3000}
    return [
        Entrant("siamjax", "ours.egt", thesis),
        Entrant("SciPy", "warps.scipy", thesis, 5e-3),
        Entrant("OpenCV", "warps.opencv", thesis, 5e-3),
        Entrant("OpenCV at an eighth", "warps.opencv", thesis | {"shrink": 8}, 0.2),
        Entrant("albumentations", "warps.albumentations", thesis),
    ]


def objects(args: argparse.Namespace) -> list[Entrant]:
    return args.cells and [
        Entrant("siamjax", "ours.objects", dict(zip(("run", "images"), args.cells, strict=True))),
        Entrant("Cellpose 3", "tools.cellpose", {"weights": args.weights}, None, args.peer_python),
    ]


def outlines(args: argparse.Namespace) -> list[Entrant]:
    return args.tracer and [
        Entrant("siamjax", "ours.outline", dict(zip(("run", "images"), args.tracer, strict=True))),
        *(
            Entrant(
                f"SAM 2.1 tiny {kind}", "tools.sam", {"precision": kind}, None, args.peer_python
            )
            for kind in ("float32", "bfloat16")
        ),
    ]


RACES = {
    **{f"{name}-infer": functools.partial(networks, name, False) for name in _PAPERS},
    **{f"{name}-train": functools.partial(networks, name, True) for name in _PAPERS + _COMPACT},
    **{f"{name}-step": functools.partial(steps, name) for name in _PAPERS + _COMPACT},
    "egt": warps,
    "cellpose": objects,
    "sam": outlines,
}


def report(name: str, results: list[Result], work: float | None, rate: float) -> None:
    print(f"\n{name:24} median ms (    range      ) ratio first s  GB  share    error")
    for result in results:
        low, median, high = np.percentile(result.seconds, (0, 50, 100))
        ratio = median / np.median(results[0].seconds)
        share = f"{work / median / rate:.0%}" if work else ""
        error = "" if result.error is None else f"{result.error:.0e}"
        times = f"{1e3 * median:9.1f} ({1e3 * low:7.1f}-{1e3 * high:7.1f})"
        figures = f"{ratio:5.2f} {result.first:6.1f} {result.peak:4.1f} {share:>6} {error:>8}"
        print(f"{result.name:24} {times} {figures}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("races", nargs="*", help=f"any of {', '.join(RACES)}")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", help="peers whose names end in one of these, comma-separated")
    parser.add_argument("--cells", nargs=2, metavar=("RUN", "IMAGES"), help="grey images")
    parser.add_argument("--tracer", nargs=2, metavar=("RUN", "SET"), help="an 8-bit CTC set")
    parser.add_argument("--weights", default="", help="a trained Cellpose model")
    parser.add_argument("--peer-python", default=sys.executable, help="for Cellpose and SAM")
    args = parser.parse_args()
    if unknown := set(args.races) - set(RACES):
        parser.error(f"no such race: {', '.join(unknown)}")
    (product,), _ = race([Entrant("product", "ours.product", {})], 5)
    rate = 2 * 2048**3 / min(product.seconds)
    print(f"float32 matrix products run at {rate / 1e9:.0f} GFLOP/s. A share is of that rate,")
    print("counting the operations of direct convolutions, so it can exceed 100%.")
    for name in args.races or RACES:
        if not (entrants := RACES[name](args)):
            continue
        first, *peers = entrants
        peers = [e for e in peers if e.name.endswith(tuple((args.only or "").split(",")))]
        results, case = race([first, *peers], args.rounds)
        report(name, results, case.get("operations"), rate)


if __name__ == "__main__":
    main()
