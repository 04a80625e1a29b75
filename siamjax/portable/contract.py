"""What an exported model takes and gives, in figures for programs and in words for people."""

import dataclasses
from typing import Any

import numpy as np

from siamjax import __version__
from siamjax.errors import InputError
from siamjax.inference.segmenter import Segmenter

INPUT, OUTPUT = "image", "probabilities"
CLIP = (-1, 3)  # That of `Levelled.scaled`


@dataclasses.dataclass(frozen=True)
class Contract:
    """A segmenter, and the choices of its export.

    Attributes:
        neighbours: The input's channels hold consecutive frames. Otherwise a frame is its own
            neighbour.
        levels: The values that become 0 and 1, for all channels or for each in turn. Without them,
            each image is scaled by its own percentiles.
        all_classes: Give each class's probability, not only the maps of `predict`.
        packaged: The graph goes into a bioimage.io package.
    """

    model: Segmenter
    neighbours: bool = False
    levels: tuple[float, ...] = ()
    all_classes: bool = False
    packaged: bool = False

    def __post_init__(self) -> None:
        if self.neighbours and not self.model.takes_pairs:
            raise InputError(
                "--neighbours needs a SiamU-Net that was trained on consecutive frames. This model "
                "looks at one frame, so leave the flag out."
            )
        with np.errstate(over="ignore"):
            levels = np.array(self.levels, np.float32)
        if len(levels) not in (0, 2, 2 * self.model.meaning.channels) or not (
            np.isfinite(levels).all() and (levels[::2] < levels[1::2]).all()
        ):
            raise InputError(
                "--levels takes LOW,HIGH with LOW below HIGH, once or for each of the model's "
                f"{self.model.meaning.channels} channel(s), not {','.join(map(str, self.levels))}."
            )

    @property
    def network(self) -> str:
        return "SiamU-Net" if self.model.module.frames > 1 else "U-Net"

    @property
    def grey(self) -> bool:
        """Whether the graph joins the channels of a frame, of which it then takes any number."""
        return self.model.framing.grey and self.model.channel is None

    @property
    def prescaled(self) -> bool:
        """Whether the program maps the whole image's percentiles to 0 and 1 before it cuts tiles.

        It cannot know those of a grey that the graph has yet to mix.
        """
        return self.packaged and not (self.levels or self.grey or self.model.framing.size)

    @property
    def frames(self) -> list[str]:
        """Those in the input's channels."""
        around = ["previous", "current", "next"][: self.model.module.frames]
        return around if self.neighbours else ["current"]

    @property
    def inputs(self) -> list[str]:
        """The names of the input's channels."""
        own = [
            f"channel{n + (self.model.channel or 0)}" for n in range(self.model.meaning.channels)
        ]
        own = ["red", "green", "blue"] if self.grey else own
        return (
            [f"{frame}_{name}" for frame in self.frames for name in own] if self.neighbours else own
        )

    @property
    def outputs(self) -> list[str]:
        """The names of the output's channels."""
        meaning = self.model.meaning
        if meaning.diameter:
            return ["background", "rim", "core"] if self.all_classes else ["object"]
        names = [f"label_{value}".replace("-", "minus_") for value in meaning.values]
        return names if self.all_classes else names[-meaning.maps :]

    @property
    def unit(self) -> int:
        """Tiles pool the same pixels as the whole image if they start on multiples of this."""
        return self.model.module.stride * self.model.meaning.binning

    @property
    def halo(self) -> int:
        """With this overlap, a tile shows the network all that the whole image would."""
        return self.model.module.reach * self.model.meaning.binning

    @property
    def smallest(self) -> int:
        """The shortest side that leaves something between two halos."""
        return 2 * self.halo + self.unit

    def settings(self) -> dict[str, Any]:
        """The metadata. It holds nothing of the config that could name a file."""
        model, meaning = self.model, self.model.meaning
        return {
            "version": __version__,
            "network": self.network,
            "step": model.step,
            "input_channels": self.inputs,
            "output_channels": self.outputs,
            "frames": self.frames,
            "channel": model.channel,
            "grey": self.grey,
            "size": list(model.framing.size),
            "percentiles": list(model.percentiles),
            "levels": list(self.levels),
            "clip": list(CLIP),
            "binning": meaning.binning,
            "tta": model.tta,
            "trained_aligned": model.align and model.takes_pairs,
            "membrane": meaning.membrane,
            "diameter": meaning.diameter,
            "cuts": model.cuts._asdict() if meaning.has_objects else None,
            "tiles": None if model.framing.size else {"step": self.unit, "reach": self.halo},
        }

    def summary(self) -> str:
        views = ", averaged over 8 flips and turns" * self.model.tta
        return (
            f"This {self.network} takes raw pixels as float32 (batch, channel, y, x), with the "
            f"channels {', '.join(self.inputs)}. It gives the probabilities of "
            f"{', '.join(self.outputs)}{views}."
        )

    def limits(self) -> list[str]:
        """Each way in which the export does less than `predict`, or something else."""
        model, pairs = self.model, self.model.takes_pairs
        cases = [
            (
                pairs and not self.neighbours,
                "Each image stands in for its own neighbours, as when `predict` gets a single "
                "image. On a stack, `predict` uses the real ones; for that, export with "
                "--neighbours.",
            ),
            (
                pairs and model.align and self.neighbours,
                "The graph does not shift the neighbours onto the frame, as `predict` does for "
                "this run (data.align). Align them first, or expect other probabilities.",
            ),
            (
                not (self.prescaled or self.levels or model.framing.size),
                "Like `predict`, the graph scales each image that it gets by itself, so give it "
                "whole images. For tiles, export "
                + "a package (--out=model.zip), or " * (not self.grey)
                + "with --levels=LOW,HIGH.",
            ),
            (
                self.prescaled,
                "Run it through the package, whose preprocessing gives tiles the percentiles of "
                "the whole image.",
            ),
            (
                self.levels,
                "Intensities are scaled by the fixed --levels, where `predict` uses each frame's "
                f"percentiles {model.percentiles[0]:g} and {model.percentiles[1]:g}.",
            ),
            (
                model.framing.size,
                "The graph resizes each image to a fixed size (data.size). Give it whole frames, "
                "never tiles.",
            ),
            (
                self.packaged and not model.framing.size,
                f"The package asks for sides of at least {self.smallest} pixels and a halo of "
                f"{self.halo}. A program that pads the image by that halo gets other probabilities "
                "near its edges.",
            ),
            (
                model.channel is not None,
                f"Give it channel {model.channel} alone, counted from 0; `predict` picks it.",
            ),
            (
                self.grey,
                "Three channels are taken for red, green and blue (data.grey). `predict` averages "
                "three that are not colours.",
            ),
            (
                model.meaning.has_objects,
                "It gives no separate objects; `predict` makes those from the probabilities."
                + " To part touching ones by their cores, export with --all-classes."
                * bool(model.meaning.diameter and not self.all_classes),
            ),
        ]
        return [text for applies, text in cases if applies]
