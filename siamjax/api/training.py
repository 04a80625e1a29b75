"""Training a run, or resuming it."""

import dataclasses
import logging
import os
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from siamjax.api.prediction import build_module, load
from siamjax.augment import Augmentation
from siamjax.checkpoints import Run
from siamjax.config import checked, flatten, load_config
from siamjax.dataset import Dataset, build_dataset
from siamjax.errors import InputError
from siamjax.inference.segmenter import Segmenter
from siamjax.io.pairs import read_pairs
from siamjax.io.read import Source
from siamjax.training.loop import fit
from siamjax.training.optimizers import make_optimizer
from siamjax.training.segmentation import segmentation_task, to_device
from siamjax.training.validation import segmentation_validator

log = logging.getLogger(__name__)

# These may change when a run resumes. The data is compared by its content, not its path.
_FREE_KEYS = ("train.steps", "train.validate_every", "data.images", "data.labels", "predict.")


def _read_dataset(config: ConfigDict, given: dict[str, Source | None]) -> Dataset:
    """Read the data, noting in `config` where it lies so that a resumed run finds it."""
    sources = []
    for name, value in given.items():
        source = config.data[name] if value is None else value
        if not isinstance(source, str | os.PathLike):
            source = np.asarray(source)
        elif not source:
            raise InputError(f"Training needs {name}. Give --{name}=PATH.")
        config.data[name] = "" if isinstance(source, np.ndarray) else str(Path(source).resolve())
        sources.append(source)
    options = config.data.to_dict()
    del options["images"], options["labels"]
    pairs = read_pairs(*sources, axes=options.pop("axes"), channel=options.pop("channel"))
    dataset = build_dataset(pairs, **options, **config.loss)

    meaning = dataset.meaning
    more = f", and {len(pairs) - 1} more file(s)" if len(pairs) > 1 else ""
    log.info("%s%s", pairs[0][0].describe(), more)
    membranes = "" if meaning.membrane is None else f"; {meaning.membrane} marks the membranes"
    log.info("Label values: %s%s.", ", ".join(map(str, meaning.values)), membranes)
    log.info(
        "Training on %d frame(s), validating on %s.",
        len(dataset.train),
        list(dataset.validation) or "none",
    )
    if config.model.name == "siamunet" and not meaning.paired and len(pairs) > 1:
        log.info("Each image is paired with itself. If they are consecutive, give --sequence.")
    return dataset


def _require_same_settings(run: Run, config: ConfigDict) -> None:
    stored = dict(flatten(checked(run.record()["config"])))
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
    labels: Source | None = None,
    progress: bool = True,
) -> Segmenter:
    """Train a model, or resume its run, and return its best checkpoint.

    Args:
        config: A config, a preset's name, or a config file.
        workdir: The run folder: new, empty, or holding this same experiment.
        images: A file, a folder or an array, in place of `config.data.images`. An array has the
            labels' shape, with or without a last axis of channels.
        labels: The same, in place of `config.data.labels`.
        progress: Show a progress bar.
    """
    config = load_config(config) if isinstance(config, str | os.PathLike) else checked(config)
    run = Run(workdir)
    if run.exists():
        run.record()  # A run.json of another program's must not be replaced.
    elif run.path.exists() and (run.path.is_file() or any(run.path.glob("[!.]*"))):
        raise InputError(f"{workdir} is in use but is not a run. Give a new or empty --workdir.")
    done = run.steps().get("latest", 0)
    if done:
        _require_same_settings(run, config)
    dataset = _read_dataset(config, {"images": images, "labels": labels})
    data = {
        "fingerprint": dataset.fingerprint,
        "train_frames": dataset.train,
        "val_frames": dataset.validation,
    }
    if done and run.record()["data"]["fingerprint"] != data["fingerprint"]:
        raise InputError(
            f"{workdir} was trained on other images or labels. Choose a new --workdir."
        )
    if done >= config.train.steps:
        log.info("%s has done %d steps. Raise --config.train.steps for more.", workdir, done)
        return load(workdir)
    run.write_record(
        config=config.to_dict(), meaning=dataclasses.asdict(dataset.meaning), data=data
    )

    augment, options = config.augment.to_dict(), config.train.to_dict()
    patch_size, self_pair = options.pop("patch_size"), augment.pop("self_pair")
    task = segmentation_task(
        build_module(config, len(dataset.meaning.values)),
        Augmentation(**augment),
        patch_size=patch_size,
        self_pair=self_pair,
    )
    fit(
        task,
        to_device(dataset, patch_size=patch_size, seed=config.seed),
        make_optimizer(**config.optimizer, steps=config.train.steps),
        run,
        segmentation_validator(task, dataset, run.path / "overlays", steps=config.train.steps),
        seed=config.seed,
        progress=progress,
        **options,
    )
    return load(workdir)
