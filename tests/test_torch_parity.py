"""The networks against PyTorch: outputs, dropout, gradients and SGD steps."""

import dataclasses
import functools

import flax.linen as nn
import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

import siamjax
from siamjax import runtime
from siamjax.api.building import build_module
from siamjax.models import CoMBO, SiamUNet
from siamjax.training.optimizers import make_optimizer
from siamjax.training.segmentation import cross_entropy
from siamjax.training.step import Example, Task, TrainState, train_step

torch = pytest.importorskip("torch", reason="needs the torch extra")
from benchmarks.torch_networks import UNet, channels_first, torch_layout, twin  # noqa: E402

THESIS = {"classes": 2, "widths": (64, 128, 256, 512, 1024), "stem": 1}


@pytest.fixture(autouse=True)
def full_precision():
    with jax.default_matmul_precision("highest"):
        yield


def weights(variables):
    return {k: v for part in variables.values() for k, v in flatten_dict(part, sep=".").items()}


def thesis_loss(logits, labels):
    """Membrane (class 0) five times, averaged over the pixels."""
    weight, logits = torch.tensor([5.0, 1.0]), logits.permute(0, 3, 1, 2)
    return torch.nn.functional.cross_entropy(logits, labels, weight, reduction="none").mean()


def in_torch(params):
    return torch_layout(weights({"params": params}))


def assert_close(ours, theirs, tolerance):
    assert ours.keys() == theirs.keys()
    for name, value in theirs.items():
        assert (ours[name] - value).norm() <= tolerance * value.norm(), name


def random_variables(module, inputs):
    rng = np.random.default_rng(2)

    def random_like(path, x):  # Biases too, so that a misplaced one shows
        spread = np.sqrt(2 / np.prod(x.shape[:-1])) if x.ndim > 1 else 0.05
        offset = path[-1].key in ("scale", "var")
        return rng.standard_normal(x.shape, np.float32) * np.float32(spread) + offset

    shapes = jax.eval_shape(module.init, jax.random.key(0), *inputs)
    return jax.tree.map_with_path(random_like, shapes)


@pytest.fixture(params=["isbi_unet", "isbi_siamunet"])
def twins(request):
    config = siamjax.load_config(request.param)
    module, rng = build_module(config, 2), np.random.default_rng(0)
    frames = tuple(rng.random((module.frames, 1, 32, 48, 1), np.float32))

    variables = random_variables(module, frames)
    net = UNet(1, **THESIS, previous_width=module.frames - 1, padding="reflect", batch_norm=False)
    net.load_state_dict(in_torch(variables["params"]))
    return config, module, variables, net, frames


@pytest.mark.parametrize("train", [False, True])
def test_outputs_match(twins, train):
    _, module, variables, net, frames = twins
    logits, captured = runtime.jit(
        functools.partial(
            module.apply,
            train=train,
            rngs={"dropout": jax.random.key(1)},
            capture_intermediates=lambda layer, _: isinstance(layer, nn.Dropout) and train,
        )
    )(variables, *frames)
    masks = {
        name: 2.0 * channels_first(calls["__call__"][0] != 0)
        for name, calls in captured.get("intermediates", {}).items()
    }
    assert len(masks) == train * (1 + module.frames)
    expected = net(*map(channels_first, frames), masks=masks).detach()
    torch.testing.assert_close(torch.tensor(np.array(logits)), expected, atol=1e-4, rtol=1e-4)


def test_gradients_and_sgd_steps_match(twins):
    config, module, variables, net, frames = twins
    labels = (np.random.default_rng(1).random((1, 32, 48)) > 0.22).astype(np.int64)
    emphasis = np.where(labels, 1, config.loss.membrane_weight).astype(np.float32)
    example = jax.tree.map(lambda x: x[0], Example(frames, (labels, emphasis)))
    task = Task(module.clone(dropout=0.0), lambda data, key, index: data, cross_entropy)
    optimizer = make_optimizer(**config.optimizer, steps=config.train.steps)
    step = runtime.jit(functools.partial(train_step, task=task, optimizer=optimizer, batch_size=1))
    state = TrainState(np.int32(0), variables, variables, optimizer.init(variables["params"]))

    sgd = torch.optim.SGD(net.parameters(), lr=0.001, momentum=0.99)
    start = in_torch(variables["params"])
    for index in range(4):
        state, loss = step(state, example, jax.random.key(0))
        sgd.zero_grad()
        expected = thesis_loss(net(*map(channels_first, frames), masks={}), torch.tensor(labels))
        expected.backward()
        sgd.step()
        assert loss == pytest.approx(expected.item(), rel=1e-4)
        if index == 0:  # The momentum now holds the gradient.
            gradients = in_torch(state.optimizer[1][0].trace)
            assert_close(gradients, {n: p.grad for n, p in net.named_parameters()}, 2e-3)

    def moved(params):
        return {name: params[name] - value for name, value in start.items()}

    # The first layer moves by only a few units in the last place.
    assert_close(moved(in_torch(state.variables["params"])), moved(net.state_dict()), 4e-2)


@pytest.mark.parametrize("train", [False, True])
@pytest.mark.parametrize(
    "module",
    [SiamUNet(3, (16, 24), "zero", 0.0, True, 2, previous_width=0.5), CoMBO((16, 24))],
    ids=["batch norm and a stem", "CoMBO"],
)
def test_other_networks_match(module, train):
    inputs = np.random.default_rng(0).random((getattr(module, "frames", 1), 3, 32, 32, 2), "f4")
    variables = random_variables(module, inputs)
    net = twin(dataclasses.asdict(module), weights(variables), inputs.shape[1:]).train(train)
    apply = functools.partial(module.apply, train=train, mutable=["batch_stats"])
    expected = net(*map(channels_first, inputs)).detach()
    np.testing.assert_allclose(runtime.jit(apply)(variables, *inputs)[0], expected, atol=1e-4)
