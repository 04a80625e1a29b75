"""`--config.a.b=VALUE` flags, parsed by ml-collections and reported in plain words."""

import argparse

from absl import flags
from ml_collections import ConfigDict, config_flags

from siamjax.config import SETTINGS, checked, unknown_key, wrong_value
from siamjax.errors import InputError

# The settings that have a flag of their own, such as --ignore-label
_FLAGS = (
    *("data.images", "data.labels", "data.videos", "data.axes", "data.channel", "data.sequence"),
    *("data.partial", "data.ignore_label", "train.init", "video.label"),
)


def apply_overrides(config: ConfigDict, words: list[str]) -> ConfigDict:
    """The checked config after the flags among `words`, which may hold nothing else."""
    config = checked(config)
    pending = list(words)
    while pending:
        word = pending.pop(0)
        flag, equals, value = word.partition("=")
        prefix, _, key = flag.partition(".")
        if prefix not in ("--config", "--noconfig"):
            raise InputError(f"'{word}' is not an option here. See the command's --help.")
        if key not in SETTINGS:
            raise unknown_key(key)
        # After a space ml-collections would take "false" for a stray word, and set the flag.
        if not equals and pending and not pending[0].startswith("--"):
            value = pending.pop(0)
            word = f"{flag}={value}"
        argv, parser = ["siamjax", word], flags.FlagValues()
        holder = config_flags.DEFINE_config_dict(
            "config", config, flag_values=parser, sys_argv=argv
        )
        try:
            parser(argv)
        except (flags.Error, SyntaxError, TypeError, ValueError) as error:
            raise wrong_value(key, value) from error
        config = holder.value
    return checked(config)


def with_flags(config: ConfigDict, args: argparse.Namespace) -> ConfigDict:
    """The config after a command's own flags and its `--config.KEY=VALUE` flags."""
    for key in _FLAGS:
        if (value := getattr(args, key.partition(".")[2], None)) is not None:
            config.update_from_flattened_dict({key: value})
    return apply_overrides(config, args.overrides)
