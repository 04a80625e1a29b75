"""Every setting with its default and its allowed values; presets; configs to and from JSON."""

import difflib
import math
import os
import runpy
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict, config_dict

from siamjax.errors import InputError


class _Rule(NamedTuple):
    kind: type
    wording: str
    holds: Callable[[Any], bool] = lambda _: True

    def allows(self, value: Any) -> bool:
        kinds = (int, float) if self.kind is float else (self.kind,)
        return type(value) in kinds and self.holds(value)


def _whole(low: int, high: int = 2**31 - 1) -> _Rule:
    return _Rule(int, f"a whole number from {low} to {high}", lambda v: low <= v <= high)


def _choice(*options: str) -> _Rule:
    return _Rule(str, f"one of {', '.join(options)}", lambda v: v in options)


def _tuple(item: _Rule, shortest: int = 0, longest: float = math.inf) -> _Rule:
    count = f"{shortest} to {longest} " if shortest else ""
    return _Rule(
        tuple,
        f"a tuple of {count}values, each {item.wording}",
        lambda v: shortest <= len(v) <= longest and all(map(item.allows, v)),
    )


def _range(item: _Rule, *, optional: bool = False) -> _Rule:
    pair = _tuple(item, 2, 2)
    return _Rule(
        tuple,
        f"{'() or ' if optional else ''}a pair (low, high), each {item.wording}",
        lambda v: (optional and not v) or (pair.allows(v) and v[0] <= v[1]),
    )


_FLAG = _Rule(bool, "true or false")
_TEXT = _Rule(str, "text")
_AMOUNT = _Rule(float, "a number from 0 up", lambda v: 0 <= v < math.inf)
_POSITIVE = _Rule(float, "a number above 0", lambda v: 0 < v < math.inf)
_SHARE = _Rule(float, "a number from 0 to 1", lambda v: 0 <= v <= 1)
_RATE = _Rule(float, "a number from 0 to below 1", lambda v: 0 <= v < 1)
_ANGLE = _Rule(float, "a number from -360 to 360", lambda v: abs(v) <= 360)
_SLANT = _Rule(float, "a number from -60 to 60", lambda v: abs(v) <= 60)
_SIZE = _Rule(
    tuple,
    "() or (height, width), each from 8 to 8192",
    lambda v: not v or _tuple(_whole(8, 8192), 2, 2).allows(v),
)
_PERCENTILES = _Rule(
    tuple,
    "two rising numbers from 0 to 100",
    lambda v: _range(_AMOUNT).allows(v) and v[0] < v[1] <= 100,
)

# A default of None means "not set". docs/config.md explains each key.
SETTINGS: dict[str, tuple[Any, _Rule]] = {
    "seed": (0, _whole(0)),
    "data.images": ("", _TEXT),
    "data.labels": ("", _TEXT),
    "data.videos": ((), _tuple(_TEXT)),
    "data.axes": ("", _TEXT),
    "data.channel": (None, _whole(0)),
    "data.sequence": (False, _FLAG),
    "data.align": (False, _FLAG),
    "data.grey": (False, _FLAG),
    "data.size": ((), _SIZE),
    "data.val_frames": (None, _tuple(_whole(0))),
    "data.val_stride": (10, _whole(2)),
    "data.ignore_label": (None, _whole(-(2**31), 2**32)),
    "data.objects": (False, _FLAG),
    "data.partial": (False, _FLAG),
    "data.boundaries": (False, _FLAG),
    "data.membrane_label": (None, _whole(-(2**31), 2**32)),
    "data.percentiles": ((0.0, 100.0), _PERCENTILES),
    "model.name": ("unet", _choice("unet", "siamunet", "combo", "region", "video")),
    "model.widths": ((64, 128, 256, 512, 1024), _tuple(_whole(1, 4096), 2, 8)),
    "model.padding": ("reflect", _choice("reflect", "zero", "valid")),
    "model.dropout": (0.5, _RATE),
    "model.batch_norm": (False, _FLAG),
    "model.stem": (1, _whole(1, 8)),
    "model.precision": ("float32", _choice("float32", "bfloat16")),
    "model.previous_width": (1.0, _Rule(float, "above 0 and at most 1", lambda v: 0 < v <= 1)),
    "model.neighbours": (1, _whole(1, 2)),
    "model.fusion": ("bottom", _choice("bottom", "shared", "input")),
    "augment.flip_rows": (False, _FLAG),
    "augment.flip_cols": (False, _FLAG),
    "augment.rotations": (1, _whole(1, 3600)),
    "augment.angles": ((), _range(_ANGLE, optional=True)),
    "augment.shear": ((0.0, 0.0), _range(_SLANT)),
    "augment.zoom": (0.0, _AMOUNT),
    "augment.elastic": ("none", _choice("none", "egt", "rnt", "rst")),
    "augment.elastic_share": (0.9, _SHARE),
    "augment.sigma": ((70, 90), _range(_whole(1, 10_000))),
    "augment.strength": ((2.0, 4.0), _range(_AMOUNT)),
    "augment.alpha": ((), _range(_whole(0), optional=True)),
    "augment.brightness": (0.0, _AMOUNT),
    "augment.contrast": (0.0, _AMOUNT),
    "augment.gamma": (0.0, _AMOUNT),
    "augment.noise": (0.0, _AMOUNT),
    "augment.blur": (0.0, _AMOUNT),
    "augment.shading": (0.0, _AMOUNT),
    "augment.paste": (0.0, _SHARE),
    "augment.self_pair": (0.0, _SHARE),
    "loss.class_weights": ((), _tuple(_POSITIVE)),
    "loss.membrane_weight": (1.0, _POSITIVE),
    "loss.ridge_weight": (0.0, _AMOUNT),
    "loss.edge_weight": (1.0, _POSITIVE),
    "optimizer.name": ("sgd", _choice("sgd", "adamw", "muon")),
    "optimizer.learning_rate": (0.001, _POSITIVE),
    "optimizer.momentum": (0.9, _RATE),
    "optimizer.weight_decay": (0.0, _AMOUNT),
    "optimizer.schedule": ("constant", _choice("constant", "cosine", "linear")),
    "optimizer.warmup": (0.0, _RATE),
    "train.init": ("", _TEXT),
    "train.steps": (1000, _whole(1)),
    "train.batch_size": (1, _whole(1, 65_536)),
    "train.accumulate": (1, _whole(1, 65_536)),
    "train.patch_size": (0, _Rule(int, "0 or 8 to 8192", lambda v: v == 0 or 8 <= v <= 8192)),
    "train.average": (0.0, _RATE),
    "train.validate_every": (100, _whole(1)),
    "predict.tta": (False, _FLAG),
    "predict.batch_size": (4, _whole(1, 65_536)),
    "predict.tile": (0, _whole(0, 65_536)),
    "objects.diameter": (32.0, _Rule(float, "a number from 4 to 1000", lambda v: 4 <= v <= 1000)),
    "objects.seam_weight": (1.0, _POSITIVE),
    "combo.horizon": (30, _whole(2, 256)),
    "combo.jitter": (3.0, _AMOUNT),
    "combo.copies": (0, _whole(0, 65_536)),
    "video.label": (None, _whole(1, 2**32)),
    "video.first_steps": (50, _whole(0)),
    "video.steps_per_frame": (0, _whole(0)),
    "video.threshold": (0.5, _Rule(float, "above 0 and below 1", lambda v: 0 < v < 1)),
    "trace.steps": (None, _whole(1, 256)),
    "trace.views": (4, _whole(1, 8)),
    "trace.min_confidence": (0.8, _SHARE),
}


