"""The preprocessing that an exported model's input needs. docs/export.md has a reference implementation."""

import math
from typing import Any, NamedTuple

from noisyprompt.encoders.library_encoder import LibraryEncoder
from noisyprompt.encoders.protocol import Encoder


class Preprocessing(NamedTuple):
    """A resize, then a center crop. Sizes are (height, width). The model itself normalizes the uint8 pixels."""

    # `shortest` covers `resize_to` and `longest` fits inside it, both keeping the aspect ratio. `squash` ignores it.
    resize_mode: str
    resize_to: tuple[int, ...]
    # How the side that follows from the aspect ratio is rounded: `down` or `nearest`.
    rounding: str
    interpolation: str
    crop_size: tuple[int, ...]
    # The RGB color that pads an image smaller than `crop_size`.
    fill_color: tuple[int, ...]

    def to_dict(self) -> dict[str, Any]:
        """Return an entry of `inputs` in the ONNX metadata. Its keys are part of the file format."""
        return {
            "resize_mode": self.resize_mode,
            "resize_to": self.resize_to,
            "rounding": self.rounding,
            "interpolation": self.interpolation,
            "size": self.crop_size,
            "fill": self.fill_color,
        }


def get_preprocessing(encoder: Encoder, *, squash: bool = False) -> Preprocessing:
    """Return the steps of `encoder.preprocess`, or with `squash` those of resizing the whole image for `encoder`."""
    settings = {**encoder.preprocessing, "resize_mode": "squash", "crop_pct": 1} if squash else encoder.preprocessing
    resize_mode, (height, width) = settings["resize_mode"], settings["size"]
    return Preprocessing(
        resize_mode=resize_mode,
        resize_to=tuple(math.floor(side / settings.get("crop_pct", 1)) for side in (height, width)),
        # timm and open_clip leave the square `shortest` case to torchvision, and round the others themselves.
        rounding="down" if resize_mode == "shortest" and height == width else "nearest",
        interpolation=settings["interpolation"],
        crop_size=(height, width),
        fill_color=_get_fill_color(encoder),
    )


def _get_fill_color(encoder: Encoder) -> tuple[int, ...]:
    if not isinstance(encoder, LibraryEncoder) or encoder.preprocessing["resize_mode"] != "longest":
        return 0, 0, 0
    if encoder.source.kind == "timm":
        return tuple(round(255 * channel_mean) for channel_mean in encoder.preprocessing["mean"])
    return (encoder.source.config.get("preprocess_cfg", {}).get("fill_color", 0),) * 3
