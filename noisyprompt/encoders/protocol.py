"""The interface of an encoder."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch
from PIL import Image
from torch import Tensor

# Features [sample, ...] by layer name.
type LayerFeatures = dict[str, Tensor]

# The layer that every encoder has: the model's final feature, with unit norm.
OUTPUT = "output"


@dataclass(frozen=True)
class EncoderOptions:
    """How encoders run. `docs/config.md` explains the precisions."""

    precision: str = "fp16"
    use_cuda: bool = True
    # For OpenAI's weights, where Dassl's configs set it. Other models declare their own.
    interpolation: str = "bicubic"


class Encoder(Protocol):
    """A frozen image model."""

    # A digest of the weights and of every setting that affects the features.
    fingerprint: str
    device: torch.device
    dtype: torch.dtype

    @property
    def preprocessing(self) -> Mapping[str, Any]:
        """The test transform under open_clip's keys: `size`, `resize_mode`, `interpolation`, `mean` and `std`.

        A timm model adds `crop_pct`.
        """

    def preprocess(self, image: Image.Image) -> np.ndarray:
        """Resize and crop `image` to uint8 [height, width, 3]. Must be thread-safe."""

    def is_squash_equivalent(self, is_square: bool) -> bool:
        """Return whether `preprocess` is known to equal `squash_image` for an image that `is_square` or is not."""

    def encode_images(self, images: Tensor) -> Mapping[str, Tensor]:
        """Return features [batch, dim] of uint8 `images` [batch, height, width, 3] by layer name.

        `OUTPUT` comes first, and then the mean-pooled intermediate layers.
        """


@runtime_checkable
class TextCapableEncoder(Protocol):
    """An encoder with a text tower."""

    @property
    def logit_scale(self) -> float:
        """The factor from cosine similarities to logits."""

    def encode_text(self, texts: Sequence[str], *, exact: bool) -> Tensor:
        """Return the unnormalized features [text, dim] of `texts`, in the space of `OUTPUT`.

        `exact` is for the prompts that classify: they are encoded in fp32, and one that is too long raises `UserError`
        instead of being truncated.
        """
