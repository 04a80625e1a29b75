"""The thesis's EGT with SciPy and OpenCV, on the planes that `ours.egt` left."""

import os

import numpy as np
from scipy import ndimage


def _egt(folder, alpha, blur, read):
    planes = np.load(folder / "planes.npy")
    grid = np.indices(planes.shape[1:], np.float32)

    def job(_):
        slopes = np.gradient(planes[0])
        rows, cols = (
            own + blur(slope) * (alpha / np.abs(slope).max())
            for own, slope in zip(grid, slopes, strict=True)
        )
        return [read(plane, rows, cols) for plane in planes]

    return job


def scipy(folder, sigma, alpha):
    return _egt(
        folder,
        alpha,
        lambda x: ndimage.gaussian_filter(x, sigma, mode="mirror", truncate=3),
        lambda x, *coords: ndimage.map_coordinates(x, coords, order=1, mode="mirror"),
    )


def opencv(folder, sigma, alpha, shrink=1):
    """With `shrink`, the blur runs on a smaller copy, which only approximates the field."""
    import cv2

    def blur(x):
        small = cv2.resize(x, None, fx=1 / shrink, fy=1 / shrink, interpolation=cv2.INTER_AREA)
        taps = 2 * round(3 * sigma / shrink) + 1
        return cv2.resize(cv2.GaussianBlur(small, (taps, taps), sigma / shrink), x.shape[::-1])

    def read(x, rows, cols):
        return cv2.remap(x, cols, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT_101)

    return _egt(folder, alpha, blur, read)


def albumentations(folder, sigma, alpha):
    """Its elastic transform blurs noise, not the gradient, so its output is another."""
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # It would look for updates on import.
    from albumentations import ElasticTransform

    planes, warp = np.load(folder / "planes.npy"), ElasticTransform(alpha, sigma, p=1)
    frames = np.dstack(planes[:2])
    return lambda _: warp(image=frames, mask=planes[2])["image"]
