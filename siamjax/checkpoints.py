"""The run folder: its record, its metrics log and its Orbax checkpoints."""

import importlib.metadata
import json
import os
import platform
from pathlib import Path
from typing import Any

import jax
from orbax.checkpoint import v1 as ocp

from siamjax import __version__
from siamjax.errors import InputError
from siamjax.io.write import replacing

FORMAT_VERSION = 1
_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")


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
            if record["format_version"] <= FORMAT_VERSION:
                return {key: record[key] for key in ("config", "meaning", "data", "versions")}
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{self._record} is damaged or not from siamjax ({error!r}). Restore a copy."
            ) from error
        raise InputError(f"{self.path} was made by a newer siamjax. Upgrade to open it.")

    def write_record(self, **parts: Any) -> None:
        """Store `config`, `meaning` and `data`, with the versions in use."""
        versions = {"siamjax": __version__, "python": platform.python_version()}
        versions |= {name: importlib.metadata.version(name) for name in _LIBRARIES}
        record = {"format_version": FORMAT_VERSION, **parts, "versions": versions}
        with replacing(self._record) as draft:
            draft.write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")

    def metrics(self) -> list[dict[str, float]]:
        """The rows of the metrics log, one for each validation."""
        if not self._metrics.exists():
            return []
        try:
            return [json.loads(line) for line in self._metrics.read_bytes().splitlines()]
        except ValueError as error:
            raise InputError(f"{self._metrics} is damaged. Move it away to carry on.") from error

    def write_metrics(self, rows: list[dict[str, float]]) -> None:
        with replacing(self._metrics) as draft:
            draft.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")

    def rows(self) -> dict[int, dict[str, Any]]:
        """For the step of each checkpoint, the figures that were saved with it; the best first."""
        if not self._checkpoints.is_dir():
            return {}
        try:
            with ocp.training.Checkpointer(self._checkpoints) as checkpointer:
                rows: Any = {saved.step: saved.metrics for saved in checkpointer.checkpoints}
            return dict(sorted(rows.items(), key=lambda item: _rank(item[1])))
        except Exception as error:  # Orbax passes on whatever its parsers raise.
            raise InputError(f"The checkpoints in {self._checkpoints} are damaged.") from error

    def steps(self) -> dict[str, int]:
        """The steps of the `best` and `latest` checkpoints; empty if there are none."""
        return best_and_latest(self.rows())

    def save(
        self, step: int, parts: dict[str, Any], *, loss: float, row: dict[str, Any] | None = None
    ) -> None:
        """Add a checkpoint with a `row` of figures. Keep the latest and that of lowest `loss`."""
        policies = ocp.training.preservation_policies
        keep = policies.AnyPreservationPolicy(
            [policies.LatestN(1), policies.BestN(get_metric_fn=_rank, reverse=True, n=1)]
        )
        with ocp.training.Checkpointer(
            self._checkpoints, preservation_policy=keep, cleanup_tmp_directories=True
        ) as checkpointer:
            checkpointer.save_checkpointables(
                step, parts, metrics=(row or {}) | {"loss": loss, "step": step}
            )

    def restore(self, step: int, like: dict[str, Any]) -> dict[str, Any]:
        """The parts of a checkpoint that `like` names, which also gives their shapes."""
        # Without a sharding, Orbax would look for the devices that saved the checkpoint.
        here = jax.sharding.make_single_device_sharding(jax.devices()[0])
        target = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=here), like)
        path = self._checkpoints / str(step)
        try:
            return ocp.load_checkpointables(path, target)
        except Exception as error:  # TensorStore and Orbax have many error types.
            raise InputError(
                f"The checkpoint {path} is damaged or does not fit run.json. Restore it from a "
                "copy, or move it away to use the run's other checkpoint."
            ) from error


def best_and_latest(rows: dict[int, Any]) -> dict[str, int]:
    """`Run.steps` from `Run.rows`."""
    return {"best": next(iter(rows)), "latest": max(rows)} if rows else {}


def _rank(metrics: Any) -> Any:
    """Lower is better; of equals, the later."""
    return metrics["loss"], -metrics["step"]
