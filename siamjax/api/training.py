"""Training a run, or resuming it."""

import dataclasses
import logging
import os
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from siamjax import cluster, memory
from siamjax.api.building import propagates
from siamjax.api.fine_tuning import initial_weights
from siamjax.api.loading import Model, load
from siamjax.api.plans import plan_training
from siamjax.api.propagation import first_pairs
from siamjax.api.resuming import describe_data, require_same_data
from siamjax.checkpoints import Run
from siamjax.config import as_config, checked, flatten
from siamjax.data.collection import Pairs
from siamjax.errors import InputError
from siamjax.io.annotations import Annotations, read_annotations, record_of, write_annotations
from siamjax.io.names import some
from siamjax.io.pairs import read_pairs
from siamjax.io.read import Source
from siamjax.io.write import require_unused
from siamjax.training.loop import fit
from siamjax.training.optimizers import make_optimizer

log = logging.getLogger(__name__)

# These may change when a run resumes. The data is compared by its content, not its path.
_FREE_KEYS = (
    "train.steps",
    "train.validate_every",
    "data.images",
    "data.labels",
    "predict.",
    "trace.",
    "video.first_steps",
    "video.steps_per_frame",
    "video.threshold",
)


def _annotations(config: ConfigDict, labels: Source | Annotations | None) -> Annotations | None:
    """The labels, if they are annotations. What they say of the images fills gaps in `config`."""
    labels = config.data.labels if labels is None else labels
    if isinstance(labels, Annotations):
        return labels
    if not (isinstance(labels, str | os.PathLike) and labels and record_of(Path(labels))):
        return None
    found, data = read_annotations(Path(labels)), config.data
    data.labels = str(Path(labels).resolve())
    data.images = data.images or (found.header.input and str(found.input))
    data.axes, data.sequence = (
        data.axes or found.header.axes,
        data.sequence or found.header.sequence,
    )
    data.channel = found.header.channel if data.channel is None else data.channel
    return found


def _read_pairs(
    config: ConfigDict, images: Source | None, labels: Any, annotations: Annotations | None
) -> Pairs:
    """Read the data, noting in `config` where it lies so that a resumed run finds it."""
    sources: dict[str, Source] = {}
    for name, value in ({"images": images} | ({} if annotations else {"labels": labels})).items():
        source = config.data[name] if value is None else value
        if not isinstance(source, str | os.PathLike):
            if isinstance(source, list | tuple) and len(set(map(np.shape, source))) > 1:
                raise InputError(
                    f"The {name} differ in size. Save them in a folder, and give that."
                )
            sources[name], config.data[name] = np.asarray(source), ""
        elif source:
            sources[name], config.data[name] = source, str(Path(source).resolve())
    if "images" not in sources:
        raise InputError("Training needs images. Give --images=PATH.")
    labels = annotations or sources.get("labels")
    if propagates(config):
        return first_pairs(config, sources["images"], labels)
    reading = {name: config.data[name] for name in ("axes", "channel", "videos")}
    pairs = read_pairs(sources["images"], labels, **reading)
    more = f", and {len(pairs) - 1} more file(s)" if len(pairs) > 1 else ""
    log.info("%s%s", pairs[0][0].describe(), more)
    return pairs


def training_pairs(config: ConfigDict, *, images: Source | None, labels: Source | None) -> Pairs:
    """The data that `train` would read."""
    config = checked(config)
    return _read_pairs(config, images, labels, _annotations(config, labels))


def _require_same_settings(run: Run, record: dict[str, Any], config: ConfigDict) -> None:
    stored = dict(flatten(checked(record["config"])))
    changes = [
        f"{key} is {stored[key]!r} there and {value!r} here"
        for key, value in flatten(config)
        if value != stored[key] and not key.startswith(_FREE_KEYS)
    ]
    if changes:
        raise InputError(
            f"{run.path} holds a different experiment: {'; '.join(changes[:5])}. Choose a new "
            "--workdir, or resume it with `train --workdir` alone."
        )


def train(
    config: ConfigDict | str | os.PathLike[str],
    workdir: str | os.PathLike[str],
    *,
    images: Source | None = None,
    labels: Source | Annotations | None = None,
    init: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> Model:
    """Train a model, or resume its run, and return its best checkpoint.

    Args:
        config: A config, a preset's name, or a config file.
        workdir: The run folder: new, empty, or holding this same experiment.
        images: A file, a folder or an array, in place of `config.data.images`. An array has the
            labels' shape, with or without a last axis of channels.
        labels: The same, in place of `config.data.labels`. A Cell Tracking Challenge or DAVIS
            set brings its own. The --workdir of `annotate` also knows its images.
        init: A run whose weights to start from, in place of `config.train.init`.
        progress: Show a progress bar.
    """
    memory.reuse()
    config, run = as_config(config), Run(workdir)
    if init := init or config.train.init:
        config.train.init = str(Path(init).resolve())
    annotations = _annotations(config, labels)
    record = run.record() if run.exists() else {}  # Refuses a run.json of another program's.
    if not record:
        require_unused(Path(workdir), "a run")
    done = max(run.saved(), default=0)
    if done:
        _require_same_settings(run, record or run.record(), config)

    def store(meaning: Any) -> None:
        run.write_record(config=config.to_dict(), meaning=dataclasses.asdict(meaning), data=data)

    pairs = _read_pairs(config, images, labels, annotations)
    plan = plan_training(config, pairs, run.path / "overlays", store)
    dataset = plan.dataset
    held_out = f"frame(s) number {some(dataset.validation)}" if dataset.validation else "none"
    log.info("Training on %d frame(s), validating on %s.", len(dataset.train), held_out)
    data = describe_data(dataset, pairs)
    if done:
        require_same_data(run, record, data)
    if done >= config.train.steps and load(workdir, checkpoint="latest").step >= config.train.steps:
        log.info("%s has already done its %d steps.", workdir, done)
        return load(workdir)
    if isinstance(labels, Annotations):
        config.data.labels = str(run.path / "traces")

    def begin() -> None:
        if run.exists() and (run.record(), max(run.saved(), default=0)) != (record, done):
            raise InputError(f"Another `train` has just used {workdir}. Repeat the command.")
        store(dataset.meaning)
        if isinstance(labels, Annotations) and not done:
            write_annotations(run.path / "traces", labels)

    options = {k: value for k, value in config.train.items() if k not in ("patch_size", "init")}
    if config.train.init and not done:
        options["initial"] = initial_weights(config, dataset.meaning)
    optimizer = make_optimizer(**config.optimizer, steps=config.train.steps)
    cluster.require_alike("settings or run folders", (config.to_dict() | {"data": None}, done))
    cluster.require_alike("images or labels", data)
    with run.locked():
        cluster.on_first(begin)
        fit(
            plan.task,
            plan.feed,
            optimizer,
            run,
            plan.validate,
            seed=config.seed,
            progress=progress,
            **options,
        )
    return load(workdir)
