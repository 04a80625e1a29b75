"""The paper presets against PyTorch: outputs, dropout, gradients and SGD steps."""

import functools

import flax.linen as nn
import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

import siamjax
from siamjax import runtime
from siamjax.api.loading import build_module
from siamjax.training.optimizers import make_optimizer
from siamjax.training.segmentation import cross_entropy
from siamjax.training.step import Example, Task, TrainState, train_step

torch = pytest.importorskip("torch", reason="needs the torch extra")
from torch_reference import ThesisNet, thesis_loss  # noqa: E402


@pytest.fixture(autouse=True)
def full_precision():
    with jax.default_matmul_precision("highest"):
        yield


def torch_layout(params):
    result = {}
    for path, value in flatten_dict(params, sep=".").items():
        value = np.array(value)
        if value.ndim == 4:
            value = value.transpose((2, 3, 0, 1) if path.startswith("upconv") else (3, 2, 0, 1))
        result[path.replace("kernel", "weight")] = torch.from_numpy(value)
    return result


def channels_first(array):
    return torch.from_numpy(np.array(array)).permute(0, 3, 1, 2)


def assert_close(ours, theirs, tolerance):
    assert ours.keys() == theirs.keys()
    for name, value in theirs.items():
        assert (ours[name] - value).norm() <= tolerance * value.norm(), name


@pytest.fixture(params=["isbi_unet", "isbi_siamunet"])
def twins(request):
    config = siamjax.load_config(request.param)
    module, rng = build_module(config, 2), np.random.default_rng(0)
    frames = tuple(rng.random((module.frames, 1, 32, 48, 1), np.float32))

    def random_like(x):  # Biases too, so that a misplaced one shows
        spread = np.sqrt(2 / np.prod(x.shape[:-1])) if x.ndim > 1 else 0.05
        return rng.standard_normal(x.shape, np.float32) * np.float32(spread)

    variables = jax.tree.map(random_like, jax.eval_shape(module.init, jax.random.key(0), *frames))
    net = ThesisNet(siamese=module.frames == 2)
    net.load_state_dict(torch_layout(variables["params"]))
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
    torch.testing.assert_close(channels_first(logits), expected, atol=1e-4, rtol=1e-4)


def test_gradients_and_sgd_steps_match(twins):
    config, module, variables, net, frames = twins
    labels = (np.random.default_rng(1).random((1, 32, 48)) > 0.22).astype(np.int64)
    weights = np.where(labels, 1, config.loss.membrane_weight).astype(np.float32)
    example = jax.tree.map(lambda x: x[0], Example(frames, (labels, weights)))
    task = Task(module.clone(dropout=0.0), lambda data, key, index: data, cross_entropy)
    optimizer = make_optimizer(**config.optimizer, steps=config.train.steps)
    step = runtime.jit(functools.partial(train_step, task=task, optimizer=optimizer, batch_size=1))
    state = TrainState(np.int32(0), variables, variables, optimizer.init(variables["params"]))

    sgd = torch.optim.SGD(net.parameters(), lr=0.001, momentum=0.99)
    start = torch_layout(variables["params"])
    for index in range(4):
        state, loss = step(state, example, jax.random.key(0))
        sgd.zero_grad()
        expected = thesis_loss(net(*map(channels_first, frames), masks={}), torch.tensor(labels))
        expected.backward()
        sgd.step()
        assert loss == pytest.approx(expected.item(), rel=1e-4)
        if index == 0:  # The momentum now holds the gradient.
            gradients = torch_layout(state.optimizer[1][0].trace)
            assert_close(gradients, {n: p.grad for n, p in net.named_parameters()}, 2e-3)

    def moved(params):
        return {name: params[name] - value for name, value in start.items()}

    assert_close(moved(torch_layout(state.variables["params"])), moved(net.state_dict()), 1e-2)
