"""What a config and its data give the training loop: a task, device arrays and a validator."""

import dataclasses
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from siamjax.api.loading import build_method, build_module, traces
from siamjax.augment import Augmentation
from siamjax.cells import CellDataset, CellScale, build_cells
from siamjax.dataset import Dataset, build_dataset
from siamjax.io.stack import Stack
from siamjax.tracing.tracer import Tracer
from siamjax.tracing.walk import WalkMethod
from siamjax.training.cell_data import cells_to_device
from siamjax.training.loop import Validate
from siamjax.training.region import region_task
from siamjax.training.segmentation import segmentation_task, to_device
from siamjax.training.step import Task
from siamjax.training.trace_validation import trace_validator
from siamjax.training.validation import segmentation_validator
from siamjax.training.walk import walk_task

Pairs = list[tuple[Stack, Stack | None]]

log = logging.getLogger(__name__)


class Plan(NamedTuple):
    dataset: Dataset | CellDataset
    task: Task
    data: Any
    validate: Validate


def _augmentation(config: ConfigDict) -> Augmentation:
    return Augmentation(**{k: v for k, v in config.augment.items() if k != "self_pair"})


def _segmenter_plan(config: ConfigDict, pairs: Pairs, overlays: Path) -> Plan:
    reading = ("images", "labels", "axes", "channel")
    options = {key: value for key, value in config.data.items() if key not in reading}
    dataset = build_dataset(pairs, **options, **config.loss)
    meaning, patch_size = dataset.meaning, config.train.patch_size
    membranes = "" if meaning.membrane is None else f"; {meaning.membrane} marks the membranes"
    log.info("Label values: %s%s.", ", ".join(map(str, meaning.values)), membranes)
    if config.model.name == "siamunet" and not meaning.paired and len(pairs) > 1:
        log.info("Each image is paired with itself. If they are consecutive, give --sequence.")
    task = segmentation_task(
        build_module(config, len(meaning.values)),
        _augmentation(config),
        patch_size=patch_size,
        self_pair=config.augment.self_pair,
    )
    data = to_device(dataset, patch_size=patch_size, seed=config.seed)
    validate = segmentation_validator(task, dataset, overlays, steps=config.train.steps)
    return Plan(dataset, task, data, validate)


def _tracer_plan(
    config: ConfigDict, pairs: Pairs, overlays: Path, store: Callable[[CellScale], None]
) -> Plan:
    options = {key: config.data[key] for key in ("val_frames", "val_stride", "ignore_label")}
    dataset = build_cells(pairs, **options)
    scale, percentiles = dataset.meaning, config.data.percentiles
    log.info("%d cell(s), typically %.0f pixels across.", len(dataset.cells), 2.63 * scale.radius)
    method, settings = build_method(config, scale), _augmentation(config)
    if isinstance(method, WalkMethod):
        task = walk_task(method, settings, jitter=config.combo.jitter, copies=config.combo.copies)
    else:
        task = region_task(method, settings, neighbours=config.region.neighbours)
    data = cells_to_device(
        dataset, percentiles=percentiles, binning=method.tiling.binning, seed=config.seed
    )
    validate = trace_validator(
        Tracer(method, {}, 0, percentiles, None, config.trace.min_confidence),
        dataset,
        overlays,
        choose_at=None if config.trace.steps else config.train.steps,
        chose=lambda steps: store(dataclasses.replace(scale, steps=steps)),
    )
    return Plan(dataset, task, data, validate)


def plan_training(
    config: ConfigDict, pairs: Pairs, overlays: Path, store: Callable[[CellScale], None]
) -> Plan:
    """Validation draws into `overlays`, and calls `store` with what it has tuned."""
    if traces(config):
        return _tracer_plan(config, pairs, overlays, store)
    return _segmenter_plan(config, pairs, overlays)
