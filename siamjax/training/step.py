"""The train step that every model shares. All that differs between models is in their `Task`."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from siamjax.runtime import by_example, jit


class Example(NamedTuple):
    """One training example or, with a leading axis on each array, a batch."""

    inputs: tuple[jax.Array, ...]  # The module's positional arguments
    targets: Any


@dataclasses.dataclass(frozen=True)
class Task:
    """What to learn.

    Attributes:
        module: A Linen module, called as `module(*inputs, train=...)`.
        draw: `(data, key, index) -> Example`, on the device. `index` counts the examples drawn
            since training began, and `key` is the same for all: a task folds in the index for
            what is new in each example, and the epoch for an order of examples.
        loss: `(outputs, targets) -> (total, count)`. The loss is their ratio; kept apart, they
            can be summed over several frames.
    """

    module: Any
    draw: Callable[[Any, jax.Array, jax.Array], Example]
    loss: Callable[[Any, Any], tuple[jax.Array, jax.Array]]


class TrainState(NamedTuple):
    """All that changes in training. `averaged` is the running mean of `variables` that predicts."""

    batches: jax.Array  # Drawn so far
    variables: dict[str, Any]
    averaged: dict[str, Any]
    optimizer: Any


def init_state(
    task: Task, optimizer: optax.GradientTransformation, data: Any, key: jax.Array
) -> TrainState:
    """The state before the first step."""
    example = jax.eval_shape(task.draw, data, key, jnp.int32(0))
    variables = task.module.init(key, *(jnp.zeros((1, *x.shape), x.dtype) for x in example.inputs))
    averaged = jax.tree.map(jnp.copy, variables)  # A buffer cannot be donated twice.
    return TrainState(jnp.int32(0), variables, averaged, optimizer.init(variables["params"]))


def copied(tree: Any) -> Any:
    """Arrays that a step may use up. Made by NumPy, as JAX would compile for each shape."""
    return jax.device_put(jax.tree.map(np.array, tree))


def with_weights(state: TrainState, variables: dict[str, Any]) -> TrainState:
    """The state with copies of these weights."""
    return state._replace(variables=copied(variables), averaged=copied(variables))


def train_step(
    state: TrainState,
    data: Any,
    key: jax.Array,
    *,
    task: Task,
    optimizer: optax.GradientTransformation,
    batch_size: int,
    average: float = 0.0,
) -> tuple[TrainState, jax.Array]:
    """Draw one batch and learn from it. Returns the new state and the batch's loss.

    `key` is the same at each call: all randomness follows from it and `state.batches`.
    On several devices it is the same computation: XLA sums the gradients, the loss and batch
    norm's statistics across them.
    Keep this out of `lax.scan`: inside a loop, XLA's CPU back end runs the convolutions'
    gradients more than ten times slower.
    """
    draw_key, dropout_key = jax.random.split(key)
    indices = by_example(state.batches * batch_size + jnp.arange(batch_size))
    batch = by_example(jax.vmap(task.draw, in_axes=(None, None, 0))(data, draw_key, indices))

    def objective(params: Any) -> tuple[jax.Array, Any]:
        outputs, statistics = task.module.apply(
            state.variables | {"params": params},
            *batch.inputs,
            train=True,
            rngs={"dropout": jax.random.fold_in(dropout_key, state.batches)},
            mutable=[name for name in state.variables if name != "params"],
        )
        total, count = task.loss(outputs, batch.targets)
        return total / jnp.maximum(count, 1), statistics

    params = state.variables["params"]
    (loss, statistics), gradients = jax.value_and_grad(objective, has_aux=True)(params)
    updates, optimizer_state = optimizer.update(gradients, state.optimizer, params)
    variables = {"params": optax.apply_updates(params, updates), **statistics}
    # The mean starts short, so that it forgets the random first weights.
    decay = jnp.minimum(average, state.batches / (state.batches + 10))
    averaged = optax.incremental_update(variables, state.averaged, 1 - decay)
    return TrainState(state.batches + 1, variables, averaged, optimizer_state), loss


def step_keys(seed: int) -> tuple[jax.Array, jax.Array]:
    """The key of `init_state`, and that of `jitted_step` as plain numbers that processes share."""
    init_key, key = jax.random.split(jax.random.key(seed))
    return init_key, jax.random.key_data(key)


def jitted_step(*, out_shardings: Any = None, **options: Any) -> Any:
    """`train_step` with these keywords, as a function of `(state, data, key)`. State is donated."""

    def learn(state: TrainState, data: Any, key: jax.Array) -> tuple[TrainState, jax.Array]:
        return train_step(state, data, jax.random.wrap_key_data(key), **options)

    return jit(learn, donate_argnums=0, out_shardings=out_shardings)
