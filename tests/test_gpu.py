"""A GPU gives what the CPU gives. All other tests also run on a GPU if JAX has one."""

import jax
import numpy as np
import pytest

import siamjax
from siamjax import augment
from siamjax.models import SiamUNet

pytestmark = pytest.mark.skipif(jax.default_backend() != "gpu", reason="needs a GPU")


def on_both(function, *arguments):
    devices = jax.devices()[0], jax.devices("cpu")[0]
    return [jax.device_get(jax.jit(function)(*jax.device_put(arguments, d))) for d in devices]


def test_the_warp_keeps_full_precision(movie):
    def warp(image):
        field = augment.egt_field(image, sigma=8, alpha=200, beta=-200, stride=2)
        return augment.deform(image, field, stride=2)

    np.testing.assert_allclose(*on_both(warp, movie[0][0] / np.float32(255)), atol=1e-4)


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 5e-3), ("bfloat16", 5e-2)])
def test_gradients(movie, precision, tolerance):
    module = SiamUNet(widths=(16, 32), precision=precision)
    frames = movie[0][:2, None, ..., None] / np.float32(255)
    slope = jax.grad(lambda variables, frames: (module.apply(variables, *frames) ** 2).mean())
    results = on_both(slope, module.init(jax.random.key(0), *frames), frames)
    gpu, cpu = (np.concatenate([x.ravel() for x in jax.tree.leaves(tree)]) for tree in results)
    assert np.linalg.norm(gpu - cpu) < tolerance * np.linalg.norm(cpu)


def test_a_mixed_precision_run_learns(tiny_config, movie, tmp_path):
    config = tiny_config({"model.precision": "bfloat16"})
    model = siamjax.train(config, tmp_path, images=movie[0], labels=movie[1], progress=False)
    assert model.module.precision == "bfloat16"
    assert ((model.predict(movie[0]) > 0.5) == (movie[1] > 0)).mean() > 0.7
