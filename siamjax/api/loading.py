"""From a config to its network, and from a run folder to its model."""

import os
from typing import Any

import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from siamjax import memory
from siamjax.cells import CellScale
from siamjax.checkpoints import Row, Run
from siamjax.config import checked
from siamjax.dataset import Meaning
from siamjax.errors import InputError
from siamjax.inference.segmenter import Segmenter
from siamjax.models import CoMBO, SiamUNet, UNet
from siamjax.objects import Cuts
from siamjax.tracing.region import RegionMethod
from siamjax.tracing.tracer import Tracer
from siamjax.tracing.walk import WalkMethod

Model = Segmenter | Tracer


def traces(config: ConfigDict) -> bool:
    """Whether a config describes a tracer, rather than a segmenter."""
    return config.model.name in ("combo", "region")


def build_module(config: ConfigDict, classes: int, stem: int | None = None) -> UNet:
    """The U-Net or SiamU-Net that a config describes, perhaps with another `stem`."""
    options = config.model.to_dict() | {"stem": stem or config.model.stem}
    name, previous_width = options.pop("name"), options.pop("previous_width")
    if name == "siamunet":
        return SiamUNet(classes, previous_width=previous_width, **options)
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


def load(run: str | os.PathLike[str], *, checkpoint: str = "best") -> Model:
    """The segmenter or tracer of a run folder, from its `best` or its `latest` checkpoint."""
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
        meaning = (
            CellScale(**stored)
            if traces(config)
            else Meaning(**stored | {"values": tuple(stored["values"])})
        )
    except (KeyError, TypeError) as error:
        raise InputError(
            f"The run.json in {run} is damaged ({error!r}). Restore a copy."
        ) from error

    def weights(module: Any, *shapes: tuple[int, ...]) -> tuple[Row, int, Any]:
        inputs = [jax.ShapeDtypeStruct((1, *shape), jnp.float32) for shape in shapes]
        like = jax.eval_shape(lambda *arrays: module.init(jax.random.key(0), *arrays), *inputs)
        row, parts = folder.open(checkpoint, {"weights": like})
        return row, row["step"], parts["weights"]

    reading = (config.data.percentiles, config.data.channel)
    if isinstance(meaning, CellScale):
        method = build_method(config, meaning)
        _, step, variables = weights(method.module, method.input_shape)
        return Tracer(method, variables, step, *reading, config.trace.min_confidence)
    module = build_module(config, len(meaning.values), meaning.stem)
    side = module.stride + 2 * module.margin
    row, step, variables = weights(module, *[(side, side, meaning.channels)] * module.frames)
    cuts = Cuts(**{name: x for name, x in row.items() if name in Cuts._fields})
    return Segmenter(module, variables, meaning, step, *reading, **config.predict, cuts=cuts)
