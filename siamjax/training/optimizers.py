"""Optimisers and learning-rate schedules."""

from typing import Any

import jax
import optax


def make_schedule(name: str, peak: float, *, steps: int, warmup: float) -> optax.Schedule:
    """A linear rise over the share `warmup` of the steps, then `constant`, `cosine` or `linear`."""
    rising = int(warmup * steps)
    after = {
        "constant": optax.constant_schedule(peak),
        "cosine": optax.cosine_decay_schedule(peak, steps - rising),
        "linear": optax.linear_schedule(peak, 0.0, steps - rising),
    }[name]
    if not rising:
        return after
    return optax.join_schedules(
        [optax.linear_schedule(peak / rising, peak, rising), after], [rising]
    )


def _kernels(params: Any) -> Any:
    return jax.tree.map(lambda x: x.ndim > 1, params)


def _hidden_matrices(params: Any) -> Any:
    """Each 3x3 kernel as a matrix from its inputs to its outputs; Muon leaves the rest to AdamW."""
    matrix = optax.contrib.MuonDimensionNumbers(reduction_axis=(0, 1, 2), output_axis=3)
    return jax.tree.map(lambda x: matrix if x.shape[:2] == (3, 3) else None, params)


def make_optimizer(
    *,
    name: str,
    learning_rate: float,
    momentum: float,
    weight_decay: float,
    schedule: str,
    warmup: float,
    steps: int,
) -> optax.GradientTransformation:
    """`sgd`, `adamw` or `muon`. Weight decay acts on kernels alone."""
    rate = make_schedule(schedule, learning_rate, steps=steps, warmup=warmup)
    if name == "sgd":
        return optax.chain(
            optax.add_decayed_weights(weight_decay, _kernels), optax.sgd(rate, momentum)
        )
    if name == "adamw":
        return optax.adamw(rate, b1=momentum, weight_decay=weight_decay, mask=_kernels)
    return optax.contrib.muon(
        rate,
        beta=momentum,
        weight_decay=weight_decay,
        muon_weight_dimension_numbers=_hidden_matrices,
        consistent_rms=0.2,  # Updates of AdamW's size, so that one learning rate serves both
    )
