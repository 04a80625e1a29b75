"""The training loop that every model shares: steps, validation, checkpoints and resuming."""

import functools
import logging
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import optax
from tqdm.auto import tqdm

from siamjax import cluster, memory, runtime
from siamjax.checkpoints import Row, Run
from siamjax.errors import DivergedError, InputError
from siamjax.training.history import History
from siamjax.training.step import Task, TrainState, init_state, jitted_step, step_keys, with_weights
from siamjax.training.stopping import deferred_signals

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


def _kept(run: Run) -> str:
    saved = run.steps()
    return f"The checkpoint of step {saved['latest']} is intact" if saved else "Nothing was saved"


def _require_finite(values: Any, what: str, step: int, run: Run) -> None:
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(values)):
        where = " in a new --workdir" if run.saved() else ""
        raise DivergedError(
            f"Training diverged: {what} became NaN or infinite by step {step}. {_kept(run)}. "
            f"Train again with a lower --config.optimizer.learning_rate{where}."
        )


def _resume(run: Run, like: TrainState) -> tuple[Row, TrainState]:
    """The latest intact checkpoint. Each process reads it for itself."""
    row, parts = run.open("latest", _parts(like))
    cluster.require_alike("checkpoints", row["step"])
    cluster.on_first(lambda: run.set_aside_damaged(_parts(like), row["step"]))
    log.info("Resuming from step %d.", row["step"])
    return row, TrainState(averaged=parts["weights"], **parts["training"])


def _replicas(batch_size: int) -> runtime.Replicas:
    replicas, count = runtime.Replicas(jax.devices(), batch_size), jax.device_count()
    if replicas.busy < count:
        log.warning(
            "A batch of %d keeps %d of %d devices busy. A new run with "
            "--config.train.batch_size=%d would use all.",
            *(batch_size, replicas.busy, count, replicas.share * count),
        )
    return replicas


def _checkpoint(
    run: Run, history: History, state: TrainState, step: int, validate: Validate | None
) -> None:
    """Save, after validating if that is due."""
    _require_finite((history.total, state), "the loss or a weight", step, run)
    try:
        if validate:
            scores = validate(state.averaged, step)
            _require_finite(loss := scores.get("val_loss", 0.0), "the validation loss", step, run)
            run.save(step, _parts(state), loss=loss, row=history.close_row(step, scores))
        else:  # Scoring it could give the run another best than an unbroken one has.
            run.save(step, _parts(state), loss=None, row=history.open_row())
    except OSError as error:
        raise InputError(
            f"Step {step} could not be saved in {run.path}: {error.strerror or error}. "
            f"{_kept(run)}. Make room there, and repeat the command."
        ) from error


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
    initial: Callable[[Any], Any] | None = None,
    progress: bool = True,
) -> None:
    """Train from the run's latest checkpoint, or from the start, until step `steps`.

    A step is one update of the weights, from the mean gradient of `accumulate` batches.
    A checkpoint follows each validation, Ctrl-C and SIGTERM. All devices of all processes share
    each batch; the first process validates and writes. `initial` maps the random first weights to
    those that a new run starts from.
    """
    data, replicas = feed(max(run.saved(), default=0)), _replicas(batch_size)
    if accumulate > 1:
        optimizer = optax.MultiSteps(optimizer, accumulate).gradient_transformation()
    init_key, key = step_keys(seed)
    init = functools.partial(init_state, task, optimizer)
    if run.saved():
        row, state = _resume(run, jax.eval_shape(init, data, init_key))
    else:
        row, state = {"step": 0}, runtime.run_once(init, data, init_key)
        state = with_weights(state, initial(state.variables)) if initial else state

    options = {"task": task, "optimizer": optimizer, "batch_size": batch_size, "average": average}
    state, shared, key = replicas.put((state, data, key))
    with replicas.active():  # Compiled ahead, so that the bar's time left does not count that.
        advance = jitted_step(out_shardings=replicas.whole, **options)
        advance = advance.lower(state, shared, key).compile()

    history = History(run, row)
    cluster.on_first(history.start_events)
    bar = tqdm(
        desc=f"Training on {f'{replicas.count} x ' * (replicas.count > 1)}{runtime.device_name()}",
        initial=row["step"],
        total=steps,
        unit="step",
        smoothing=0,
        mininterval=1,
        disable=not (progress and cluster.is_first()),
    )
    with deferred_signals() as stopping, bar:
        for step in range(row["step"] + 1, steps + 1):
            if (fresh := feed(step - 1)) is not data:
                data, shared = fresh, replicas.put(fresh)
            for _ in range(accumulate):
                state, loss = advance(state, shared, key)
                history.add(loss)
                _require_finite(history.counted, "the loss", step, run)
            bar.update()
            due = step % validate_every == 0 or step == steps
            if due or stopping(step):
                own = run, history, runtime.own_copy(state), step, validate if due else None
                cluster.on_first(functools.partial(_checkpoint, *own))
                bar.set_postfix(history.losses())
                if stopping():
                    bar.close()
                    log.info("Stopped, and saved step %d. The same command carries on.", step)
                    break
