"""The training loop that every model shares: steps, validation, checkpoints and resuming."""

import functools
import logging
import math
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import optax
from tqdm.auto import tqdm

from siamjax import memory, runtime
from siamjax.checkpoints import Run
from siamjax.errors import DivergedError
from siamjax.pictures import draw_curves
from siamjax.training.step import Task, TrainState, init_state, train_step

log = logging.getLogger(__name__)

# (variables, step) -> metrics. The lowest `val_loss` marks the best checkpoint; without that
# metric the best is the latest.
Validate = Callable[[dict[str, Any], int], dict[str, float]]
Feed = Callable[[int], Any]  # The steps done -> the data on the device, always of one shape


def _parts(state: TrainState) -> dict[str, Any]:
    """The checkpoint's parts. Prediction reads `weights` alone."""
    training = {
        "batches": state.batches,
        "variables": state.variables,
        "optimizer": state.optimizer,
    }
    return {"weights": state.averaged, "training": training}


def _require_finite(values: Any, what: str, step: int, run: Run) -> None:
    if all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(values)):
        return
    saved = run.steps()
    kept = f"The checkpoint of step {saved['latest']} is intact" if saved else "Nothing was saved"
    raise DivergedError(
        f"Training diverged: {what} became NaN or infinite by step {step}. {kept}. Train again "
        f"with a lower --config.optimizer.learning_rate{' in a new --workdir' if saved else ''}."
    )


@memory.holding_all()
def fit(
    task: Task,
    feed: Feed,
    optimizer: optax.GradientTransformation,
    run: Run,
    validate: Validate,
    *,
    seed: int,
    steps: int,
    validate_every: int,
    batch_size: int,
    accumulate: int = 1,
    average: float = 0.0,
    progress: bool = True,
) -> None:
    """Train from the run's latest checkpoint, or from the start, until step `steps`.

    A step is one update of the weights, from the mean gradient of `accumulate` batches.
    A checkpoint follows each validation.
    """
    start = run.steps().get("latest", 0)
    data = feed(start)
    if accumulate > 1:
        optimizer = optax.MultiSteps(optimizer, accumulate).gradient_transformation()
    init_key, key = jax.random.split(jax.random.key(seed))
    init = functools.partial(init_state, task, optimizer)
    if start:
        log.info("Resuming from step %d.", start)
        parts = run.restore(start, _parts(jax.eval_shape(init, data, init_key)))
        state = TrainState(averaged=parts["weights"], **parts["training"])
    else:
        state = runtime.run_once(init, data, init_key)
    advance = functools.partial(
        train_step, task=task, optimizer=optimizer, batch_size=batch_size, average=average
    )
    # Compiled ahead, so that the bar's time left does not count compiling.
    advance = runtime.jit(advance, donate_argnums=0).lower(state, data, key).compile()

    history = [row for row in run.metrics() if row["step"] <= start]
    began = time.monotonic() - (history[-1]["seconds"] if history else 0)
    losses: list[Any] = []
    with tqdm(
        desc=f"Training on {runtime.device_name()}",
        initial=start,
        total=steps,
        unit="step",
        smoothing=0,
        mininterval=1,
        disable=not progress,
    ) as bar:
        for step in range(start + 1, steps + 1):
            data = feed(step - 1)
            for _ in range(accumulate):
                state, loss = advance(state, data, key)
                if losses:  # One batch behind, so that the device does not wait for the host.
                    losses[-1] = float(losses[-1])
                    _require_finite(losses[-1], "the loss", step, run)
                losses.append(loss)
            bar.update()
            if step % validate_every and step < steps:
                continue
            row = {"step": step, "loss": math.fsum(map(float, losses)) / len(losses)}
            losses.clear()
            _require_finite((row, state), "the loss or a weight", step, run)
            row |= validate(state.averaged, step)
            _require_finite(row, "the validation loss", step, run)
            history.append(row | {"seconds": round(time.monotonic() - began, 1)})
            run.write_metrics(history)
            run.save(step, _parts(state), loss=row.get("val_loss", 0.0), row=row)
            draw_curves(run.path / "curves.png", history)
            bar.set_postfix({name: row[name] for name in ("loss", "val_loss") if name in row})
