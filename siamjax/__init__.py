"""Segment microscopy stacks, time-lapses and videos from very few labels.

`train`, `load`, `predict`, `trace` and `evaluate` do what the commands do. `models`, `augment` and
`metrics` work in a training loop of your own, on frames from `scale_frame`.
"""

import importlib
from typing import TYPE_CHECKING, Any

from siamjax.errors import InputError, SomeFailedError

if TYPE_CHECKING:
    from siamjax.api.ablation import ablate
    from siamjax.api.evaluation import evaluate
    from siamjax.api.exporting import export
    from siamjax.api.inspection import inspect
    from siamjax.api.loading import load
    from siamjax.api.prediction import predict
    from siamjax.api.propagation import propagate
    from siamjax.api.self_training import self_train
    from siamjax.api.tracing import trace
    from siamjax.api.training import train
    from siamjax.cluster import join
    from siamjax.config import load_config
    from siamjax.imaging.scaling import scale_frame

__version__ = "0.1.0"
__all__ = [
    "InputError",
    "SomeFailedError",
    "ablate",
    "evaluate",
    "export",
    "inspect",
    "join",
    "load",
    "load_config",
    "predict",
    "propagate",
    "scale_frame",
    "self_train",
    "trace",
    "train",
]

# Imported on first use, so that `--help` and `evaluate` never load JAX.
_HOMES = {
    "ablate": "api.ablation",
    "evaluate": "api.evaluation",
    "export": "api.exporting",
    "inspect": "api.inspection",
    "join": "cluster",
    "load": "api.loading",
    "load_config": "config",
    "predict": "api.prediction",
    "propagate": "api.propagation",
    "scale_frame": "imaging.scaling",
    "self_train": "api.self_training",
    "trace": "api.tracing",
    "train": "api.training",
}


_PARTS = ("augment", "memory", "metrics", "models", "runtime")


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES, *_PARTS})


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"siamjax.{_HOMES[name]}"), name)
    if name in _PARTS:
        return importlib.import_module(f"siamjax.{name}")
    raise AttributeError(f"module 'siamjax' has no attribute '{name}'")
