"""The run folder: its record, its lock, its metrics log and its Orbax checkpoints."""

import contextlib
import errno
import importlib.metadata
import json
import logging
import math
import os
import platform
import re
import shutil
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import jax
import numpy as np
from orbax.checkpoint import v1 as ocp

from siamjax import __version__, cluster
from siamjax.config import SETTINGS, flatten
from siamjax.errors import DamagedError, InputError
from siamjax.io.write import write_text

FORMAT_VERSION = 1
_INDEXES = 2**20  # Bytes of a checkpoint beside its arrays, at most
_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")

log = logging.getLogger(__name__)

Row = dict[str, Any]


class Run:
    """A run folder. Making this object creates and changes nothing."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).resolve()  # Orbax refuses relative paths.
        self._record = self.path / "run.json"
        self._metrics = self.path / "metrics.jsonl"
        self._checkpoints = self.path / "checkpoints"

    def exists(self) -> bool:
        return self._record.is_file()

    def record(self) -> dict[str, Any]:
        """The contents of `run.json`."""
        if not self.exists():
            raise InputError(
                f"{self.path} is not a run: it has no run.json. "
                "Give the folder that was the --workdir of `train`."
            )
        try:
            record = json.loads(self._record.read_bytes())
            if (version := record["format_version"]) > FORMAT_VERSION:
                novelty = f"format version {version}"
            elif unknown := dict(flatten(_migrated(record["config"]))).keys() - SETTINGS.keys():
                novelty = f"the setting {min(unknown)}"
            else:
                return {key: {**record[key]} for key in ("config", "meaning", "data", "versions")}
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(
                f"{self._record} is damaged or not from siamjax ({error!r}). Restore a copy."
            ) from error
        raise InputError(f"{self.path} has {novelty}, from a newer siamjax. Upgrade to open it.")

    def write_record(self, **parts: Any) -> None:
        """Store `config`, `meaning` and `data`, with the versions in use."""
        versions = {"siamjax": __version__, "python": platform.python_version()}
        versions |= {name: importlib.metadata.version(name) for name in _LIBRARIES}
        record = {"format_version": FORMAT_VERSION, **parts, "versions": versions}
        write_text(self._record, json.dumps(record, indent=2) + "\n")

    def metrics(self) -> list[dict[str, float]]:
        """The rows of the metrics log, one for each validation."""
        if not self._metrics.exists():
            return []
        try:
            return [json.loads(line) for line in self._metrics.read_bytes().splitlines()]
        except ValueError as error:
            raise InputError(f"{self._metrics} is damaged. Move it away to carry on.") from error

    def write_metrics(self, rows: list[dict[str, float]]) -> None:
        write_text(self._metrics, "".join(json.dumps(row) + "\n" for row in rows))

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other trainers out. The system frees the lock however its holder ends."""
        lock = filelock.FileLock(self.path / ".lock", blocking=False)

        def acquire() -> None:
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except filelock.Timeout:
                raise InputError(
                    f"Another `train` is working in {self.path}. Stop it first, or choose a new "
                    "--workdir."
                ) from None

        cluster.on_first(acquire)
        try:
            yield
        finally:
            lock.release()

    def saved(self) -> list[int]:
        """The steps that have a checkpoint, damaged or not, in rising order."""
        names = (path.name for path in self._checkpoints.glob("*"))
        return sorted(int(name) for name in names if re.fullmatch("[1-9][0-9]*", name))

    def rows(self) -> dict[int, Row]:
        """For the step of each checkpoint, its figures if they are readable; the best first."""
        rows = {}
        for step in self.saved():
            with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
                row = json.loads((self._checkpoints / f"{step}/metrics/metrics").read_bytes())
                if row["step"] == step and (row["loss"] is None or math.isfinite(row["loss"])):
                    rows[step] = row
        return dict(sorted(rows.items(), key=lambda item: _rank(item[1])))

    def steps(self) -> dict[str, int]:
        """The steps of the `best` and `latest` checkpoints; empty if there are none."""
        rows = self.rows()
        return {"best": next(iter(rows)), "latest": max(rows)} if rows else {}

    def save(
        self, step: int, parts: dict[str, Any], *, loss: float | None, row: Row | None = None
    ) -> None:
        """Add a checkpoint with a `row` of figures. One process does this alone.

        The lowest `loss` marks the best; None is for weights that were not validated. Beside the
        new one, the latest and the best so far stay, so that damage to it costs neither.
        """
        parts, kept = jax.device_get(parts), self.steps().values()
        sums = {name: _checksum(part) for name, part in parts.items()}
        row = (row or {}) | {"loss": loss, "step": step, "checksums": sums}
        draft = self._checkpoints / ".draft"
        shutil.rmtree(draft, ignore_errors=True)
        try:
            draft.mkdir(parents=True)
            _require_room(draft, parts)
            try:
                with _alone(), ocp.training.Checkpointer(draft) as checkpointer:
                    checkpointer.save_checkpointables(step, parts, metrics=row, force=True)
            except ValueError as error:  # TensorStore's form of an OSError
                if code := re.search(r"os_error_code='(\d+)'", str(error)):
                    raise OSError(int(code[1]), os.strerror(int(code[1]))) from error
                raise
            _flush(draft)
            old = [n for n in self.saved() if n not in kept]
            (draft / str(step)).rename(self._checkpoints / str(step))
            for name in map(str, old):  # Moved first, so that none is ever seen half deleted.
                (self._checkpoints / name).rename(draft / name)
        except Exception:
            _clear_failed(draft)
            raise
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def restore(self, step: int, like: dict[str, Any]) -> dict[str, Any]:
        """The parts of a checkpoint that `like` names, which also gives their shapes."""
        # Without a sharding, Orbax would look for the devices that saved the checkpoint.
        here = jax.sharding.make_single_device_sharding(jax.local_devices()[0])
        target = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=here), like)
        path = self._checkpoints / str(step)
        try:
            sums = self.rows()[step].get("checksums")
            with _alone():
                parts = {n: ocp.load_checkpointables(path, {n: x})[n] for n, x in target.items()}
            if sums and any(_checksum(parts[name]) != sums[name] for name in like):
                raise ValueError("The arrays are not those that were saved.")
        except Exception as error:  # TensorStore and Orbax have many error types.
            if isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error):
                raise MemoryError from error
            raise DamagedError(f"The checkpoint {path} is damaged.") from error
        return parts

    def open(self, which: str, like: dict[str, Any]) -> tuple[Row, dict[str, Any]]:
        """The row and the parts of the `best` or the `latest` checkpoint that is intact."""
        rows = self.rows()
        damaged = [step for step in self.saved() if step not in rows]
        for step in rows if which == "best" else sorted(rows, reverse=True):
            try:
                parts = self.restore(step, like)
            except DamagedError:
                damaged.append(step)
                continue
            for bad in damaged:
                log.warning("The checkpoint of step %d is damaged. Using step %d.", bad, step)
            return rows[step], parts
        raise DamagedError(
            f"Every checkpoint in {self._checkpoints} is damaged or does not fit run.json. "
            "Restore a copy, or move that folder away to train anew."
        )

    def set_aside_damaged(self, like: dict[str, Any], intact: int) -> None:
        """Rename what cannot be restored, so that it never takes the place of what can."""
        for step in set(self.saved()) - {intact}:
            try:
                self.restore(step, like)
            except DamagedError:
                aside = self._checkpoints / f"damaged-{step}"
                shutil.rmtree(aside, ignore_errors=True)
                (self._checkpoints / str(step)).rename(aside)
                log.warning("The damaged checkpoint is now %s. You may delete it.", aside)


