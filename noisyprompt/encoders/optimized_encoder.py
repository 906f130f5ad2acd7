"""The encoders that run on the optimized towers of `noisyprompt.models`: OpenAI's CLIP architecture, and DINOv2."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from noisyprompt._internal.errors import UserError
from noisyprompt._internal.hashing import compute_digest
from noisyprompt.encoders.pixels import IMAGENET_MEAN, IMAGENET_STD, OPENAI_MEAN, OPENAI_STD, Normalizer
from noisyprompt.encoders.precision import DTYPE_CACHE_KEYS, select_dtypes
from noisyprompt.encoders.protocol import OUTPUT, EncoderOptions
from noisyprompt.encoders.sources import ModelSource
from noisyprompt.encoders.views import View, render_view
from noisyprompt.models import dinov2
from noisyprompt.models.clip import Clip
from noisyprompt.models.text_tower import TextEncoder
from noisyprompt.models.tokens import add_special_tokens, tokenize, tokenize_truncated
from noisyprompt.models.weights import Weights, read_tensors

REQUIRED_CLIP_TENSORS = {"token_embedding.weight", "visual.conv1.weight", "text_projection", "logit_scale"}


class _OptimizedEncoder:
    """An `Encoder` that runs a subclass's `tower` on the center crop of `resolution` pixels."""

    def __init__(
        self,
        source: ModelSource,
        device: torch.device,
        dtype: torch.dtype,
        *,
        resolution: int,
        interpolation: str,
        mean: Sequence[float],
        std: Sequence[float],
    ) -> None:
        self.device, self.dtype = device, dtype
        # These keys and values are part of the fingerprint.
        self.preprocessing: Mapping[str, Any] = {
            "resize_mode": "shortest",
            "size": [resolution, resolution],
            "interpolation": interpolation,
            "mean": list(mean),
            "std": list(std),
        }
        dtype_key = DTYPE_CACHE_KEYS[dtype]
        self.fingerprint = compute_digest(source.fingerprint, self.preprocessing, device.type, dtype_key).hex()
        self.normalize = Normalizer(mean, std, device)
        self.test_view = View(interpolation)

    @property
    def tower(self) -> Callable[..., Tensor]:
        raise NotImplementedError

    def preprocess(self, image: Image.Image) -> np.ndarray:
        """See `Encoder.preprocess`."""
        return render_view(image, self.test_view, self.preprocessing["size"][0])

    def is_squash_equivalent(self, is_square: bool) -> bool:
        """See `Encoder.is_squash_equivalent`."""
        return is_square

    @torch.no_grad()
    def encode_images(self, images: Tensor) -> Mapping[str, Tensor]:
        """See `Encoder.encode_images`."""
        intermediates: dict[str, Tensor] = {}
        output = self.tower(self.normalize(images), intermediates=intermediates)
        return {OUTPUT: F.normalize(output, dim=-1), **intermediates}


class ClipEncoder(_OptimizedEncoder):
    """A CLIP with OpenAI's towers. It is the only encoder that supports prompt learning, through `clip`."""

    def __init__(self, source: ModelSource, device: torch.device, options: EncoderOptions) -> None:
        tensors = read_tensors(source.weights)
        if not tensors.keys() >= REQUIRED_CLIP_TENSORS:
            raise UserError(f"{source.weights} does not contain a CLIP model. Check the file and its config.")
        is_openai = source.kind == "openai"
        quick_gelu = is_openai or source.config["model_cfg"].get("quick_gelu", False)
        self.clip = Clip(Weights(tensors, quick_gelu), device, *select_dtypes(options.precision, device))
        if source.config:
            _validate_widths(source, tensors)
        declared = source.config.get("preprocess_cfg", {})
        super().__init__(
            source,
            device,
            self.clip.image_dtype,
            resolution=self.clip.resolution,
            # Dassl's INPUT.INTERPOLATION applies to OpenAI's weights. Other models declare their own.
            interpolation=options.interpolation if is_openai else declared.get("interpolation", "bicubic"),
            mean=declared.get("mean", OPENAI_MEAN),
            std=declared.get("std", OPENAI_STD),
        )
        # Text features depend on the training dtype too.
        self.fingerprint = compute_digest(self.fingerprint, DTYPE_CACHE_KEYS[self.clip.dtype]).hex()
        self.logit_scale = self.clip.logit_scale

    @property
    def tower(self) -> Callable[..., Tensor]:
        return self.clip.image_tower

    @torch.no_grad()
    def encode_text(self, texts: Sequence[str], *, exact: bool) -> Tensor:
        """See `TextCapableEncoder.encode_text`."""
        if not exact:
            return TextEncoder(self.clip.text_tower, [tokenize_truncated(text) for text in texts])()[0]
        sequences = [add_special_tokens(tokenize(text), text) for text in texts]
        return TextEncoder(self.clip.fp32_text_tower, sequences)()[0]


def _validate_widths(source: ModelSource, tensors: Mapping[str, Tensor]) -> None:
    """Reject the config of another model, which would go unnoticed as the towers take their sizes from `tensors`."""
    config = source.config["model_cfg"]
    is_vit = "visual.proj" in tensors
    declared = config["embed_dim"], config["text_cfg"].get("width", 512), config["vision_cfg"].get("width", 768)
    actual = (
        *tensors["text_projection"].shape[::-1],
        len(tensors["visual.conv1.weight" if is_vit else "visual.conv3.weight"]),
    )
    if declared != actual:
        raise source.make_mismatch_error(f"the widths {actual} where the config has {declared}")


class DinoEncoder(_OptimizedEncoder):
    """DINOv2's class token at 224 pixels. The weights are read only on a cache miss."""

    def __init__(self, source: ModelSource, device: torch.device, options: EncoderOptions) -> None:
        _, image_dtype = select_dtypes(options.precision, device)
        super().__init__(
            source,
            device,
            image_dtype,
            resolution=dinov2.RESOLUTION,
            interpolation="bicubic",
            mean=IMAGENET_MEAN,
            std=IMAGENET_STD,
        )
        self.weights_path = source.weights

    @cached_property
    def tower(self) -> Callable[..., Tensor]:
        return dinov2.DinoV2(Weights(read_tensors(self.weights_path)), self.device, self.dtype)
