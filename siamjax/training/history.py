"""A run's figures as they come in: the metrics log, its curves, and its events for TensorBoard."""

import math
import time
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from siamjax.checkpoints import Row, Run
from siamjax.reports.pictures import draw_curves


class History:
    """One row for each validation, with the mean training loss since the one before.

    It carries on from the row of a checkpoint, and forgets whatever was logged after that.

    Attributes:
        counted: The sum of the losses since the last row, but for the latest batch's.
    """

    def __init__(self, run: Run, saved: Row) -> None:
        self._run = run
        self._rows = [row for row in run.metrics() if row["step"] <= saved["step"]]
        seconds = self._rows[-1]["seconds"] if self._rows else 0.0
        self.counted, self._batches, seconds = saved.get("open", (0.0, 0, seconds))
        self._latest: Any = 0.0
        self._began = time.monotonic() - seconds
        self._events = run.path / f"tensorboard/events.out.tfevents.{time.time_ns()}"

    def add(self, loss: Any) -> None:
        """It is read one batch later, so that the device does not wait for the host."""
        self.counted, self._latest, self._batches = self.total, loss, self._batches + 1

    @property
    def total(self) -> float:
        return self.counted + float(self._latest)

    def losses(self) -> dict[str, float]:
        """Those of the last row."""
        return {n: row[n] for row in self._rows[-1:] for n in ("loss", "val_loss") if n in row}

    def open_row(self) -> Row:
        """For a checkpoint between validations: the last one's cuts, and the sums so far."""
        tuned = {n: x for row in self._rows[-1:] for n, x in row.items() if n[:4] != "val_"}
        return tuned | {"open": (self.total, self._batches, time.monotonic() - self._began)}

    def close_row(self, step: int, scores: dict[str, float]) -> Row:
        """Log a validation. A score that is not finite is left out."""
        row = {"step": step, "loss": self.total / self._batches}
        row |= {name: value for name, value in scores.items() if math.isfinite(value)}
        self._rows.append(row | {"seconds": round(time.monotonic() - self._began, 1)})
        self.counted, self._latest, self._batches = 0.0, 0.0, 0
        self._run.write_metrics(self._rows)
        self._append(self._event(self._rows[-1]))
        draw_curves(self._run.path / "curves.png", self._rows)
        return row

    def start_events(self) -> None:
        """Begin a new file with the rows so far. An old one may be cut off, or hold lost steps."""
        self._events.parent.mkdir(parents=True, exist_ok=True)
        now = time.time()
        self._append(
            Event(wall_time=now, file_version="brain.Event:2"),
            # This has TensorBoard drop what it read from the older files.
            Event(wall_time=now, step=0, session_log=SessionLog(status=SessionLog.START)),
            *map(self._event, self._rows),
        )

    def _event(self, row: Row) -> Event:
        shown = {name: value for name, value in row.items() if name not in ("step", "seconds")}
        summary = Summary(value=[Summary.Value(tag=n, simple_value=x) for n, x in shown.items()])
        wall_time = time.time() - (time.monotonic() - self._began) + row["seconds"]
        return Event(wall_time=wall_time, step=row["step"], summary=summary)

    def _append(self, *events: Event) -> None:
        with self._events.open("ab") as file:
            for event in events:
                RecordWriter(file).write(event.SerializeToString())