def _migrated(config: dict[str, Any]) -> dict[str, Any]:
    """A stored config, changed in place, if it has the share of pasted cells under two keys."""
    if "region" in config:
        shares = config["objects"].pop("neighbours"), config.pop("region")["neighbours"]
        config["augment"]["paste"] = shares[config["model"]["name"] == "region"]
    return config


@contextlib.contextmanager
def _alone() -> Iterator[None]:
    """Orbax waits for no other process, and logs no traceback of an error that it also raises."""
    context = ocp.Context()
    context.multiprocessing.primary_host = jax.process_index()
    context.multiprocessing.active_processes = {jax.process_index()}

    def mild(record: logging.LogRecord) -> bool:
        return record.levelno < logging.ERROR

    logging.getLogger("absl").addFilter(mild)
    try:
        with context:
            yield
    finally:
        logging.getLogger("absl").removeFilter(mild)


def _checksum(tree: Any) -> int:
    """TensorStore checks its indexes, but a changed byte in a large array goes unnoticed."""
    return sum(zlib.crc32(np.asarray(leaf).tobytes()) for leaf in jax.tree.leaves(tree))


def _require_room(folder: Path, parts: Any) -> None:
    """When TensorStore's threads meet a full disk, they print tracebacks."""
    disk = shutil.disk_usage(folder)  # Some network drives give zeros.
    if disk.total and disk.free < _INDEXES + sum(x.nbytes for x in jax.tree.leaves(parts)):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def _clear_failed(draft: Path) -> None:
    """When one write fails, Orbax's others go on for a moment, and may make the folder anew."""
    for _ in range(10):
        shutil.rmtree(draft, ignore_errors=True)
        time.sleep(0.5)
        if not draft.exists():
            return


def _flush(folder: Path) -> None:
    """Have its files on the disk. Some file systems tell only now that it is full."""
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb+") as file:
            os.fsync(file.fileno())


def _rank(row: Row) -> tuple[float, int]:
    """Lower is better; of equals, the later."""
    return math.inf if row["loss"] is None else row["loss"], -row["step"]
