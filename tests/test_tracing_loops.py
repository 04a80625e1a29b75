"""The two tracing loops and the verdicts, driven by stand-in networks whose answers are known."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from siamjax.data.cells import CellScale
from siamjax.imaging.geometry import outline_of
from siamjax.tracing.region import RegionMethod
from siamjax.tracing.verdicts import Candidate, resolve
from siamjax.tracing.walk import WalkMethod


def run(method, variables, frame, clicks):
    labels = np.zeros(frame.shape[:2], np.uint16)
    options = method.candidates(variables, frame.astype(np.float32), np.array(clicks, float))
    return labels, resolve(options, np.array(clicks), labels, min_confidence=0.5)


def iou(a, b):
    return (a & b).sum() / (a | b).sum()


@dataclasses.dataclass(frozen=True)
class FollowsCurve:
    """Reads its place from an image of coordinates, and its heading from the overlay."""

    horizon: int = 30

    def apply(self, curve, patches):
        def one(patch):
            here, trail = patch[8, 8, :2], patch[..., 2]
            behind = (jnp.indices((16, 16)) - 8.0).reshape(2, -1) @ trail.ravel()
            heading = jnp.roll(curve, -3, axis=0) - curve
            cost = jnp.hypot(*(curve - here).T) + 0.005 * heading @ behind
            return curve[(cost.argmin() + 1 + jnp.arange(30)) % len(curve)] - here

        return jax.vmap(one)(patches)


def walk(points, clicks, *, steps=10, largest=40.0):
    lengths = np.concatenate([[0], np.hypot(*np.diff(points, axis=0).T).cumsum()])
    curve = [np.interp(np.linspace(0, lengths[-1], 300, False), lengths, x) for x in points.T]
    method = WalkMethod(FollowsCurve(), CellScale(2, 30.0, largest, 100, 300), 16, steps, 2)
    frame = np.moveaxis(np.indices((200, 220)), 0, -1)
    return run(method, np.float32(curve).T, frame, clicks)


TURN = np.linspace(0, 2 * np.pi, 400)
CIRCLE = np.stack([100 - 45 * np.sin(TURN), 110 + 45 * np.cos(TURN)], axis=1)


@pytest.mark.parametrize("steps", [3, 10, 25])
@pytest.mark.parametrize("click", [(55, 110), (100, 161), (110, 100)], ids=["on", "off", "inside"])
def test_a_walk_closes_on_its_curve_with_no_spike(steps, click):
    labels, (trace,) = walk(CIRCLE, [click], steps=steps)
    rows, cols = np.indices(labels.shape)
    assert (trace.status, trace.area) == ("ok", np.count_nonzero(labels))
    assert iou(labels == 1, np.hypot(rows - 100, cols - 110) <= 45.4) > 0.99
    assert np.abs(np.hypot(*(trace.outline - (110, 100)).T) - 45).max() < 1.5
    assert np.abs(trace.outline - np.roll(trace.outline, 1, axis=0)).max() == 1


def test_failed_walks_are_named_and_not_filled():
    eight = np.stack([100 + 20 * np.sin(2 * TURN), 110 + 50 * np.cos(TURN)], axis=1)
    away = np.stack([np.linspace(20, 900, 9), np.full(9, 50)], axis=1)
    for status, (labels, (trace,)) in {
        "crossing": walk(eight, [(100, 160)]),
        "open": walk(away, [(20, 50)]),
        "leaking": walk(CIRCLE, [(55, 110)], largest=10.0),
    }.items():
        assert (trace.status, trace.label, labels.any()) == (status, 0, False)
        assert len(trace.outline) > 50


@dataclasses.dataclass(frozen=True)
class MarksItsShade:
    """Marks all that is as bright as the marker's pixel."""

    def apply(self, variables, crops):
        def one(crop):
            shade = crop[..., 0].ravel()[crop[..., 1:].sum(axis=-1).argmax()]
            return jnp.where(
                abs(crop[..., :1] - shade) < abs(shade - crop[..., 0].min()) / 2, 9, -9
            )

        return jax.vmap(one)(crops).astype(float)


REGION = RegionMethod(MarksItsShade(), CellScale(1, 15.0, 20.0, 80, 160), 64, 8, 3)


def shapes(size):
    rows, cols = np.indices(size)
    ring = np.hypot(rows - 60, cols - 200)
    return {
        (60, 60): np.hypot(rows - 60, cols - 60) < 8,
        (200, 150): np.hypot(rows - 200, (cols - 120) / 1.3) < 40,  # Larger than the first crop
        (60, 182): (ring < 26) & (ring > 12) & (cols < 210),
        (size[0] - 1, size[1] - 1): np.hypot(rows - size[0], cols - size[1] + 8) < 22,
    }


