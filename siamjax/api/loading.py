"""From a run folder to its model."""

import dataclasses
import os
from typing import Any

import jax
import jax.numpy as jnp

from siamjax import memory
from siamjax.api.building import (
    build_method,
    build_module,
    build_propagator,
    propagates,
    segmenter_options,
    traces,
)
from siamjax.checkpoints import Row, Run
from siamjax.config import checked
from siamjax.data.cells import CellScale
from siamjax.data.dataset import Meaning
from siamjax.errors import InputError
from siamjax.imaging.objects import Cuts
from siamjax.inference.segmenter import Segmenter
from siamjax.propagation.first_mask import FirstMask
from siamjax.propagation.propagator import Propagator
from siamjax.tracing.tracer import Tracer

Model = Segmenter | Tracer | Propagator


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
