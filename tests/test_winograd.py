"""The fast convolution and its gradients, against SciPy's and XLA's direct ones."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

from siamjax import runtime
from siamjax.models import UNet, layers, winograd

MODES = {"zero": "constant", "reflect": "reflect"}


def normal(*shapes):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


@pytest.fixture(autouse=True)
def full_precision():
    with jax.default_matmul_precision("highest"):
        yield


@pytest.mark.parametrize("padding", ["zero", "reflect", "valid"])
@pytest.mark.parametrize(
    ("shape", "strip", "biased"),
    [((2, 8, 12, 3), 0, False), ((2, 29, 7, 3), 4, True), ((6, 5, 4, 2), 4, True)],
    ids=["whole", "strips of rows", "groups of images"],
)
def test_values_and_gradients(monkeypatch, padding, shape, strip, biased):
    if strip:
        for name, value in {"_UNCUT_VALUES": 0, "_STRIP_VALUES": 0, "_STRIP_TILES": strip}.items():
            monkeypatch.setattr(winograd, name, value)
        assert np.prod(winograd._Strips.of(shape[:3], 5).grid) > 1
    x, kernel, bias = normal(shape, (3, 3, shape[3], 5), (5,))
    arguments = x, kernel, bias if biased else None

    def with_gradients(convolve, *arguments):
        y, back = jax.vjp(lambda *a: convolve(*a, padding), *arguments)
        return y, back(jnp.cos(jnp.arange(y.size)).reshape(y.shape))

    run = runtime.jit(with_gradients, static_argnums=0)
    found, direct = run(winograd.convolve, *arguments), run(layers.convolve, *arguments)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), found, direct)

    if padding != "valid":
        x = np.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)), MODES[padding])
    expected = [signal.correlate(x, kernel[None, ..., n], "valid")[..., 0] for n in range(5)]
    expected = np.stack(expected, axis=-1)
    expected = np.maximum(expected + bias, 0) if biased else expected
    np.testing.assert_allclose(found[0], expected, atol=1e-4)


@given(st.integers(1, 40), st.integers(2, 3000), st.integers(2, 3000), st.integers(16, 2048))
def test_strips_cover_the_batch_with_less_than_one_to_spare(count, height, width, channels):
    strips = winograd._Strips.of((count, height, width), channels)
    groups, bands = strips.grid
    assert groups * strips.images == count
    assert (bands - 1) * strips.rows < height <= bands * strips.rows
    assert strips.images == 1 or bands == 1  # Or the strips would not join by a reshape.


def test_gradients_of_each_example_under_a_plain_jit_and_vmap():
    module, (images,) = UNet(widths=(16, 16), dropout=0.0), normal((2, 1, 24, 24, 1))
    variables = runtime.run_once(module.init, jax.random.key(0), images[0])
    slope = jax.grad(lambda variables, x: (module.apply(variables, x) ** 2).mean())
    both = jax.jit(jax.vmap(slope, (None, 0)))(variables, images)
    second = runtime.jit(slope)(variables, images[1])
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a[1], b, atol=1e-4), both, second)
