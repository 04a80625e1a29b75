"""All random changes of one sample, composed so that its pixels are resampled once."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from siamjax.augment.fields import egt_field, gaussian_blur, rescale_field, rnt_field, rst_field
from siamjax.augment.intensity import add_shading, jitter_intensity
from siamjax.augment.warp import affine_matrix, displace, linear_grid, resample


class Sample(NamedTuple):
    """What a warp moves together.

    Attributes:
        frames: Each `(height, width, channels)`: the one to segment, then its neighbours.
        labels: `(height, width)` class indices.
        weights: `(height, width)` loss weights; 0 marks ignored pixels.
    """

    frames: tuple[jax.Array, ...]
    labels: jax.Array
    weights: jax.Array


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """The ranges to draw from. The defaults change nothing.

    Attributes:
        flip_rows: Turn half of the samples upside down.
        flip_cols: Mirror half of the samples left to right.
        rotations: Number of evenly spaced angles.
        angles: A range of angles in degrees, which then replaces `rotations`.
        shear: Range of the slant, in degrees.
        zoom: The size changes by a factor between `1 / (1 + zoom)` and `1 + zoom`.
        elastic: `none`, `egt`, `rnt` or `rst`.
        elastic_share: Share of the samples that are deformed.
        sigma: Range of the field's blur, in whole pixels.
        strength: Range of the field's root mean square length, in pixels.
        alpha: For EGT, the range of the thesis's alpha and beta, which then replace `strength`.
        brightness, contrast, gamma, noise: See `jitter_intensity`; drawn anew for each frame.
        blur: Largest sigma of a Gaussian blur, in pixels of the crop.
        shading: Largest strength of smooth light and dark patches, as from dust out of focus, in
            standard deviations of the crop.
    """

    flip_rows: bool = False
    flip_cols: bool = False
    rotations: int = 1
    zoom: float = 0.0
    elastic: str = "none"
    elastic_share: float = 0.9
    sigma: tuple[int, int] = (70, 90)
    strength: tuple[float, float] = (2.0, 4.0)
    alpha: tuple[int, ...] = ()
    brightness: float = 0.0
    contrast: float = 0.0
    gamma: float = 0.0
    noise: float = 0.0
    blur: float = 0.0
    angles: tuple[float, ...] = ()
    shear: tuple[float, float] = (0.0, 0.0)
    shading: float = 0.0

    @property
    def stride(self) -> int:
        """A spacing at which the field is still smooth enough to interpolate."""
        return min(max(self.sigma[0] // 4, 1), 8)


def random_matrix(key: jax.Array, settings: Augmentation) -> jax.Array:
    """A random turn, slant, zoom and flip, for `linear_grid`."""
    draws = jax.random.uniform(key, (5,))

    def degrees(draw: jax.Array, bounds: tuple[float, ...]) -> jax.Array:
        return jnp.radians(bounds[0] + draw * (bounds[1] - bounds[0]))

    spaced = 2 * jnp.pi * jnp.floor(draws[0] * settings.rotations) / settings.rotations
    return affine_matrix(
        angle=degrees(draws[0], settings.angles) if settings.angles else spaced,
        zoom=(1 + settings.zoom) ** (2 * draws[1] - 1),
        flip=(draws[2:4] < 0.5) & jnp.array([settings.flip_rows, settings.flip_cols]),
        shear=degrees(draws[4], settings.shear),
    )


def random_intensity(key: jax.Array, frame: jax.Array, settings: Augmentation) -> jax.Array:
    """Blur `(height, width, channels)` and vary its intensity."""
    if settings.blur:
        key, blur_key = jax.random.split(key)
        sigma = jax.random.uniform(blur_key, maxval=settings.blur)
        frame = jnp.moveaxis(gaussian_blur(jnp.moveaxis(frame, -1, 0), sigma), 0, -1)
    if settings.shading:
        key, shading_key = jax.random.split(key)
        frame = add_shading(shading_key, frame, settings.shading)
    jitter = {
        name: getattr(settings, name) for name in ("brightness", "contrast", "gamma", "noise")
    }
    return jitter_intensity(key, frame, **jitter) if any(jitter.values()) else frame


def random_field(key: jax.Array, frame: jax.Array, settings: Augmentation) -> jax.Array:
    """A frame's random displacement field, on every `settings.stride`-th pixel."""
    # One draw for all scalars: each call of the generator costs compile time.
    scalar_key, noise_key = jax.random.split(key)
    draws = jax.random.uniform(scalar_key, (7,))

    def whole(draw: jax.Array, bounds: tuple[int, ...]) -> jax.Array:
        return bounds[0] + jnp.floor(draw * (bounds[1] - bounds[0] + 1))

    sigma, stride = whole(draws[0], settings.sigma), settings.stride
    if settings.elastic == "egt":
        signs = jnp.where(draws[1:3] < 0.5, -1, 1)
        alpha, beta = signs * whole(draws[3:5], settings.alpha or (2000, 4000))
        field = egt_field(frame, sigma=sigma, alpha=alpha, beta=beta, stride=stride)
    else:
        noise_field = {"rnt": rnt_field, "rst": rst_field}[settings.elastic]
        # Blurred noise is the same, but for its scale, if drawn only where it is needed.
        coarse = tuple(len(range(0, side - 1 + stride, stride)) for side in frame.shape[:2])
        field = noise_field(noise_key, coarse, sigma=sigma / stride, alpha=1.0)
    if not (settings.elastic == "egt" and settings.alpha):
        low, high = settings.strength
        field = rescale_field(field, low + draws[5] * (high - low))
    return field * (draws[6] < settings.elastic_share)


def augment(
    key: jax.Array,
    sample: Sample,
    settings: Augmentation,
    *,
    classes: int = 2,
    shape: tuple[int, ...] | None = None,
    centre: ArrayLike | None = None,
) -> Sample:
    """Deform, turn, zoom, flip and crop a sample, then vary each frame's intensity.

    The elastic field belongs to the whole first frame, however small the crop. Labels are
    interpolated class by class and the largest share wins; for two classes that is a cut at
    one half. A pixel that is mostly ignored stays ignored.

    Args:
        key: Random key.
        sample: The frames, labels and weights.
        settings: The ranges to draw from.
        classes: Number of classes in the labels.
        shape: Size of the crop; by default that of the sample.
        centre: (row, column) of the crop's middle; by default that of the sample.
    """
    size = sample.labels.shape
    affine_key, field_key, intensity_key = jax.random.split(key, 3)
    centre = (jnp.array(size) - 1) / 2 if centre is None else centre
    coords = linear_grid(shape or size, centre, random_matrix(affine_key, settings))
    if settings.elastic != "none":
        field = random_field(field_key, sample.frames[0], settings)
        coords = displace(coords, field, size, stride=settings.stride)

    votes = (sample.labels[..., None] == jnp.arange(classes)) & (sample.weights[..., None] > 0)
    votes, weights = resample(votes, coords), resample(sample.weights, coords)
    frames = jnp.stack([resample(frame, coords) for frame in sample.frames])
    keys = jax.random.split(intensity_key, len(frames))
    frames = jax.vmap(lambda key, frame: random_intensity(key, frame, settings))(keys, frames)
    labelled = votes.sum(axis=-1)
    weights = jnp.where(labelled >= 0.5, weights / jnp.maximum(labelled, 0.5), 0)
    return Sample(tuple(frames), votes.argmax(axis=-1), weights)
