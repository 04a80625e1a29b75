"""The shared step and loop, on a task that is no segmentation, and how examples are drawn."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.special import log_softmax
from test_dataset import build

from siamjax.augment import Augmentation
from siamjax.checkpoints import Run
from siamjax.errors import DivergedError
from siamjax.models import SiamUNet
from siamjax.training.feed import make_feed
from siamjax.training.loop import fit
from siamjax.training.optimizers import make_schedule
from siamjax.training.segmentation import cross_entropy, segmentation_task
from siamjax.training.step import Example, Task


class Line(nn.Module):
    @nn.compact
    def __call__(self, x, *, train=False):
        return nn.Dense(1, name="line")(x)


def draw_point(slope, key, index):
    x = jax.random.normal(jax.random.fold_in(key, index), (1,))
    return Example((x,), slope * x + 1)


LINE = Task(Line(), draw_point, lambda y, target: (((y - target) ** 2).sum(), y.size))


def fit_line(folder, *, task=LINE, validate=None, **options):
    """Returns the run, and the slope at each validation."""
    slopes = {}

    def record(variables, step):
        slopes[step] = float(variables["params"]["line"]["kernel"][0, 0])
        return {"val_loss": validate[step]} if validate else {}

    options = {"seed": 0, "steps": 6, "validate_every": 2, "batch_size": 8} | options
    fit(task, lambda _: 3.0, optax.sgd(0.05, 0.5), Run(folder), record, progress=False, **options)
    return Run(folder), slopes


def test_another_kind_of_task_trains_in_the_same_loop(tmp_path):
    run, slopes = fit_line(tmp_path, steps=60, validate_every=60)
    assert slopes[60] == pytest.approx(3, abs=1e-3)
    assert run.steps() == {"best": 60, "latest": 60}


def test_accumulated_batches_equal_one_large_batch(tmp_path):
    _, accumulated = fit_line(tmp_path / "a", batch_size=2, accumulate=4)
    assert accumulated == pytest.approx(fit_line(tmp_path / "b")[1], rel=1e-5)


def test_the_averaged_weights_are_a_running_mean(tmp_path):
    _, raw = fit_line(tmp_path / "a", steps=4, validate_every=1)
    _, averaged = fit_line(tmp_path / "b", steps=4, validate_every=4, average=0.1)
    mean = raw[1]
    for step, decay in [(2, 1 / 11), (3, 0.1), (4, 0.1)]:
        mean = decay * mean + (1 - decay) * raw[step]
    assert averaged[4] == pytest.approx(mean, rel=1e-5)


def test_the_best_and_the_latest_survive_a_resume(tmp_path):
    losses = {2: 0.5, 4: 0.2, 6: 0.9, 8: 0.8, 10: 0.7}
    fit_line(tmp_path, validate=losses)
    run, _ = fit_line(tmp_path, validate=losses, steps=10)
    assert run.steps() == {"best": 4, "latest": 10}
    assert {path.name for path in (tmp_path / "checkpoints").iterdir()} == {"4", "8", "10"}
    assert [row["val_loss"] for row in run.metrics()] == list(losses.values())


@pytest.mark.parametrize("where", ["training", "validation"])
def test_nan_stops_training_and_harms_no_checkpoint(tmp_path, where):
    def draw(slope, key, index):
        return draw_point(jnp.where(index >= 6 * 8, jnp.nan, slope), key, index)

    task = dataclasses.replace(LINE, draw=draw) if where == "training" else LINE
    losses = {2: 0.5, 4: 0.2, 6: 0.9, 8: np.nan}
    with pytest.raises(DivergedError, match="step 6 is intact"):
        fit_line(tmp_path, task=task, validate=losses, steps=20)
    run = Run(tmp_path)
    assert run.steps() == {"best": 4, "latest": 6}
    like = {"weights": Line().init(jax.random.key(0), jnp.zeros((1, 1)))}
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(run.restore(6, like)))


@pytest.mark.parametrize(("name", "late"), [("constant", 2), ("linear", 0.5), ("cosine", 0.2929)])
def test_schedules(name, late):
    rate = make_schedule(name, 2.0, steps=100, warmup=0.2)
    assert [float(rate(step)) for step in (0, 20, 80)] == pytest.approx([0.1, 2, late], abs=1e-4)


def test_the_loss_is_weighted_and_averaged_over_the_pixels_not_ignored():
    rng = np.random.default_rng(0)
    logits, labels = rng.normal(size=(2, 4, 5, 3)), rng.integers(0, 3, (2, 4, 5))
    weights = rng.choice([0.0, 1.0, 5.0], labels.shape)
    losses = -np.take_along_axis(log_softmax(logits, -1), labels[..., None], -1)[..., 0]
    total, count = cross_entropy(logits, (labels, weights))
    assert total / count == pytest.approx((weights * losses)[weights > 0].mean(), rel=1e-5)


def draw_examples(dataset, count, **options):
    task = segmentation_task(SiamUNet(), Augmentation(), **options)
    data = make_feed(dataset, frames=2, patch_size=options.get("patch_size", 0), steps=9, seed=0)(0)
    draw = jax.jit(jax.vmap(task.draw, in_axes=(None, None, 0)))
    return draw(data, jax.random.key(0), jnp.arange(count))


def test_each_epoch_visits_each_training_frame_once_with_its_predecessor():
    marks = np.eye(6, 8, dtype=int)[:, None].repeat(4, axis=1)  # Frame i is bright in column i.
    dataset = build(marks, marks, val_frames=(0, 3))
    batch = draw_examples(dataset, 12)
    frames, previous = (np.argmax(x[:, 0, :, 0], axis=1).reshape(3, 4) for x in batch.inputs)
    assert np.sort(frames).tolist() == [[1, 2, 4, 5]] * 3
    assert len({tuple(epoch) for epoch in frames.tolist()}) > 1
    np.testing.assert_array_equal(previous, frames - 1)
    np.testing.assert_array_equal(*draw_examples(dataset, 4, self_pair=1.0).inputs)


def test_patches_of_a_large_frame_land_on_its_few_labels():
    image = np.random.default_rng(0).integers(0, 2, (700, 900))
    labels = np.full(image.shape, 9)
    labels[600:640, 800:850] = image[600:640, 800:850]
    batch = draw_examples(build(image, labels, ignore_label=9), 8, patch_size=32)
    labels, weights = batch.targets
    assert (weights > 0).mean(axis=(1, 2)).min() > 0.2
    np.testing.assert_array_equal(batch.inputs[0][..., 0][weights > 0], labels[weights > 0])
