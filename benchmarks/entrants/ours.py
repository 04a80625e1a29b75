"""siamjax's entrants. The first in a race leaves its inputs and weights for the others."""

import dataclasses
import functools
import json
import math
import tempfile
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict

import siamjax
from siamjax import augment, memory, runtime
from siamjax.api.plans import plan_training
from siamjax.data.cells import find_cells
from siamjax.io.pairs import read_pairs
from siamjax.io.read import list_images
from siamjax.synthetic import cell_sheet, loose_cells
from siamjax.training.optimizers import make_optimizer
from siamjax.training.step import Example, Task, init_state, train_step

(_HOLD := memory.holding_all()).__enter__()  # As in training
KEY = jax.random.key(0)


def _plan(preset):
    """A preset on synthetic 512 x 512 images."""
    config = siamjax.load_config(preset)
    if config.data.boundaries:
        images, labels = cell_sheet(frames=3, size=512)
    else:
        cases = [loose_cells(size=512, count=30, diameter=40, seed=seed) for seed in range(3)]
        images, labels = map(np.stack, zip(*cases, strict=True))
    return config, plan_training(config, read_pairs(images, labels), Path(), print)


def _stepper(config, task, data, variables=None):
    optimizer = make_optimizer(**config.optimizer, steps=config.train.steps)
    state = runtime.run_once(functools.partial(init_state, task, optimizer), data, KEY)
    state = state._replace(variables=variables or state.variables)
    options = {"batch_size": config.train.batch_size, "average": config.train.average}
    step = functools.partial(train_step, task=task, optimizer=optimizer, **options)
    step = runtime.jit(step, donate_argnums=0)

    def job(_):
        nonlocal state
        state, loss = jax.block_until_ready(step(state, data, KEY))
        return loss

    return job


def _operations(module, variables, inputs):
    """The floating-point operations of a forward pass by the direct method."""
    total = 0

    def count(call, args, kwargs, context):
        nonlocal total
        y = call(*args, **kwargs)
        if type(context.module).__name__ in ("ConvBlock", "UpConv", "Dense"):
            weights = jax.tree.leaves(context.module.variables["params"])
            places = math.prod(args[0].shape[:-1])
            total += 2 * places * sum(x.size for x in weights if x.ndim > 1)
        return y

    with nn.intercept_methods(count):
        jax.eval_shape(lambda *args: module.apply(*args), variables, *inputs)
    return total


def network(folder, preset, train, precision=None):
    """A preset's network without dropout on one ready batch. It trains on a squared error."""
    config, plan = _plan(preset)
    module = plan.task.module
    changes = {"dropout": 0.0} if hasattr(module, "dropout") else {}
    module = module.clone(**changes, **({"precision": precision} if precision else {}))
    rng, example = np.random.default_rng(0), jax.eval_shape(plan.task.draw, plan.feed(0), KEY, 0)
    inputs = [rng.random((config.train.batch_size, *x.shape), np.float32) for x in example.inputs]

    def random_like(x):
        if x.ndim == 1:
            return rng.uniform(0.5, 1, x.shape).astype(np.float32) / (1 if module.batch_norm else 9)
        return rng.standard_normal(x.shape, np.float32) / math.sqrt(math.prod(x.shape[:-1]))

    variables = jax.tree.map(random_like, jax.eval_shape(module.init, KEY, *inputs))
    targets = rng.random(jax.eval_shape(module.apply, variables, *inputs).shape, np.float32)
    if not (folder / "case.json").exists():
        settings = {field.name: getattr(module, field.name) for field in dataclasses.fields(module)}
        work = _operations(module, variables, inputs) * (3 if train else 1)
        case = {"module": settings, "optimizer": config.optimizer.to_dict(), "operations": work}
        (folder / "case.json").write_text(json.dumps(case))
        arrays = {
            k: v for part in variables.values() for k, v in flatten_dict(part, sep=".").items()
        }
        np.savez(folder / "weights.npz", **arrays)
        np.savez(folder / "batch.npz", inputs=inputs, targets=targets)
    variables, inputs, targets = jax.device_put((variables, inputs, targets))
    if not train:
        forward = runtime.jit(module.apply, frugal=True)
        return lambda _: np.asarray(forward(variables, *inputs))
    task = Task(
        module,
        lambda data, _, index: jax.tree.map(lambda x: x[index % len(x)], data),
        lambda outputs, targets: (((outputs - targets) ** 2).sum(), float(targets.size)),
    )
    return _stepper(config, task, Example(tuple(inputs), targets), variables)


def whole_step(_, preset):
    """The step that `train` runs, with sampling, augmentation, dropout and the preset's loss."""
    config, plan = _plan(preset)
    return _stepper(config, plan.task, plan.feed(0))


def sampling(_, preset):
    config, plan = _plan(preset)
    draw, data = runtime.jit(jax.vmap(plan.task.draw, (None, None, 0))), plan.feed(0)
    indices = jnp.arange(config.train.batch_size)
    return lambda _: jax.block_until_ready(draw(data, KEY, indices)).inputs[0]


def egt(folder, sigma, alpha):
    """Two frames and a label, with sigma and alpha traced."""
    images, labels = cell_sheet(frames=2, size=512)
    np.save(folder / "planes.npy", planes := np.float32([*images, labels[0]]) / 255)
    stride = augment.Augmentation(sigma=(sigma, sigma)).stride

    @runtime.jit
    def warp(planes, sigma, alpha):
        field = augment.egt_field(planes[0], sigma=sigma, alpha=alpha, beta=alpha, stride=stride)
        return jax.vmap(lambda plane: augment.deform(plane, field, stride=stride))(planes)

    arguments = jax.device_put((planes, sigma, alpha))
    return lambda _: warp(*arguments).block_until_ready()


def product(_):
    """Two 2048 x 2048 matrices."""
    multiply, matrix = runtime.jit(jnp.matmul), jnp.ones((2048, 2048))
    return lambda _: multiply(matrix, matrix).block_until_ready()


def objects(folder, run, images):
    """From an image file to its result files, with a loaded model."""
    model, files = siamjax.load(run), list_images(Path(images))
    (folder / "case.json").write_text(json.dumps({"files": list(map(str, files))}))

    def job(turn):
        out = tempfile.mkdtemp(dir=folder)  # In a folder that has them, results are not remade.
        return len(siamjax.predict(model, files[turn % len(files)], out, progress=False))

    return job


def outline(folder, run, images):
    """From an image and a simulated click on its first cell's centre to the outline."""
    tracer, pairs = siamjax.load(run), [pair for pair in read_pairs(images, None) if pair[1]]
    frames = [image.frame(0) for image, _ in pairs]
    clicks = [find_cells(label.frame(0)[..., 0])[0].centre[::-1] for _, label in pairs]
    np.savez(folder / "clicks.npz", frames=frames, clicks=clicks)

    def job(turn):
        index = turn % len(frames)
        return tracer.trace(frames[index], [clicks[index]], axes="YXC")

    return job
