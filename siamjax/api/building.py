"""From a config to its network, and to what trains and runs it."""

from typing import Any

from ml_collections import ConfigDict

from siamjax.augment import Augmentation
from siamjax.data.cells import CellScale
from siamjax.errors import InputError
from siamjax.imaging.resizing import Framing
from siamjax.models import CoMBO, SiamUNet, UNet
from siamjax.propagation.propagator import Propagator
from siamjax.tracing.region import RegionMethod
from siamjax.tracing.walk import WalkMethod
from siamjax.training.learner import Learner
from siamjax.training.optimizers import make_optimizer
from siamjax.training.step import Task
from siamjax.training.video import video_task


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
    of_tasks = "paste", "self_pair"
    return Augmentation(**{k: v for k, v in config.augment.items() if k not in of_tasks})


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
