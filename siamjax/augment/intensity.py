"""Random changes of intensity."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike


def jitter_intensity(
    key: jax.Array,
    image: jax.Array,
    *,
    brightness: ArrayLike = 0.0,
    contrast: ArrayLike = 0.0,
    gamma: ArrayLike = 0.0,
    noise: float = 0.0,
) -> jax.Array:
    """Vary an image whose values lie roughly in 0..1. Zero turns a change off.

    Args:
        key: Random key.
        image: Any shape.
        brightness: Largest offset, up or down.
        contrast: The gain about 0.5 lies between `1 / (1 + contrast)` and `1 + contrast`.
        gamma: The exponent lies between `1 / (1 + gamma)` and `1 + gamma`.
        noise: Largest standard deviation of added Gaussian noise. Not traceable.
    """
    level_key, noise_key = jax.random.split(key)
    offset, gain, power, spread = jax.random.uniform(level_key, (4,), minval=-1.0, maxval=1.0)
    image = jnp.sign(image) * jnp.abs(image) ** ((1 + gamma) ** power)
    image = (image - 0.5) * (1 + contrast) ** gain + 0.5 + brightness * offset
    if noise:
        image += noise * spread * jax.random.normal(noise_key, image.shape)
    return image