def default_config() -> ConfigDict:
    """The thesis's U-Net with plain SGD and no augmentation. Presets start from this."""
    config = ConfigDict()
    for key, (default, rule) in SETTINGS.items():
        section, _, name = key.rpartition(".")
        if section and section not in config:
            config[section] = ConfigDict()
        parent = config[section] if section else config
        parent[name] = config_dict.placeholder(rule.kind) if default is None else default
    return config.lock()


def _plain(value: Any) -> Any:
    """Lists, as from JSON, become tuples, and NumPy scalars become Python's."""
    if isinstance(value, list | tuple):
        return tuple(map(_plain, value))
    return value.item() if isinstance(value, np.generic) else value


def flatten(config: ConfigDict | Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each dotted key with its value."""
    for key, value in config.items():
        if isinstance(value, ConfigDict | Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, _plain(value)


def unknown_key(key: str) -> InputError:
    """The error for a key that is no setting."""
    close = difflib.get_close_matches(key, SETTINGS, n=1)
    mend = f"Did you mean config.{close[0]}?" if close else "docs/config.md lists them all."
    return InputError(f"config.{key} is not a setting. {mend}")


def wrong_value(key: str, value: Any) -> InputError:
    """The error for a value that a setting does not allow."""
    return InputError(f"config.{key} must be {SETTINGS[key][1].wording}, not {value!r}.")


def checked(settings: ConfigDict | Mapping[str, Any]) -> ConfigDict:
    """A new, complete config from nested or dotted settings, each of them checked."""
    config = default_config()
    for key, value in flatten(settings):
        if key not in SETTINGS:
            raise unknown_key(key)
        default, rule = SETTINGS[key]
        if not (rule.allows(value) or (value is None and default is None)):
            raise wrong_value(key, value)
        config.update_from_flattened_dict({key: value})
    return config


def presets(suffix: str = ".py") -> dict[str, Path]:
    """The file of each preset. A wheel holds them inside the package, a checkout beside it."""
    package = Path(__file__).parent
    folder = package / "presets" if (package / "presets").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob(f"[!_.]*{suffix}"))}


def load_config(source: str | os.PathLike[str]) -> ConfigDict:
    """The config of a preset's name, or of a Python file that defines `get_config()`."""
    path = presets().get(str(source), Path(source))
    if not path.is_file():
        raise InputError(
            f"The config '{source}' is neither a file nor a preset ({', '.join(presets())})."
        )
    try:
        settings = runpy.run_path(str(path))["get_config"]().to_dict()
    except Exception as error:  # The file is the user's own program: anything can go wrong in it.
        raise InputError(
            f"{path} must define get_config(), returning a ConfigDict. "
            f"It failed with {type(error).__name__}: {error}"
        ) from error
    return checked(settings)


def as_config(config: ConfigDict | str | os.PathLike[str]) -> ConfigDict:
    """A checked copy of a config, or that of a preset's name or a file."""
    return load_config(config) if isinstance(config, str | os.PathLike) else checked(config)
