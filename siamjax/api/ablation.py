"""Training several variants of a config with several seeds, and comparing their scores."""

import json
import logging
import os
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from siamjax.api.building import propagates
from siamjax.api.training import train, training_pairs
from siamjax.checkpoints import Run
from siamjax.config import as_config, flatten
from siamjax.data.collection import Collection, fingerprint
from siamjax.errors import DivergedError, InputError
from siamjax.io.names import some
from siamjax.io.read import Source
from siamjax.io.write import require_unused, write_text
from siamjax.reports.experiments import Scores, write_report
from siamjax.variants import Variants, read_variants, varied

log = logging.getLogger(__name__)

_RECORD, _FREE = "ablation.json", ("seed", "data.images", "data.labels")
_Finished = dict[str, dict[str, Scores]]  # By variant, then by seed


def _last_third(source: Collection, ignore: int | None) -> tuple[int, ...]:
    """Of the labelled frames. Between trained neighbours, a frame would be easier than new data."""

    def is_blank(mask: np.ndarray) -> bool:
        return bool((mask == mask.flat[0]).all() or np.isin(mask, (0, ignore or 0)).all())

    labelled = [index for index in source.names if not is_blank(source.masks[index])]
    if len(labelled) < 2:
        raise InputError("An ablation needs two labelled frames or more: some must be held out.")
    return tuple(labelled[-max(len(labelled) // 3, 1) :])


def _scores(config: ConfigDict, run: Run, data: dict[str, Any], progress: bool) -> Scores:
    """Those of the last step, so that the held-out frames choose no checkpoint."""
    steps = config.train.steps
    if run.steps() and (stored := run.record()["config"]["train"]["steps"]) != steps:
        raise InputError(  # Carried on, it would have had another schedule.
            f"{run.path} is a run of {stored} steps, not {steps}. Choose a new --workdir."
        )
    train(config, run.path, **data, progress=progress)
    return {name: x for name, x in run.rows()[steps].items() if name.startswith("val_")}


def _finished(folder: Path, base: dict[str, str]) -> _Finished:
    """The scores of earlier calls, which stay in the report."""
    try:
        record = json.loads((folder / _RECORD).read_bytes())
        stored, finished = record["base"], dict(record["scores"])
    except FileNotFoundError:
        return {}
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{folder / _RECORD} is damaged. Restore a copy.") from error
    if changed := [key for key in stored if finished and stored[key] != base.get(key)]:
        raise InputError(
            f"{folder} holds a different experiment: {changed[0]} is {stored[changed[0]]} there "
            f"and {base.get(changed[0])} here. Choose a new --workdir."
        )
    return finished


def _store(folder: Path, base: dict[str, str], finished: _Finished) -> None:
    write_text(folder / _RECORD, json.dumps({"base": base, "scores": finished}, indent=2))


def ablate(
    config: ConfigDict | str | os.PathLike[str],
    workdir: str | os.PathLike[str],
    variants: Variants | str | os.PathLike[str],
    *,
    images: Source | None = None,
    labels: Source | None = None,
    seeds: int = 3,
    progress: bool = True,
) -> dict[str, list[Scores]]:
    """Train each variant with each seed, and return each one's scores on the held-out frames.

    The same call carries on after an interruption, or with more seeds or variants.

    Args:
        config: What the variants change: a config, a preset's name, or a config file. Without
            `data.val_frames`, the last third of the labelled frames is held out.
        workdir: Gets a run folder `<variant>/seed<n>` for each, two tables and a plot.
        variants: Each name with its settings; a TOML file of such; or a built-in set's name.
            The others are compared with the first.
        images, labels, progress: As for `train`.
        seeds: How many, counted on from `config.seed`.
    """
    config, folder, data = as_config(config), Path(workdir), {"images": images, "labels": labels}
    if seeds < 1:
        raise InputError(f"--seeds must be 1 or more, not {seeds}.")
    if not (folder / _RECORD).exists():
        require_unused(folder, "an ablation")
    named = read_variants(variants) if isinstance(variants, str | os.PathLike) else variants
    configs, held_out = varied(config, named), config.data.val_frames
    if any(own.data.val_frames == () or propagates(own) for own in configs.values()):
        raise InputError(
            "An ablation scores held-out frames, and this config has none. Leave out "
            "config.data.val_frames=(). For the preset video, use `propagate` and `evaluate`."
        )
    source = Collection(training_pairs(config, **data))
    if held_out is None:
        held_out = _last_third(source, config.data.ignore_label)
        log.info("Holding out the last third of the labelled frames: %s.", some(held_out))
    base = {key: repr(x) for key, x in flatten(config) if key not in _FREE}
    pixels, masks = (map(x.__getitem__, source.names) for x in (source.pixels, source.masks))
    base["the digest of the images and labels"] = fingerprint((), pixels, masks)[:12]
    finished = _finished(folder, base)
    _store(folder, base, finished)
    results, first = dict[str, list[Scores]](), next(iter(configs.values()))
    for place, (name, own) in enumerate(configs.items()):
        own.data.val_frames = own.data.val_frames or held_out
        for number in range(seeds):
            own.seed = config.seed + number
            count = place * seeds + number + 1, len(configs) * seeds
            log.info("Run %d of %d: %s with seed %d.", *count, name, own.seed)
            try:
                scores = _scores(own, Run(folder / name / f"seed{own.seed}"), data, progress)
            except DivergedError:  # That is a finding, and no reason to stop the others.
                log.warning("%s diverged with seed %d, and has no scores for it.", name, own.seed)
                scores = {}
            if (own.loss, own.objects) != (first.loss, first.objects):
                scores.pop("val_loss", None)  # Its pixels weigh differently.
            results.setdefault(name, []).append(scores)
            finished.setdefault(name, {})[str(own.seed)] = scores
            _store(folder, base, finished)
        every = {name: [*finished[name].values()] for name in results | finished}
        write_report(folder, every)
        jax.clear_caches()  # The next variant has programs of its own.
    return results
