"""Starting from the weights of an existing run."""

import logging
import os
from collections.abc import Callable
from typing import Any

import jax
from ml_collections import ConfigDict

from siamjax.api.loading import Model, load
from siamjax.checkpoints import Run
from siamjax.config import checked, default_config
from siamjax.data.dataset import Meaning
from siamjax.errors import InputError
from siamjax.inference.segmenter import Segmenter

log = logging.getLogger(__name__)

# What a run knows of its own files, and says nothing of others
_OF_THE_FILES = (
    *("images", "labels", "videos", "axes", "channel", "sequence"),
    *("val_frames", "ignore_label", "partial", "membrane_label"),
)
_NO_WEIGHTS = ("dropout", "precision")


def config_of(run: str | os.PathLike[str]) -> ConfigDict:
    """A run's config, for other data."""
    record = Run(run).record()
    config, defaults = checked(record["config"]), default_config()
    config.data.update({name: defaults.data[name] for name in _OF_THE_FILES})
    config.model.stem = record["meaning"].get("stem") or config.model.stem
    config.train.init, config.video.label = os.fspath(run), None
    return config


def base_model(config: ConfigDict) -> Model:
    """The best checkpoint of the run `config.train.init`, which must have the config's network."""
    run = config.train.init
    for name, value in config_of(run).model.items():
        if name not in _NO_WEIGHTS and value != config.model[name]:
            raise InputError(
                f"{run} has another network: model.{name} is {value!r} there and "
                f"{config.model[name]!r} here. Leave out --config to take that run's."
            )
    return load(run)


def initial_weights(config: ConfigDict, meaning: Any) -> Callable[[Any], Any]:
    """Puts the weights of `base_model` in place of fresh ones, for data of this `meaning`."""
    run, base = config.train.init, base_model(config)
    if (channels := Run(run).record()["meaning"]["channels"]) != meaning.channels:
        raise InputError(
            f"The images have {meaning.channels} channel(s), but {run} takes {channels}. Choose "
            "one with --channel, or train without that run."
        )
    log.info("Starting from step %d of %s.", base.step, run)

    def replace(fresh: Any) -> Any:
        assert base.variables
        params = dict(base.variables["params"])
        if params["head"]["kernel"].shape != fresh["params"]["head"]["kernel"].shape:
            log.info("That run has other outputs, so the last layer starts anew.")
            params["head"] = fresh["params"]["head"]
        elif isinstance(base, Segmenter) and _inverse(base.meaning, meaning):
            params["head"] = jax.tree.map(lambda x: x[..., ::-1], params["head"])
        return base.variables | {"params": params}

    return replace


def _inverse(*meanings: Meaning) -> bool:
    """Whether one of two boundary maps has the membranes where the other has the cells."""
    places = {m.values.index(m.membrane) for m in meanings if m.membrane is not None}
    return len(places) == 2 == len(meanings[0].values)
