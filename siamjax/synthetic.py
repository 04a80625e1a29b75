"""Synthetic images of cells, for the demo and the tests."""

import numpy as np
from scipy import ndimage, spatial


def cell_sheet(
    *, frames: int = 8, size: int = 192, diameter: float = 36, seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Drifting, touching cells with dark membranes that fade in places, nuclei and noise.

    Returns:
        Images and labels, both uint8 `(frames, size, size)`. Labels are 0 on membranes and 255
        in cells.
    """
    rng = np.random.default_rng(seed)

    def smooth(sigma: float) -> np.ndarray:
        noise = ndimage.gaussian_filter(rng.normal(size=(size, size)), sigma)
        return np.asarray(noise / noise.std())

    lattice = np.mgrid[
        -diameter : size + diameter : diameter, -diameter : size + diameter : diameter
    ]
    centres = lattice.reshape(2, -1).T + rng.uniform(-0.4, 0.4, (lattice[0].size, 2)) * diameter
    velocities = rng.normal(0, 0.5, centres.shape)
    shades = rng.normal(0.6, 0.04, len(centres))
    pixels = np.moveaxis(np.indices((size, size)), 0, -1) + np.dstack([smooth(9), smooth(9)]) * 2.5

    images, labels = [], []
    for time in range(frames):
        distances, nearest = spatial.KDTree(centres + time * velocities).query(pixels, k=2)
        from_border = (distances[..., 1] - distances[..., 0]) / 2
        membrane = np.exp(-((from_border / 1.6) ** 2)) * (0.3 + 0.09 * smooth(8)).clip(0.06)
        nucleus = 0.2 / (1 + np.exp(distances[..., 0] - diameter / 6))
        clean = (
            shades[nearest[..., 0]] - membrane - nucleus + 0.04 * smooth(1.5) + 0.04 * smooth(30)
        )
        images.append((clean + rng.normal(0, 0.07, clean.shape)).clip(0, 1) * 255)
        labels.append((from_border > 1.5) * 255)
    return np.array(images, np.uint8), np.array(labels, np.uint8)


def loose_cells(
    *, count: int = 14, size: int = 192, diameter: float = 30, seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Lobed cells with dark rims on a noisy ground. Some touch, and some cross the image's edge.

    Returns:
        A uint8 image and its uint16 ids, both `(size, size)`.
    """
    rng, pixels = np.random.default_rng(seed), np.indices((size, size))
    centres: list[np.ndarray] = []
    for centre in rng.uniform(0, size, (50 * count, 2)):
        if len(centres) < count and all(np.hypot(*(centre - c)) > 0.8 * diameter for c in centres):
            centres.append(centre)
    depths = [np.zeros((size, size))]
    for centre in centres:
        rows, cols = pixels - centre[:, None, None]
        lobes = sum(
            rng.uniform(0, 0.16) * np.cos(k * np.arctan2(rows, cols) + rng.uniform(0, 7))
            for k in (2, 3, 4)
        )
        depths.append(diameter / 2 * rng.uniform(0.8, 1.25) * (1 + lobes) - np.hypot(rows, cols))
    ids = np.argmax(depths, axis=0)
    shades = rng.uniform(0.55, 0.8, len(centres))
    return _picture(ids, shades, rng), ids.astype(np.uint16)


def moving_cells(
    paths: np.ndarray, *, size: int = 192, seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """A movie of cells like those of `loose_cells`, whose lobes slowly turn.

    Args:
        paths: `(frames, cells, 3)`: each cell's x, y and diameter, which is 0 while it is absent.

    Returns:
        uint8 images and uint16 ids, both `(frames, size, size)`. The n-th cell has the id n.
    """
    rng, pixels, count = np.random.default_rng(seed), np.indices((size, size)), paths.shape[1]
    shades, heights = np.asarray(rng.uniform(0.55, 0.8, count)), rng.uniform(0, 0.12, (count, 3))
    phases, turns = rng.uniform(0, 7, (count, 3)), rng.normal(0, 0.15, (count, 3))
    ids = np.zeros((len(paths), size, size), np.uint16)
    for time, cells in enumerate(paths):
        depths = [np.zeros((size, size))]
        for (x, y, diameter), *lobes in zip(cells, heights, phases + time * turns, strict=True):
            rows, cols = pixels[0] - y, pixels[1] - x
            waves = np.cos(np.arctan2(rows, cols)[..., None] * (2, 3, 4) + lobes[1]) @ lobes[0]
            depths.append(diameter / 2 * (1 + waves) - np.hypot(rows, cols))
        ids[time] = np.argmax(depths, axis=0)
    return np.stack([_picture(frame, shades, rng) for frame in ids]), ids


def _picture(ids: np.ndarray, shades: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    rim = (ndimage.grey_dilation(ids, 3) != ndimage.grey_erosion(ids, 3)) & (ids > 0)
    clean = ndimage.gaussian_filter(np.append(0.35, shades)[ids] - 0.35 * rim, 0.7)
    return np.asarray((clean + rng.normal(0, 0.04, clean.shape)).clip(0, 1) * 255, np.uint8)
