"""Train variants of a config with several seeds, and compare them on held-out frames."""

import argparse
import re
from typing import Any

from siamjax.cli.cache import keep_compiled_programs
from siamjax.cli.options import add_training_data, path, words
from siamjax.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", type=path, required=True, help="a preset or a config file")
    parser.add_argument(
        "--workdir", type=path, required=True, help="for the runs, tables and plot; it resumes"
    )
    group = parser.add_mutually_exclusive_group(required=True)
    group.add_argument("--variants", type=path, help="a TOML file, or thesis or neighbours")
    group.add_argument(
        "--vary", metavar="KEY=A,B", help="one setting's values, as in augment.elastic=none,egt"
    )
    parser.add_argument(
        "--only", type=words, help="these variants, the baseline first, as in egt,siamunet"
    )
    parser.add_argument("--seeds", type=int, default=3, help="how many; by default 3")
    add_training_data(parser)
    parser.epilog = "--config.KEY=VALUE changes the config that the variants start from."


def _one_setting(text: str, config: Any) -> dict[str, dict[str, Any]]:
    from siamjax.cli.overrides import apply_overrides
    from siamjax.config import flatten

    key, _, values = text.removeprefix("config.").partition("=")
    variants = {}
    for value in map(str.strip, re.findall(r"\s*\([^)]*\)|[^,]+", values)):  # A tuple stays whole.
        changed = dict(flatten(apply_overrides(config, [f"--config.{key}={value}"])))
        shown = re.sub(r"[^\w.-]+", "_", value).strip("_.") or "empty"
        variants[f"{key.rpartition('.')[2]}={shown}"] = {key: changed[key]}
    if not variants:
        raise InputError("--vary needs a key and its values, as in augment.elastic=none,egt.")
    return variants


def run(args: argparse.Namespace) -> None:
    from siamjax.cli.overrides import with_flags
    from siamjax.config import load_config
    from siamjax.variants import read_variants

    config = with_flags(load_config(args.config), args)
    variants = (
        read_variants(args.variants) if args.variants else _one_setting(args.vary or "", config)
    )
    if args.only:
        if unknown := [name for name in args.only if name not in variants]:
            raise InputError(f"--only: '{unknown[0]}' is not among {', '.join(variants)}.")
        variants = {name: variants[name] for name in args.only}

    from siamjax.api.ablation import ablate
    from siamjax.reports.experiments import table

    keep_compiled_programs()
    print(table(ablate(config, args.workdir, variants, seeds=args.seeds)))
    print(f"The tables and summary.png are in {args.workdir}.")
