"""The networks in PyTorch, written from the papers and sharing no code with siamjax.

The tests check siamjax against them, and the benchmark times them.
"""

import numpy as np
import torch
from torch import nn


class Block(nn.Module):
    def __init__(self, inputs, outputs, padding, batch_norm, depth=2):
        super().__init__()
        mode = {"zero": "zeros", "reflect": "reflect"}[padding]
        for index in range(depth):
            conv = nn.Conv2d(inputs, outputs, 3, padding=1, padding_mode=mode, bias=not batch_norm)
            self.add_module(f"conv{index}", conv)
            if batch_norm:
                self.add_module(f"norm{index}", nn.BatchNorm2d(outputs))
            self.add_module(f"relu{index}", nn.ReLU(inplace=True))
            inputs = outputs

    def forward(self, x):
        for layer in self.children():
            x = layer(x)
        return x


class UNet(nn.Module):
    """With a `previous_width`, SiamU-Net, fused at the bottom or the input.

    Dropout is given as masks by name.
    """

    def __init__(self, channels, *, classes, widths, stem, previous_width=0, **block):
        super().__init__()
        neighbours, self.fusion = block.pop("neighbours", 1), block.pop("fusion", "bottom")
        inputs = {"down": channels, "previous": neighbours * channels}
        if self.fusion == "input":
            inputs, previous_width = {"down": sum(inputs.values())}, 0
        self.stem, self.levels = stem, len(widths) - 1
        encoders = {"down": widths[:-1]}
        if previous_width:
            encoders["previous"] = [round(width * previous_width) for width in widths[:-1]]
        for name, own in encoders.items():
            for level, pair in enumerate(zip((inputs[name] * stem**2, *own), own, strict=False)):
                self.add_module(f"{name}{level}", Block(*pair, **block))
        self.bottom = Block(sum(own[-1] for own in encoders.values()), widths[-1], **block)
        for level, width in enumerate(widths[:-1]):
            self.add_module(f"upconv{level}", nn.ConvTranspose2d(widths[level + 1], width, 2, 2))
            self.add_module(f"up{level}", Block(2 * width, width, **block))
        self.head = nn.ConvTranspose2d(widths[0], classes, stem, stem)

    def encode(self, name, x, masks):
        if (stem := self.stem) > 1:
            blocks = x.unflatten(3, (-1, stem)).unflatten(2, (-1, stem))
            x = blocks.permute(0, 2, 4, 3, 5, 1).flatten(3).permute(0, 3, 1, 2)
        skips = []
        for level in range(self.levels):
            skips.append(x := getattr(self, f"{name}{level}")(x))
            if masks and level == self.levels - 1:
                x = x * masks[f"{name}_dropout"]
            x = nn.functional.max_pool2d(x, 2)
        return x, skips

    def forward(self, frame, *others, masks=None):
        if self.fusion == "input":
            frame, others = torch.cat([frame, *others], dim=1), ()
        x, skips = self.encode("down", frame, masks)
        if others:
            x = torch.cat([x, self.encode("previous", torch.cat(others, dim=1), masks)[0]], dim=1)
        x = self.bottom(x) * masks["bottom_dropout"] if masks else self.bottom(x)
        for level in reversed(range(self.levels)):
            x = getattr(self, f"upconv{level}")(x).relu_()
            x = getattr(self, f"up{level}")(torch.cat([skips[level], x], dim=1))
        return self.head(x).permute(0, 2, 3, 1)


class CoMBO(nn.Module):
    def __init__(self, channels, side, *, widths, horizon, **block):
        super().__init__()
        self.levels = len(widths)
        for level, pair in enumerate(zip((channels, *widths), widths, strict=False)):
            self.add_module(f"block{level}", Block(*pair, **block, depth=3))
        self.head = nn.Linear(widths[-1] * (side >> self.levels) ** 2, 2 * horizon)

    def forward(self, x):
        for level in range(self.levels):
            x = nn.functional.max_pool2d(getattr(self, f"block{level}")(x), 2)
        return self.head(x.permute(0, 2, 3, 1).flatten(1)).unflatten(1, (-1, 2))


def torch_layout(arrays):
    """A state dict from Flax's arrays, named as in `down0.conv0.kernel`."""
    names = {"kernel": "weight", "scale": "weight", "mean": "running_mean", "var": "running_var"}
    result = {}
    for path, value in arrays.items():
        layer, name = path.rsplit(".", 1)
        value = np.array(value)
        if value.ndim == 4:
            value = value.transpose((3, 2, 0, 1) if ".conv" in layer else (2, 3, 0, 1))
        value = value.T if value.ndim == 2 else value
        result[f"{layer}.{names.get(name, name)}"] = torch.from_numpy(value.copy())
    return result


def twin(settings, arrays, shape):
    """The network with a Flax module's attributes and arrays, for inputs of `shape`."""
    skipped = ("parent", "name", "dropout", "precision")
    options = {key: value for key, value in settings.items() if key not in skipped}
    net = (
        CoMBO(shape[3], shape[1], **options) if "horizon" in options else UNet(shape[3], **options)
    )
    net.load_state_dict(torch_layout(arrays))
    return net


def channels_first(array):
    return torch.from_numpy(np.array(array)).permute(0, 3, 1, 2).contiguous()
