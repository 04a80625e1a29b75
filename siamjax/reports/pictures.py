"""Pictures for people: training curves, and predictions drawn over their images."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from siamjax.io.write import replacing

_MOST_PIXELS = 1024  # Larger frames are shown in part, since shrinking would hide thin lines.
_AGREED, _MISSED, _EXTRA = "#009e73", "#d55e00", "#56b4e9"  # Safe for colour-blind readers


def _save(figure: Figure, path: Path) -> None:
    with replacing(path) as draft:
        figure.savefig(draft, dpi=100, pil_kwargs={"compress_level": 1})


def draw_curves(path: Path, history: Sequence[dict[str, float]]) -> None:
    """Plot the losses of a metrics log and, beside them, its other validation scores."""
    names = [name for name in history[-1] if name == "loss" or name.startswith("val_")]
    panels = {
        "loss": [name for name in names if name.endswith("loss")],
        "score": [name for name in names if not name.endswith("loss")],
    }
    panels = {title: shown for title, shown in panels.items() if shown}
    figure = Figure(figsize=(5 * len(panels), 3.6), layout="constrained")
    for place, (title, shown) in enumerate(panels.items(), start=1):
        axes = figure.add_subplot(1, len(panels), place, xlabel="step", ylabel=title)
        for name in shown:
            points = [(row["step"], row[name]) for row in history if name in row]
            axes.plot(*zip(*points, strict=True), ".-", label=name)
        axes.grid(alpha=0.3)
        axes.legend()
    _save(figure, path)


def draw_spread(path: Path, values: Mapping[str, Mapping[str, Sequence[float]]]) -> None:
    """A panel for each metric, with each variant's runs, their mean and standard deviation."""
    columns, variants = min(len(values), 3) or 1, max(map(len, values.values()), default=0)
    rows = -(-len(values) // columns) or 1
    figure = Figure(figsize=(4.4 * columns, rows * (1 + 0.3 * variants)), layout="constrained")
    for place, (metric, groups) in enumerate(values.items(), start=1):
        axes = figure.add_subplot(rows, columns, place, title=metric)
        for line, runs in enumerate(groups.values()):
            spread = np.std(runs, ddof=1) if runs[1:] else 0
            axes.errorbar(np.mean(runs), line, xerr=spread, fmt="o", color=_AGREED, capsize=4)
            axes.plot(runs, [line] * len(runs), "k|")
        axes.set_yticks(range(len(groups)), list(groups))
        axes.set_ylim(len(groups) - 0.5, -0.5)
        axes.locator_params("x", nbins=5)
        axes.grid(axis="x", alpha=0.3)
    figure.supxlabel("Ticks are runs; dots and bars their mean and standard deviation.", size=9)
    _save(figure, path)


def draw_overlay(
    path: Path,
    frame: np.ndarray,
    probability: np.ndarray,
    truth: np.ndarray,
    known: np.ndarray,
    *,
    shown: str,
    title: str,
) -> None:
    """Show a scaled frame, the probability of what is `shown`, and where that meets the truth."""
    part = np.s_[:_MOST_PIXELS, :_MOST_PIXELS]
    grey, probability = frame[part].mean(axis=-1).clip(0, 1), probability[part]
    found, truth, known = probability > 0.5, truth[part], known[part]
    marks = {
        "found": (_AGREED, found & truth),
        "missed": (_MISSED, ~found & truth),
        "extra": (_EXTRA, found & ~truth),
    }
    marked = np.repeat(grey[..., None], 3, axis=-1)
    for colour, mask in marks.values():
        marked[mask & known] = 0.25 * marked[mask & known] + 0.75 * np.array(to_rgb(colour))
    figure = Figure(figsize=(13.5, 5.2))
    figure.subplots_adjust(0.01, 0.07, 0.99, 0.88, wspace=0.02)
    panels = {"image": grey, f"probability of {shown}": probability, "against the labels": marked}
    for axes, (name, picture) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        axes.imshow(picture, cmap="gray", vmin=0, vmax=1)
        axes.set(title=name, xticks=[], yticks=[])
    handles = [Patch(color=colour, label=name) for name, (colour, _) in marks.items()]
    figure.legend(handles=handles, loc="lower right", ncols=3, frameon=False)
    figure.suptitle(title)
    _save(figure, path)
