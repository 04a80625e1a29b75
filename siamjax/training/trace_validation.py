"""Scoring a tracer on its held-out frames while it trains, from simulated clicks."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from siamjax.data.cells import CellDataset, edge_clicks, find_cells
from siamjax.metrics import object_scores
from siamjax.reports.overlays import draw_traces
from siamjax.tracing.tracer import Tracer
from siamjax.tracing.walk import WalkMethod
from siamjax.training.loop import Validate

_MOST_CELLS = 24  # Per frame; they bound the time that a validation takes.
_STEP_SHARES = (1 / 6, 2 / 6, 3 / 6, 4 / 6, 5 / 6)  # Of the horizon


def trace_validator(
    tracer: Tracer,
    dataset: CellDataset,
    folder: Path,
    *,
    choose_at: int | None,
    chose: Callable[[int], None],
) -> Validate:
    """Trace the validation frames' cells and draw the first frame into `folder`.

    At step `choose_at`, CoMBO tries several step counts and reports the best to `chose`. With no
    validation frames there is no score, and a training frame serves for the rest.
    """
    rng, cases = np.random.default_rng(0), []
    for index in dataset.validation or dataset.train[:1]:
        cells = find_cells(ids := dataset.ids[index])
        cells = [cells[i] for i in rng.permutation(len(cells))[:_MOST_CELLS]]
        truth = ids * np.isin(ids, [cell.id for cell in cells])
        cases.append((dataset.frames[index], edge_clicks(cells, rng), truth))
    frames, clicks, truths = zip(*cases, strict=True)

    def attempt(tracer: Tracer) -> tuple[float, Any]:
        results = [tracer.outline(*case, axes="YXC") for case in zip(frames, clicks, strict=True)]
        return object_scores([labels for labels, _ in results], truths)["ctc_seg"], results[0][1]

    def validate(variables: dict[str, Any], step: int) -> dict[str, float]:
        current = dataclasses.replace(tracer, variables=variables)
        if isinstance(method := tracer.method, WalkMethod) and step == choose_at:
            counts = {max(int(share * method.module.horizon), 1) for share in _STEP_SHARES}
            trials = {
                n: attempt(
                    dataclasses.replace(current, method=dataclasses.replace(method, steps=n))
                )
                for n in sorted(counts, reverse=True)
            }
            chose(best := max(trials, key=lambda n: trials[n][0]))
            score, traces = trials[best]
        else:
            score, traces = attempt(current)
        draw_traces(folder / "latest.png", frames[0], clicks[0], traces)
        return {"val_ctc_seg": score} if dataset.validation else {}

    return validate
