"""A synthetic time-lapse of a sheet of cells, for the demo and the tests."""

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
