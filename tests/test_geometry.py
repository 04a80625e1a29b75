import itertools

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from matplotlib.path import Path as Polygon
from scipy import ndimage
from skimage import draw

from siamjax.imaging.geometry import centre_and_radius, fill, outline_of, signed_area, tangled_share
from siamjax.imaging.scaling import bin_frame
from siamjax.tracing.canvas import LANES, Tiling
from siamjax.tracing.walk import bresenham


def chain(*corners):
    """The pixels of a closed polygon."""
    ends = itertools.pairwise([*corners, corners[0]])
    return np.concatenate([np.transpose(draw.line(*a, *b))[:-1] for a, b in ends])


@given(arrays(bool, (9, 11)).filter(np.any))
def test_filling_an_outline_gives_back_its_mask(pixels):
    parts = ndimage.label(pixels, np.ones((3, 3)))[0]
    mask = ndimage.binary_fill_holes(parts == 1)
    outline = outline_of(mask)
    assert np.abs(outline - np.roll(outline, 1, axis=0)).max() <= 1
    assert set(map(tuple, outline)) == set(
        map(tuple, np.argwhere(mask & ~ndimage.binary_erosion(mask)))
    )
    corner, filled = fill(outline)
    np.testing.assert_array_equal(np.argwhere(filled) + corner, np.argwhere(mask))
    assert tangled_share(outline) == 0


def test_outlines_run_counter_clockwise_on_screen():
    outline = outline_of(np.ones((3, 3), bool))
    ring = [(0, 0), (1, 0), (2, 0), (2, 1), (2, 2), (1, 2), (0, 2), (0, 1)]  # Down the left side
    start = outline.tolist().index([0, 0])
    np.testing.assert_array_equal(np.roll(outline, -start, axis=0), ring)
    assert signed_area(outline) == 4


def test_a_concave_outline_is_filled_as_a_polygon():
    corners = [(0, 0), (30, 0), (30, 30), (20, 30), (20, 10), (10, 10), (10, 30), (0, 30)]
    _, mask = fill(chain(*corners))
    inside = Polygon(corners).contains_points(np.argwhere(np.ones((31, 31))), radius=0.1)
    np.testing.assert_array_equal(mask.ravel(), inside)


def test_loops_count_as_tangled():
    square = chain((0, 0), (20, 0), (20, 20), (0, 20))
    assert tangled_share(square[::-1]) == tangled_share(np.concatenate([square, square])) == 1
    assert tangled_share(chain((0, 0), (20, 20), (20, 0), (0, 20))) == pytest.approx(0.5, abs=0.03)


def test_the_radius_of_a_disc():
    grid = np.indices((101, 121))
    centre, radius = centre_and_radius(np.hypot(grid[0] - 50, grid[1] - 60) <= 40, grid)
    assert (*centre, radius) == pytest.approx((50, 60, 40 / 3**0.25), abs=0.05)


@given(arrays(int, (4, 2), elements=st.integers(-9, 9)))
def test_bresenham_equals_scikit_image(corners):
    lines = [np.transpose(draw.line(*a, *b))[1:] for a, b in itertools.pairwise(corners)]
    expected = np.concatenate(lines)[:30]
    pixels, count = bresenham(jnp.asarray(corners), 30)
    np.testing.assert_array_equal(np.asarray(pixels)[: int(count)], expected)


@given(st.integers(1, 150), st.integers(1, 150), st.integers(1, 3), st.integers(0, 99))
def test_each_click_gets_one_canvas_with_its_surroundings(height, width, binning, seed):
    rng, tiling = np.random.default_rng(seed), Tiling(16, binning)
    frame = rng.random((height, width, 1), np.float32)
    points = rng.uniform(0, (height - 1, width - 1), (LANES + 20, 2))
    whole, seen = bin_frame(frame, binning), []
    for members, corner, canvas in tiling.cut(frame, points):
        seen += members.tolist()
        size = np.asarray(canvas.size)
        assert len(members) <= LANES
        assert canvas.pixels.shape == (16, 16, 1)
        assert (corner <= np.maximum(points[members] - tiling.reach, 0)).all()
        assert (corner + size >= np.minimum(points[members] + tiling.reach, (height, width))).all()
        box = tuple(map(slice, corner // binning, -(-(corner + size) // binning)))
        rows, cols, _ = whole[box].shape
        np.testing.assert_allclose(np.asarray(canvas.pixels)[:rows, :cols], whole[box], atol=1e-6)
    assert sorted(seen) == list(range(len(points)))


@pytest.mark.parametrize("binning", [1, 2, 3])
def test_a_binned_canvas_is_read_in_the_frames_own_pixels(binning):
    frame = np.moveaxis(np.indices((30, 36), np.float32), 0, -1)
    ((_, _, canvas),) = Tiling(64, binning).cut(frame, np.zeros((1, 2)))
    coords = jnp.array([[[4.25, -7.0, 33.0]], [[20.5, 9.0, 40.0]]])
    np.testing.assert_allclose(canvas.read(coords)[0], [[4.25, 20.5], [7, 9], [25, 30]], atol=1e-5)
    assert canvas.covers(coords).tolist() == [[True, False, False]]
