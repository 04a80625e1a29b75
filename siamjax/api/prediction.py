"""Loading a run, and predicting from files to files."""

import logging
import os
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict
from tqdm.auto import tqdm

from siamjax.checkpoints import Run
from siamjax.config import checked
from siamjax.dataset import Meaning, continues
from siamjax.errors import InputError
from siamjax.inference.segmenter import Segmenter
from siamjax.io.read import list_images, read_stack
from siamjax.io.write import write_stack
from siamjax.models import SiamUNet, UNet

log = logging.getLogger(__name__)


def build_module(config: ConfigDict, classes: int) -> UNet:
    """The network that a config describes."""
    options = config.model.to_dict()
    name, previous_width = options.pop("name"), options.pop("previous_width")
    if name == "siamunet":
        return SiamUNet(classes, previous_width=previous_width, **options)
    return UNet(classes, **options)


def load(run: str | os.PathLike[str], *, checkpoint: str = "best") -> Segmenter:
    """The model of a run folder, from its `best` or its `latest` checkpoint."""
    folder = Run(run)
    record, steps = folder.record(), folder.steps()
    if not steps:
        raise InputError(f"{run} has no checkpoint yet. Run `train --workdir={run}` to make one.")
    if checkpoint not in steps:
        raise InputError(f"The checkpoint must be 'best' or 'latest', not {checkpoint!r}.")
    config = checked(record["config"])
    meaning = Meaning(**record["meaning"] | {"values": tuple(record["meaning"]["values"])})
    module = build_module(config, len(meaning.values))
    side = module.stride + 2 * module.margin
    inputs = [jax.ShapeDtypeStruct((1, side, side, meaning.channels), jnp.float32)] * module.frames
    like = jax.eval_shape(lambda *frames: module.init(jax.random.key(0), *frames), *inputs)
    return Segmenter(
        module,
        folder.restore(steps[checkpoint], {"weights": like})["weights"],
        meaning,
        steps[checkpoint],
        config.data.percentiles,
        config.data.channel,
        **config.predict,
    )


def _output_stems(files: list[Path], out: Path) -> list[Path]:
    """Each input's `out/<stem>`, once it is sure that no output replaces another or an input."""
    if out.exists() and not out.is_dir():
        raise InputError(f"--out={out} is a file. Give a folder.")
    owners: dict[str, Path] = {}
    for file in files:
        other = owners.setdefault(file.stem.casefold(), file)
        if other != file:
            raise InputError(f"{other} and {file} would get the same output name. Rename one.")
    if files[0].parent.resolve() == out.resolve():
        for name in (f"{stem}_{role}" for stem in owners for role in ("prob", "classes")):
            if name in owners:
                raise InputError(f"An output would replace {owners[name]}. Choose another --out.")
    for file in files:  # Without its _prob.tif, this is no earlier result but someone's labels.
        classes = out / f"{file.stem}_classes.tif"
        if classes.exists() and not (out / f"{file.stem}_prob.tif").exists():
            raise InputError(f"An output could replace {classes}. Choose another --out.")
    return [out / file.stem for file in files]


def predict(
    model: Segmenter | str | os.PathLike[str],
    images: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    axes: str = "",
    channel: int | None = None,
    sequence: bool = False,
    tta: bool | None = None,
    progress: bool = True,
) -> list[Path]:
    """Segment a file, or each image of a folder, and return the files written to `out`.

    Args:
        model: A model, or the run folder to load it from.
        images: A file or a folder.
        out: The folder for `<stem>_prob.tif` and, with three or more classes, `<stem>_classes.tif`.
        axes: Overrides the files' axes, as in `ZYX`.
        channel: Use only this channel.
        sequence: The folder's numbered files are consecutive frames.
        tta: Average over the eight flips and turns; by default as the run's config says.
        progress: Show a progress bar for a folder.
    """
    files = list_images(images)
    stems = _output_stems(files, Path(out))
    model = model if isinstance(model, Segmenter) else load(model)
    written, before = [], None
    bar = tqdm(files, desc="Predicting", unit="file", disable=not progress or len(files) == 1)
    for file, stem in zip(bar, stems, strict=True):
        stack = read_stack(file, axes=axes, channel=channel)
        if before is None:
            log.info("%s", stack.describe())
            if model.module.frames == 2 and len(files) > 1 and not (sequence or stack.sizes):
                log.info("Each image pairs with itself. If they are consecutive, give --sequence.")
        linked = sequence and before is not None and continues(before, stack)
        results = {"prob": model.predict_stack(stack, before=before if linked else None, tta=tta)}
        if len(values := model.meaning.values) > 2:
            kind = np.result_type(*map(np.min_scalar_type, values))
            results["classes"] = np.array(values, kind)[results["prob"].argmax(axis=-1)]
        for role, array in results.items():
            written.append(Path(f"{stem}_{role}.tif"))
            write_stack(written[-1], array, "".join(stack.sizes))
        before = stack
    return written
