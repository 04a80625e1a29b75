"""Segment microscopy stacks, time-lapses and videos from very few labels."""

import importlib
from typing import TYPE_CHECKING, Any

from siamjax.errors import InputError

if TYPE_CHECKING:
    from siamjax.api.evaluation import evaluate
    from siamjax.api.prediction import load, predict
    from siamjax.api.training import train
    from siamjax.config import load_config

__version__ = "0.1.0"
__all__ = ["InputError", "evaluate", "load", "load_config", "predict", "train"]

# Imported on first use, so that `--help` and `evaluate` never load JAX.
_HOMES = {
    "evaluate": "api.evaluation",
    "load": "api.prediction",
    "load_config": "config",
    "predict": "api.prediction",
    "train": "api.training",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"siamjax.{_HOMES[name]}"), name)
    if name in ("augment", "metrics", "models"):
        return importlib.import_module(f"siamjax.{name}")
    raise AttributeError(f"module 'siamjax' has no attribute '{name}'")
