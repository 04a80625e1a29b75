"""Repeated experiments: saved results, their means and spread, and whether two differ."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from siamjax.io.write import write_csv, write_text
from siamjax.reports.pictures import draw_spread
from siamjax.reports.tables import aligned

Scores = dict[str, float]
Results = Mapping[str, Sequence[Scores]]  # The runs of each variant; the first is the baseline.


class Summary(NamedTuple):
    """One metric over one variant's runs. What too few runs leave unknown is NaN.

    Attributes:
        sd: The sample standard deviation.
        difference: The mean minus the baseline's.
        margin: Half of the difference's 95% interval, by Welch's t-test.
    """

    variant: str
    metric: str
    runs: int
    mean: float
    sd: float
    difference: float
    margin: float


def saved(path: Path, measure: Callable[[], Any]) -> Any:
    """The figures in a JSON file, which are measured only if it is not there yet."""
    if not path.exists():
        write_text(path, json.dumps(measure()))
    return json.loads(path.read_bytes())


def _margin(*groups: Sequence[float]) -> float:
    if min(map(len, groups)) < 2:
        return math.nan
    errors = np.array([np.var(group, ddof=1) / len(group) for group in groups])
    if not errors.any():
        return 0.0
    freedom = errors.sum() ** 2 / (errors**2 / [len(group) - 1 for group in groups]).sum()
    return float(stats.t.ppf(0.975, freedom) * np.sqrt(errors.sum()))


def _by_metric(results: Results) -> dict[str, dict[str, list[float]]]:
    values: dict[str, dict[str, list[float]]] = {}
    for variant, runs in results.items():
        for metric, value in (item for run in runs for item in run.items()):
            values.setdefault(metric, {}).setdefault(variant, []).append(value)
    return values


def summarise(results: Results) -> list[Summary]:
    """Each metric of each variant that has it."""
    rows = []
    for metric, groups in _by_metric(results).items():
        baseline = groups.get(next(iter(results)), [math.nan])
        for variant, own in groups.items():
            mean, sd = float(np.mean(own)), float(np.std(own, ddof=1)) if own[1:] else math.nan
            apart = mean - float(np.mean(baseline)), _margin(own, baseline)
            compared = (math.nan, math.nan) if own is baseline else apart
            rows.append(Summary(variant, metric, len(own), mean, sd, *compared))
    return rows


def table(results: Results) -> str:
    """The summary for people."""
    rows: list[tuple[str, ...]] = [
        ("metric", "variant", "runs", "mean", "sd", "difference", "95%", "")
    ]
    for row in summarise(results):
        numbers = zip(("{:.4f}", "{:.4f}", "{:+.4f}", "+-{:.4f}"), row[3:], strict=True)
        texts = ("" if math.isnan(x) else form.format(x) for form, x in numbers)
        verdict = "beyond the spread" * (abs(row.difference) > row.margin)
        rows.append((row.metric, row.variant, str(row.runs), *texts, verdict))
    return aligned(rows)


def write_report(folder: Path, results: Results) -> None:
    """`runs.csv`, `summary.csv` and `summary.png`."""
    values = _by_metric(results)
    runs = (
        [variant, number, *(run.get(metric, "") for metric in values)]
        for variant, own in results.items()
        for number, run in enumerate(own)
    )
    write_csv(folder / "runs.csv", ["variant", "run", *values], runs)
    known = (["" if x != x else x for x in row] for row in summarise(results))  # NaN is not itself.
    write_csv(folder / "summary.csv", Summary._fields, known)
    draw_spread(folder / "summary.png", values)
