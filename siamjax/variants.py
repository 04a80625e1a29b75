"""The variants of an ablation: named changes to a config, from a TOML file or from one key."""

import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from siamjax.config import checked, flatten, presets
from siamjax.errors import InputError

Variants = Mapping[str, Mapping[str, Any]]  # Names, each with its nested or dotted settings
_NAME = re.compile(r"[^\W_](?:[\w+=.-]{0,78}\w)?")  # Safe as a folder and in a spreadsheet


def read_variants(source: str | os.PathLike[str]) -> Variants:
    """The tables of a file or of a built-in set. That named `common` applies to all the others."""
    built_in = presets(".toml")
    path = built_in.get(str(source), Path(source))
    if not path.is_file():
        raise InputError(
            f"The variants '{source}' are neither a file nor built in ({', '.join(built_in)})."
        )
    try:
        tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{path} must be TOML, saved as UTF-8: {error}") from error
    if loose := [name for name, table in tables.items() if not isinstance(table, dict)]:
        raise InputError(f"{path}: put '{loose[0]}' below the [name] of a variant, or [common].")
    common = dict(flatten(tables.pop("common", {})))
    return {name: common | dict(flatten(table)) for name, table in tables.items()}


def varied(config: ConfigDict, variants: Variants) -> dict[str, ConfigDict]:
    """Each variant's checked config."""
    if not variants:
        raise InputError(
            "There is no variant. Give each a table, as in [rst] and, below it, "
            'augment.elastic = "rst".'
        )
    configs: dict[str, ConfigDict] = {}
    for name, changes in variants.items():
        if not _NAME.fullmatch(name) or name.casefold() in map(str.casefold, configs):
            raise InputError(
                f"'{name}' cannot name a variant's folder. Give each a different name of letters "
                "and digits, with any of _ + = . - between them."
            )
        if "seed" in changes:
            raise InputError(f"The variant {name} sets the seed. Give --seeds instead.")
        try:
            configs[name] = checked(dict(flatten(config)) | dict(flatten(changes)))
        except InputError as error:
            raise InputError(f"In the variant {name}, {error}") from error
    return configs
