"""From a config to its network, and from a run folder to its model."""

import dataclasses
import os
from typing import Any

import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from siamjax import memory
from siamjax.augment import Augmentation
from siamjax.cells import CellScale
from siamjax.checkpoints import Row, Run
from siamjax.config import checked
from siamjax.dataset import Meaning
from siamjax.errors import InputError
from siamjax.inference.segmenter import Segmenter
from siamjax.models import CoMBO, SiamUNet, UNet
from siamjax.objects import Cuts
from siamjax.propagation.first_mask import FirstMask
from siamjax.propagation.propagator import Propagator
from siamjax.resizing import Framing
from siamjax.tracing.region import RegionMethod
from siamjax.tracing.tracer import Tracer
from siamjax.tracing.walk import WalkMethod
from siamjax.training.learner import Learner
from siamjax.training.optimizers import make_optimizer
from siamjax.training.step import Task
from siamjax.training.video import video_task

Model = Segmenter | Tracer | Propagator


def traces(config: ConfigDict) -> bool:
    """Whether a config describes a tracer, rather than a segmenter."""
    return config.model.name in ("combo", "region")


def propagates(config: ConfigDict) -> bool:
    """Whether a config describes a model that takes one object through one video."""
    return bool(config.model.name == "video")


def build_module(config: ConfigDict, classes: int, stem: int | None = None) -> UNet:
    """The U-Net or SiamU-Net that a config describes, perhaps with another `stem`."""
    options = config.model.to_dict() | {"stem": stem or config.model.stem}
    siamese = {key: options.pop(key) for key in ("previous_width", "neighbours", "fusion")}
    if options.pop("name") == "siamunet":
        return SiamUNet(classes, **siamese, **options)
    return UNet(classes, **options)


def build_method(config: ConfigDict, scale: CellScale) -> RegionMethod | WalkMethod:
    """The tracing network that a config describes, for cells of this scale."""
    model, side, batch = config.model, config.train.patch_size, config.predict.batch_size
    unit = 2 ** len(model.widths) if model.name == "combo" else 2
    if not side or side % unit or side > 512 or model.padding == "valid":
        raise InputError(
            f"This tracer needs a config.train.patch_size that is a multiple of {unit}, up to 512, "
            "and a config.model.padding of zero or reflect."
        )
    if model.name == "region":
        return RegionMethod(build_module(config, 1), scale, side, config.trace.views, batch)
    horizon = config.combo.horizon
    steps = config.trace.steps or scale.steps or horizon // 2
    if steps >= horizon:
        raise InputError(f"config.trace.steps must be below config.combo.horizon, {horizon}.")
    module = CoMBO(model.widths, horizon, model.padding, model.batch_norm, model.precision)
    return WalkMethod(module, scale, side, steps, batch)


def segmenter_options(config: ConfigDict) -> dict[str, Any]:
    """How a `Segmenter` reads and predicts."""
    reading = {name: config.data[name] for name in ("percentiles", "channel", "align")}
    return {**reading, **config.predict, "framing": Framing(config.data.grey, config.data.size)}


def augmentation(config: ConfigDict) -> Augmentation:
    return Augmentation(**{k: v for k, v in config.augment.items() if k != "self_pair"})


def build_learner(config: ConfigDict, task: Task, *, batch_size: int) -> Learner:
    """For fine-tuning on a video, with the config's optimiser at a constant rate."""
    options = config.optimizer.to_dict() | {"schedule": "constant", "warmup": 0.0, "steps": 1}
    settings = {"seed": config.seed, "batch_size": batch_size, "average": config.train.average}
    return Learner(task, make_optimizer(**options), **settings)


def build_propagator(config: ConfigDict) -> Propagator:
    """The model of the preset video, without weights."""
    if not 16 <= config.train.patch_size <= 512 or config.model.padding == "valid":
        raise InputError(
            "The model video needs a config.train.patch_size from 16 to 512, and a "
            "config.model.padding of zero or reflect."
        )
    module = build_module(config, 2)
    task = video_task(module, augmentation(config))
    return Propagator(
        module,
        build_learner(config, task, batch_size=config.train.batch_size),
        2 * config.train.patch_size,
        config.data.percentiles,
        config.video.steps_per_frame,
        config.video.threshold,
        config.data.channel,
    )


def load(run: str | os.PathLike[str], *, checkpoint: str = "best") -> Model:
    """The model of a run folder, from its `best` or its `latest` checkpoint."""
    memory.reuse()
    folder = Run(run)
    record = folder.record()
    if not folder.saved():
        raise InputError(f"{run} has no checkpoint yet. Run `train --workdir={run}` to make one.")
    if checkpoint not in ("best", "latest"):
        raise InputError(f"The checkpoint must be 'best' or 'latest', not {checkpoint!r}.")
    config, stored = checked(record["config"]), record["meaning"]
    if jax.default_backend() == "cpu":  # There bfloat16 is slower as well as coarser.
        config.model.precision = "float32"
    try:
        meaning: Meaning | CellScale | FirstMask
        if traces(config) or propagates(config):
            meaning = (CellScale if traces(config) else FirstMask)(**stored)
        else:
            meaning = Meaning(**stored | {"values": tuple(stored["values"])})
    except (KeyError, TypeError) as error:
        raise InputError(
            f"The run.json in {run} is damaged ({error!r}). Restore a copy."
        ) from error

    def weights(module: Any, *shapes: tuple[int, ...]) -> tuple[Row, int, Any]:
        inputs = [jax.ShapeDtypeStruct((1, *shape), jnp.float32) for shape in shapes]
        like = jax.eval_shape(lambda *arrays: module.init(jax.random.key(0), *arrays), *inputs)
        row, parts = folder.open(checkpoint, {"weights": like})
        return row, row["step"], parts["weights"]

    if isinstance(meaning, CellScale):
        reading = config.data.percentiles, config.data.channel
        method = build_method(config, meaning)
        _, step, variables = weights(method.module, method.input_shape)
        return Tracer(method, variables, step, *reading, config.trace.min_confidence)
    if isinstance(meaning, FirstMask):
        model = build_propagator(config)
        _, step, variables = weights(model.module, (model.size, model.size, meaning.channels + 2))
        return dataclasses.replace(model, variables=variables, meaning=meaning, step=step)
    module = build_module(config, len(meaning.values), meaning.stem)
    side = module.stride + 2 * module.margin
    row, step, variables = weights(module, *[(side, side, meaning.channels)] * module.frames)
    cuts = Cuts(**{name: x for name, x in row.items() if name in Cuts._fields})
    return Segmenter(module, variables, meaning, step, cuts=cuts, **segmenter_options(config))
