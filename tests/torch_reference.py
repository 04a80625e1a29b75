"""The thesis's networks in PyTorch, written from its text and sharing no code with siamjax."""

import torch
from torch import nn

WIDTHS = (64, 128, 256, 512)


class Block(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.conv0 = nn.Conv2d(inputs, outputs, 3, padding=1, padding_mode="reflect")
        self.conv1 = nn.Conv2d(outputs, outputs, 3, padding=1, padding_mode="reflect")

    def forward(self, x):
        return self.conv1(self.conv0(x).relu()).relu()


class ThesisNet(nn.Module):
    """Dropout is given as masks by name, so that both libraries can drop the same units."""

    def __init__(self, siamese):
        super().__init__()
        for level, (inputs, width) in enumerate(zip((1, *WIDTHS), WIDTHS, strict=False)):
            for encoder in ("down", "previous")[: 1 + siamese]:
                self.add_module(f"{encoder}{level}", Block(inputs, width))
            self.add_module(f"upconv{level}", nn.ConvTranspose2d(2 * width, width, 2, stride=2))
            self.add_module(f"up{level}", Block(2 * width, width))
        self.bottom = Block(1024 if siamese else 512, 1024)
        self.head = nn.Conv2d(64, 2, 1)

    def encode(self, name, x, masks):
        skips = []
        for level in range(4):
            skips.append(getattr(self, f"{name}{level}")(x))
            x = skips[-1] * masks.get(f"{name}_dropout", 1) if level == 3 else skips[-1]
            x = nn.functional.max_pool2d(x, 2)
        return x, skips

    def forward(self, frame, previous=None, *, masks):
        x, skips = self.encode("down", frame, masks)
        if previous is not None:
            x = torch.cat([x, self.encode("previous", previous, masks)[0]], dim=1)
        x = self.bottom(x) * masks.get("bottom_dropout", 1)
        for level in (3, 2, 1, 0):
            x = getattr(self, f"upconv{level}")(x).relu()
            x = getattr(self, f"up{level}")(torch.cat([skips[level], x], dim=1))
        return self.head(x)


def thesis_loss(logits, labels):
    """Membrane (class 0) five times, averaged over the pixels."""
    weight = torch.tensor([5.0, 1.0], dtype=logits.dtype)
    return nn.functional.cross_entropy(logits, labels, weight, reduction="none").mean()