@pytest.mark.parametrize("size", [(300, 330), (1500, 2300)])
def test_the_crop_finds_small_large_concave_and_cut_cells(size):
    cells = shapes(size)
    labels, traces = run(REGION, {}, sum(cells.values())[..., None], list(cells))
    assert [trace.status for trace in traces] == ["ok"] * 4
    for id, mask in enumerate(cells.values(), start=1):
        assert iou(labels == id, mask) > 0.95


def test_a_region_without_an_end_is_leaking():
    frame = np.zeros((600, 600, 1))
    frame[280:320] = 1
    labels, (trace,) = run(REGION, {}, np.tile(frame, (1, 2, 1)), [(300, 600)])
    assert (trace.status, labels.any()) == ("leaking", False)


def test_new_sizes_and_numbers_of_clicks_compile_nothing_and_copy_only_explicitly(compiles):
    run(REGION, {}, np.ones((40, 40, 1)), [(5, 5)])
    compiles.clear()
    with jax.transfer_guard("disallow"):
        for size, count in [((37, 53), 3), ((1100, 90), 1), ((64, 64), 130)]:
            frame = np.zeros((*size, 1))
            frame[10:25, 10:25] = 1
            _, traces = run(REGION, {}, frame, [(15, 15)] * count)
            assert [trace.status for trace in traces] == ["ok"] + ["duplicate"] * (count - 1)
    assert not compiles


def square(left, *, odds=1.0, confidence=0.9, strength=1.0):
    claim, corner = np.full((10, 10), strength), np.array([0, left])
    return Candidate(outline_of(claim > 0) + corner, "", confidence, corner, claim, odds)


def verdicts(*options, apart=0):
    labels = np.zeros((10, 40), np.uint16)
    clicks = np.arange(len(options))[:, None] * [0, apart]
    traces = resolve(options, clicks, labels, min_confidence=0.8)
    return [trace.status for trace in traces], labels[0, ::10].tolist()


def test_clicks_share_out_the_cells():
    # A click on a shared edge gives way to one that can only mean its cell, also in a chain.
    on_edge = [[square(10), square(0, odds=0.5)], [square(20), square(10, odds=0.5)]]
    assert verdicts(*on_edge, [square(20)]) == (["ok"] * 3, [1, 2, 3, 0])
    # Alone, it takes its own side, but is flagged.
    assert verdicts(on_edge[0]) == (["uncertain"], [0, 1, 0, 0])
    # A remote chance does not turn a double click into two cells.
    twice = [square(10), square(0, odds=0.01)]
    assert verdicts(twice, twice) == (["ok", "duplicate"], [0, 1, 0, 0])
    # Clicks at opposite ends may mean two cells that were seen as one.
    assert verdicts(twice, twice, apart=8)[0] == ["uncertain", "duplicate"]
    # Three clicks that could all move on by one cell are all in doubt.
    ring = [[square(10 * i), square(10 * ((i + 1) % 3), odds=0.9)] for i in range(3)]
    assert verdicts(*ring) == (["uncertain"] * 3, [1, 2, 3, 0])
    # A click far outside does not take a cell from one inside.
    assert verdicts([square(0, odds=0.02)], [square(0)]) == (["duplicate", "ok"], [2, 0, 0, 0])


def test_the_stronger_claim_gets_an_overlap_and_the_loser_is_flagged():
    labels = np.zeros((10, 20), np.uint16)
    options = [[square(0)], [square(7, strength=2)]]
    traces = resolve(options, np.zeros((2, 2)), labels, min_confidence=0.8)
    assert labels[0].tolist() == [1] * 7 + [2] * 10 + [0] * 3
    assert [(trace.status, trace.area) for trace in traces] == [("uncertain", 70), ("ok", 100)]


def test_two_clicks_on_either_side_of_a_neck_get_a_part_each():
    rows, cols = np.indices((24, 44))
    left, right = (np.hypot(rows - 12, cols - x) < 11 for x in (12, 31))
    both = Candidate(np.zeros((1, 2), int), "", 0.95, np.zeros(2, int), 1.0 * (left | right))
    for clicks, parts in (
        ([(12, 42), (2, 10)], (right, left)),
        ([(2, 10), (22, 10)], [left | right]),
    ):
        labels = np.zeros(rows.shape, int)
        traces = resolve([[both], [both]], np.array(clicks), labels, min_confidence=0.8)
        assert [t.status for t in traces if t.label] == ["uncertain"] * len(parts)
        for label, part in enumerate(parts, start=1):
            assert ((labels == label) != part).sum() < 20
