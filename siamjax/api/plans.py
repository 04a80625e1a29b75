"""What a config and its data give the training loop: a task, device arrays and a validator."""

import dataclasses
import functools
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict
from scipy import ndimage

from siamjax.api.building import (
    augmentation,
    build_method,
    build_module,
    build_propagator,
    propagates,
    traces,
)
from siamjax.data.cells import CellDataset, CellScale, build_cells, cell_ids
from siamjax.data.collection import UNPAIRED, Collection, Pairs, fingerprint
from siamjax.data.dataset import Dataset, build_dataset
from siamjax.data.instances import Census, build_instances, without_margin
from siamjax.errors import InputError
from siamjax.imaging.resizing import Framing
from siamjax.imaging.scaling import level
from siamjax.io.stamps import stamp, stamp_of
from siamjax.propagation.first_mask import FirstFrame, FirstMask, the_object
from siamjax.propagation.views import remember_first
from siamjax.tracing.tracer import Tracer
from siamjax.tracing.walk import WalkMethod
from siamjax.training.cell_data import cells_to_device
from siamjax.training.feed import Vary, make_feed
from siamjax.training.loop import Feed, Validate
from siamjax.training.object_windows import object_windows
from siamjax.training.region import region_task
from siamjax.training.segmentation import segmentation_task
from siamjax.training.step import Task
from siamjax.training.trace_validation import trace_validator
from siamjax.training.validation import segmentation_validator
from siamjax.training.video import video_task
from siamjax.training.walk import walk_task

log = logging.getLogger(__name__)


class Plan(NamedTuple):
    dataset: Dataset | CellDataset | FirstFrame
    task: Task
    feed: Feed
    validate: Validate


def _data_options(config: ConfigDict, *more: str) -> dict[str, Any]:
    return {key: config.data[key] for key in ("val_frames", "val_stride", "ignore_label", *more)}


def _segmenter_plan(
    config: ConfigDict,
    dataset: Dataset,
    overlays: Path,
    objects: Callable[[int], np.ndarray] | None,
    *,
    zoom: float = 1.0,
    vary: Vary | None = None,
    census: Census | None = None,
) -> Plan:
    """`zoom` multiplies the config's sizes in pixels."""
    module = build_module(config, len(dataset.meaning.values), dataset.meaning.stem)
    settings, patch_size = augmentation(config), config.train.patch_size
    if config.augment.self_pair == 1:  # It never meets a neighbour, so it gets none later.
        meaning = dataclasses.replace(dataset.meaning, paired=False)
        dataset = dataclasses.replace(dataset, meaning=meaning)
    if zoom != 1:
        low, high = (max(round(sigma * zoom), 1) for sigma in settings.sigma)
        strength = settings.strength[0] * zoom, settings.strength[1] * zoom
        settings = dataclasses.replace(settings, sigma=(low, high), strength=strength)
        patch_size = int(np.ceil(patch_size * zoom / module.stride - 0.5)) * module.stride
        patch_size = patch_size or config.train.patch_size
    task = segmentation_task(
        module, settings, patch_size=patch_size, self_pair=config.augment.self_pair
    )
    feed = make_feed(
        without_margin(dataset, census.margin) if census and census.margin else dataset,
        frames=module.frames,
        patch_size=patch_size,
        steps=config.train.steps,
        seed=config.seed,
        align=config.data.align,
        vary=vary,
    )
    options = {"steps": config.train.steps, "percentiles": config.data.percentiles}
    validate = segmentation_validator(
        task, dataset, overlays, objects=objects, census=census, align=config.data.align, **options
    )
    return Plan(dataset, task, feed, validate)


def _class_plan(
    config: ConfigDict, source: Collection, previous: list[int], overlays: Path
) -> Plan:
    if source.marked:
        raise InputError(
            "Annotations are objects, but this config learns classes. Train with --config=cells "
            "or --config=tracer."
        )
    if config.data.partial:
        raise InputError(
            "--partial is for objects, as with --config=cells. For classes, give the unlabelled "
            "pixels a value of their own and name it with --ignore-label."
        )
    options = _data_options(config, "percentiles", "boundaries", "membrane_label")
    dataset = build_dataset(source, previous=previous, **options, **config.loss)
    values, membrane = dataset.meaning.values, dataset.meaning.membrane
    membranes = "" if membrane is None else f"; {membrane} marks the membranes"
    log.info("Label values: %s%s.", ", ".join(map(str, values)), membranes)

    def between_membranes(index: int) -> np.ndarray:
        cells = (dataset.labels[index] != values.index(membrane)) & (dataset.weights[index] > 0)
        return np.asarray(ndimage.label(cells)[0])

    return _segmenter_plan(config, dataset, overlays, between_membranes if membranes else None)


