"""Short bursts of the shared train step, with no run folder: for learning while predicting."""

import functools
from typing import Any

import jax
import numpy as np
import optax

from siamjax import runtime
from siamjax.errors import DivergedError
from siamjax.training.step import (
    Task,
    TrainState,
    copied,
    init_state,
    jitted_step,
    step_keys,
    with_weights,
)


class Learner:
    """Compiles once for each shape of data, however many models it trains."""

    def __init__(
        self,
        task: Task,
        optimizer: optax.GradientTransformation,
        *,
        seed: int,
        batch_size: int,
        average: float,
    ) -> None:
        self._init = functools.partial(init_state, task, optimizer)
        self._init_key, self._key = step_keys(seed)
        self._fresh: dict[str, TrainState] = {}
        self._step = jitted_step(
            task=task, optimizer=optimizer, batch_size=batch_size, average=average
        )

    def start(self, data: Any, variables: dict[str, Any] | None = None) -> TrainState:
        """A state with these weights, or else with random ones."""
        if (channels := str([x.shape[3:] for x in jax.tree.leaves(data)])) not in self._fresh:
            self._fresh[channels] = runtime.run_once(self._init, data, self._init_key)
        state = copied(self._fresh[channels])
        return with_weights(state, variables) if variables else state

    def advance(self, state: TrainState, data: Any, steps: int) -> TrainState:
        """The state after more steps. The one given is used up."""
        loss = 0.0
        for _ in range(steps):
            state, loss = self._step(state, data, self._key)
        if not np.isfinite(loss):
            raise DivergedError("Fine-tuning diverged. Lower --config.optimizer.learning_rate.")
        return state
