"""`siamjax.models.unet` and its use in `siamjax.inference` as a graph, with channels first."""

import itertools
from typing import Any

import flax.linen as nn
import numpy as np

from siamjax.inference.segmenter import Segmenter
from siamjax.models import SiamUNet, UNet
from siamjax.portable.graph import Tensor, join, mirror

_SIDES = (2, 3)


def _bordered(x: Tensor) -> Tensor:
    """Mirrored by one pixel. Slices stop at an end, so this suits a side of one pixel too."""
    for axis in _SIDES:
        x = join([x.cut(axis, 0, 2).cut(axis, -1), x, x.cut(axis, -2).cut(axis, 0, 1)], axis)
    return x


class _Layers:
    """A module's layers with their weights."""

    def __init__(self, module: UNet, variables: dict[str, Any]) -> None:
        self._module = module
        self._params, self._statistics = variables["params"], variables.get("batch_stats")

    def _block(self, x: Tensor, name: str) -> Tensor:
        params, padding = self._params[name], self._module.padding
        for index in range(2):
            kernel = np.asarray(params[f"conv{index}"]["kernel"])
            if self._statistics:
                norm = params[f"norm{index}"] | self._statistics[name][f"norm{index}"]
                mean, var, scale, bias = (
                    np.asarray(norm[key], float) for key in ("mean", "var", "scale", "bias")
                )
                gain = scale / np.sqrt(var + nn.BatchNorm.epsilon)
                kernel, bias = kernel * gain, bias - mean * gain
            else:
                bias = params[f"conv{index}"]["bias"]
            x = _bordered(x) if padding == "reflect" else x
            pads = [int(padding == "zero")] * 4
            x = x.op("Conv", kernel.transpose(3, 2, 0, 1), bias, kernel_shape=[3, 3], pads=pads)
            x = x.op("Relu")
        return x

    def _up(self, x: Tensor, name: str) -> Tensor:
        kernel, bias = np.asarray(self._params[name]["kernel"]), self._params[name]["bias"]
        size = list(kernel.shape[:2])
        kernel = kernel.transpose(2, 3, 0, 1)
        return x.op("ConvTranspose", kernel, bias, kernel_shape=size, strides=size)

    def _encode(self, x: Tensor, name: str) -> tuple[Tensor, list[Tensor]]:
        module, skips = self._module, []
        for axis in _SIDES if module.margin else ():
            x = mirror(x, axis, module.margin, module.margin)
            x = mirror(x, axis, 0, -module.margin % module.stride)
        if module.stem > 1:
            x = x.op("SpaceToDepth", blocksize=module.stem)
        for level in range(len(module.widths) - 1):
            skips.append(self._block(x, f"{name}{level}"))
            x = skips[-1].op("MaxPool", kernel_shape=[2, 2], strides=[2, 2])
        return x, skips

    def _fuse(self, frame: Tensor, *others: Tensor) -> tuple[Tensor, list[Tensor]]:
        fusion = self._module.fusion if isinstance(self._module, SiamUNet) else "input"
        if fusion == "input":
            return self._encode(join([frame, *others]), "down")
        x, skips = self._encode(frame, "down")
        if fusion == "shared":
            return join([x, *(self._encode(other, "down")[0] for other in others)]), skips
        context, _ = self._encode(join([*others]), "previous")
        return join([x, context]), skips

    def logits(self, frames: list[Tensor]) -> Tensor:
        """Of the first frame's size, whose sides are multiples of the stride."""
        x, skips = self._fuse(*frames)
        x, valid, trim = self._block(x, "bottom"), bool(self._module.margin), 4
        for level, skip in reversed(list(enumerate(skips))):
            if valid:  # Each level below has cost eight pixels a side, and the bottom four.
                skip, trim = skip.cut(2, trim, -trim).cut(3, trim, -trim), 2 * trim + 8
            x = join([skip, self._up(x, f"upconv{level}").op("Relu")])
            x = self._block(x, f"up{level}")
        x = self._up(x, "head")
        return crop(x, frames[0]) if valid else x


def crop(x: Tensor, like: Tensor) -> Tensor:
    """The top left part with the height and width of `like`."""
    return x.cut(2, 0, like.size(2)).cut(3, 0, like.size(3))


def probabilities(model: Segmenter, frames: list[Tensor]) -> Tensor:
    """Those of all classes, from a scaled frame of any size and its neighbours."""
    layers, binning = _Layers(model.module, model.variables), model.meaning.binning
    unit, padded = model.module.stride * binning, frames
    for axis in _SIDES:
        lacking = (frames[0].size(axis) * -1) % unit
        padded = [mirror(x, axis, 0, lacking) for x in padded]
    if binning > 1:
        window = [binning] * 2
        padded = [x.op("AveragePool", kernel_shape=window, strides=window) for x in padded]

    def view(flipped: tuple[int, ...], turned: bool) -> Tensor:
        def turn(x: Tensor) -> Tensor:
            return x.op("Transpose", perm=[0, 1, 3, 2]) if turned else x

        def flip(x: Tensor) -> Tensor:
            for axis in flipped:
                x = x.flip(axis)
            return x

        logits = flip(turn(layers.logits([turn(flip(x)) for x in padded])))
        if binning > 1:
            logits = logits.op("Resize", [], [1, 1, binning, binning], mode="linear")
        return logits.op("Softmax", axis=1)

    result = view((), False)
    if model.tta:  # One view after another, since a batch of all takes eight times the memory.
        for change in list(itertools.product([(), (2,), (3,), _SIDES], [False, True]))[1:]:
            result += view(*change)
        result /= 8
    return crop(result, frames[0])