def _object_plan(
    config: ConfigDict, source: Collection, previous: list[int], overlays: Path
) -> Plan:
    options, meant = _data_options(config, "percentiles", "partial"), config.objects.diameter
    stamps = (stamp_of(Path(name)) for name in set(source.names.values()))
    if any(found.startswith((stamp("trace"), stamp("annotate"))) for found in stamps):
        options["partial"] = True
        log.info(
            "These labels hold only the clicked or drawn cells, so they count as --partial. If "
            "every cell has one, train with --clicks and --complete, or on the annotations."
        )
    dataset, census = build_instances(source, previous=previous, diameter=meant, **options)
    meaning = dataset.meaning
    assert meaning.diameter
    log.info("%d object(s), typically %.0f pixels across.", len(census.areas), meaning.diameter)
    if source.marked and not options["partial"]:
        complete = sum(frame.complete for frame in source.marked.values())
        rest = " In the others, only plain places are taught as background."
        count = len(source.marked)
        log.info("%d of %d frame(s) are complete.%s", complete, count, rest * (complete < count))
    elif not options["partial"]:
        log.info("All else in their frames is background. If some are unlabelled, give --partial.")
    zoom = float(np.clip(meaning.diameter / meaning.binning / meant, 0.4, 1.2))
    if zoom < 0.5 and not config.train.init:  # Objects this small need every pixel.
        dataset = dataclasses.replace(dataset, meaning=dataclasses.replace(meaning, stem=1))
    vary = functools.partial(
        object_windows,
        paste=config.augment.paste,
        seam_weight=config.objects.seam_weight,
        area=np.pi / 4 * (meaning.diameter / meaning.binning) ** 2,
        percentiles=config.data.percentiles,
    )
    objects = functools.partial(cell_ids, source, ignore=config.data.ignore_label)
    return _segmenter_plan(config, dataset, overlays, objects, zoom=zoom, vary=vary, census=census)


def _tracer_plan(
    config: ConfigDict, source: Collection, overlays: Path, store: Callable[[CellScale], None]
) -> Plan:
    dataset = build_cells(source, **_data_options(config))
    scale, percentiles = dataset.meaning, config.data.percentiles
    log.info("%d cell(s), typically %.0f pixels across.", len(dataset.cells), 2.63 * scale.radius)
    method, settings = build_method(config, scale), augmentation(config)
    if isinstance(method, WalkMethod):
        task = walk_task(method, settings, jitter=config.combo.jitter, copies=config.combo.copies)
    else:
        task = region_task(method, settings, paste=config.augment.paste)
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
    return Plan(dataset, task, lambda _: data, validate)


def _video_plan(config: ConfigDict, source: Collection) -> Plan:
    model, (first, second) = build_propagator(config), source.pixels
    mask, value = the_object(source.masks[0], source.names[0], config.video.label)
    *_, data = remember_first(level(first, model.percentiles), second, mask, model.size)
    dataset = FirstFrame(
        FirstMask.of(first, mask, value, Path(source.names[0]).name),
        fingerprint(value, [first, second, mask]),
    )
    task = video_task(model.module, augmentation(config))
    return Plan(dataset, task, lambda _: data, lambda *_: {})


def plan_training(
    config: ConfigDict, pairs: Pairs, overlays: Path, store: Callable[[CellScale], None]
) -> Plan:
    """Validation draws into `overlays`, and calls `store` with what it has tuned."""
    if any(framing := Framing(config.data.grey, config.data.size)):
        if traces(config) or propagates(config) or config.data.objects:
            raise InputError(
                "config.data.grey and config.data.size are for classes. This config finds the "
                "scale itself, and --channel chooses a channel."
            )
        pairs = [(framing.images(x), labels and framing.labels(labels)) for x, labels in pairs]
    source = Collection(pairs)
    if marks := [mark for frame in source.marked.values() for mark in frame.marks.values()]:
        flagged = sum(mark.flagged for mark in marks)
        log.info("%d of %d outline(s) are flagged, and left out.", flagged, len(marks))
    if propagates(config):
        return _video_plan(config, source)
    if traces(config):
        return _tracer_plan(config, source, overlays, store)
    previous = list(range(len(source)))
    if config.model.name == "siamunet" or config.data.sequence or not config.data.objects:
        previous = source.predecessors(sequence=config.data.sequence)
    plan = (_object_plan if config.data.objects else _class_plan)(
        config, source, previous, overlays
    )
    if config.model.name == "siamunet" and len(pairs) > 1 and previous == list(range(len(source))):
        log.info(UNPAIRED)
    return plan
