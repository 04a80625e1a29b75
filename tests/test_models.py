import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import siamjax
from siamjax import runtime
from siamjax.api.building import build_module
from siamjax.models import SiamUNet, UNet
from siamjax.models.layers import UpConv, depth_to_space, max_pool, space_to_depth


def shapes(module, shape):
    inputs = [jax.ShapeDtypeStruct(shape, jnp.float32)] * module.frames
    return jax.eval_shape(module.init_with_output, jax.random.key(0), *inputs)


@pytest.mark.parametrize(
    ("preset", "default", "count"),
    [("isbi_unet", UNet(), 31_030_658), ("isbi_siamunet", SiamUNet(), 40_433_474)],
)
def test_paper_presets_have_the_thesis_parameter_counts(preset, default, count):
    module = build_module(siamjax.load_config(preset), 2)
    logits, variables = shapes(module, (1, 512, 512, 1))
    assert module == default
    assert sum(leaf.size for leaf in jax.tree.leaves(variables)) == count
    assert logits.shape == (1, 512, 512, 2)


def test_the_unpadded_network_has_the_sizes_of_the_original_unet():
    assert shapes(UNet(padding="valid"), (1, 572, 572, 1))[0].shape == (1, 388, 388, 2)


@settings(max_examples=20)
@given(
    kind=st.sampled_from([UNet, SiamUNet]),
    size=st.tuples(st.integers(1, 70), st.integers(1, 70)),
    channels=st.integers(1, 4),
    classes=st.integers(2, 5),
    padding=st.sampled_from(["reflect", "zero", "valid"]),
    stem=st.integers(1, 3),
    levels=st.integers(2, 4),
)
def test_any_size_channels_and_classes(kind, size, channels, classes, padding, stem, levels):
    module = kind(classes, (2,) * levels, padding, stem=stem)
    logits, _ = shapes(module, (2, *(side + 2 * module.margin for side in size), channels))
    assert logits.shape == (2, *size, classes)


def test_the_unpadded_output_lies_over_the_middle_of_the_input():
    padded, unpadded = (UNet(2, (4, 4), padding, stem=2) for padding in ("zero", "valid"))
    image = np.random.default_rng(0).random((1, 64, 64, 1), np.float32)
    variables = runtime.run_once(padded.init, jax.random.key(0), image)
    whole, middle = (runtime.jit(m.apply)(variables, image) for m in (padded, unpadded))
    assert unpadded.margin == 16
    np.testing.assert_allclose(middle, whole[:, 16:-16, 16:-16], atol=1e-5)


def test_weights_start_as_plain_gaussians_and_biases_as_zero():
    image = jnp.zeros((1, 8, 8, 1))
    params = runtime.run_once(UNet(widths=(64, 128)).init, jax.random.key(0), image)["params"]
    for layer, fan_in in [(params["bottom"]["conv1"], 9 * 128), (params["upconv0"], 4 * 128)]:
        scaled = layer["kernel"] / np.sqrt(2 / fan_in)
        assert scaled.std() == pytest.approx(1, abs=0.02)
        assert np.abs(scaled).max() > 3.5  # Not truncated
        assert not layer["bias"].any()


def test_fast_layers_equal_the_stock_ones():
    import flax.linen as nn

    x = np.random.default_rng(0).normal(size=(2, 6, 4, 3)).astype(np.float32)
    np.testing.assert_array_equal(max_pool(x), nn.max_pool(x, (2, 2), (2, 2)))
    np.testing.assert_array_equal(depth_to_space(space_to_depth(x, 2), 2), x)
    params = UpConv(5).init(jax.random.key(0), x)["params"]
    flipped = {"kernel": params["kernel"][::-1, ::-1], "bias": params["bias"]}
    with jax.default_matmul_precision("highest"):
        stock = nn.ConvTranspose(5, (2, 2), (2, 2)).apply({"params": flipped}, x)
        np.testing.assert_allclose(UpConv(5).apply({"params": params}, x), stock, atol=1e-5)


def test_a_compiler_without_the_cpu_option_still_works(monkeypatch):
    monkeypatch.setattr(runtime, "_CPU_OPTIONS", {"xla_no_such_option": ""})
    assert runtime.compiler_options.__wrapped__() == {}
