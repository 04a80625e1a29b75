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
    # A power would be computed one value at a time.
    image = jnp.sign(image) * jnp.exp(jnp.log(jnp.abs(image)) * (1 + gamma) ** power)
    image = (image - 0.5) * (1 + contrast) ** gain + 0.5 + brightness * offset
    if noise:
        image += noise * spread * jax.random.normal(noise_key, image.shape)
    return image


def add_shading(key: jax.Array, image: jax.Array, strength: ArrayLike) -> jax.Array:
    """Lay a few round patches, light or dark and with soft edges, over `(height, width, channels)`.

    The strongest add or take `strength` standard deviations of each channel.
    """
    rows, cols, radius, edge, gain = jax.random.uniform(key, (5, 2, 1, 1))
    height, width = image.shape[:2]
    down, across = jnp.arange(height)[:, None] - rows * height, jnp.arange(width) - cols * width
    beyond = jnp.sqrt(down**2 + across**2) / (min(height, width) * (0.1 + 0.4 * radius)) - 1
    patches = jax.nn.hard_sigmoid(-beyond * (4 + 20 * edge**2)) * (2 * gain - 1) ** 3
    return image + strength * image.std(axis=(0, 1)) * (patches[0] + patches[1])[..., None]
