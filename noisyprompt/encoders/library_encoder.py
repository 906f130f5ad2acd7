"""Encoders that run on open_clip's or timm's own modules. The model is built only on a cache miss."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from functools import cached_property, partial
from threading import Lock
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from noisyprompt._internal.hashing import compute_digest
from noisyprompt.encoders.library_intermediates import encode_with_intermediates
from noisyprompt.encoders.model_factory import BatchTokenizer, LibraryModel, build_library_model, build_tokenizer
from noisyprompt.encoders.pixels import Normalizer
from noisyprompt.encoders.precision import DTYPE_CACHE_KEYS, select_dtypes
from noisyprompt.encoders.protocol import OUTPUT, EncoderOptions
from noisyprompt.encoders.sources import ModelSource
from noisyprompt.encoders.views import limit_aspect_ratio
from noisyprompt.models.layers import Linear
from noisyprompt.models.tokens import make_prompt_length_error

TEXTS_PER_BATCH = 32
# Distinguishes these encoders' fingerprints from those of the optimized encoders.
IMPLEMENTATION_CACHE_KEY = "stock"


class LibraryEncoder:
    """An `Encoder` for any model that the optimized towers cannot run."""

    def __init__(self, source: ModelSource, device: torch.device, options: EncoderOptions) -> None:
        self.source, self.device = source, device
        training_dtype, image_dtype = select_dtypes(options.precision, device)
        # On a GPU, `image_dtype` is fp16, in which models that were trained in bf16, such as SigLIP, can overflow.
        self.dtype = training_dtype if device.type == "cuda" else image_dtype
        dtype_key = DTYPE_CACHE_KEYS[self.dtype]
        self.fingerprint = compute_digest(source.fingerprint, IMPLEMENTATION_CACHE_KEY, device.type, dtype_key).hex()
        self._model: LibraryModel | None = None
        self._model_lock = Lock()

    @property
    def model(self) -> LibraryModel:
        """The library's model on the device. The decoding threads may be the first to access it."""
        with self._model_lock:
            if self._model is None:
                self._model = build_library_model(self.source)
                self._model.module.to(self.device)
                if self.device.type == "cpu":
                    _optimize_for_cpu(self._model.image_tower, self.dtype)
            return self._model

    @property
    def preprocessing(self) -> Mapping[str, Any]:
        """See `Encoder.preprocessing`."""
        return self.model.preprocessing

    def preprocess(self, image: Image.Image) -> np.ndarray:
        """See `Encoder.preprocess`."""
        is_squashed = self.preprocessing["resize_mode"] == "squash"
        return np.asarray(self.model.resize(image if is_squashed else limit_aspect_ratio(image)))

    def is_squash_equivalent(self, is_square: bool) -> bool:
        """See `Encoder.is_squash_equivalent`. It reads only the config, as `preprocessing` would build the model."""
        return self.source.config.get("preprocess_cfg", {}).get("resize_mode") == "squash"

    @torch.no_grad()
    def encode_images(self, images: Tensor) -> Mapping[str, Tensor]:
        """See `Encoder.encode_images`."""
        normalize = Normalizer(self.preprocessing["mean"], self.preprocessing["std"], self.device)
        with nullcontext() if self.dtype == torch.float32 else torch.autocast(self.device.type, self.dtype):
            output, intermediates = encode_with_intermediates(self.model, normalize(images).contiguous())
        return {OUTPUT: F.normalize(output.float(), dim=-1), **intermediates}


class LibraryClipEncoder(LibraryEncoder):
    """An open_clip model, which is also a `TextCapableEncoder`."""

    @cached_property
    def logit_scale(self) -> float:
        """See `TextCapableEncoder.logit_scale`."""
        return float(self.model.module.logit_scale.exp())

    @cached_property
    def tokenize(self) -> BatchTokenizer:
        """The model's tokenizer."""
        return build_tokenizer(self.source)

    @torch.no_grad()
    def encode_text(self, texts: Sequence[str], *, exact: bool) -> Tensor:
        """See `TextCapableEncoder.encode_text`."""
        token_ids = self.tokenize(list(texts))
        if exact:
            # Appending a word does not change the token ids of a text that fills the context.
            is_truncated = (token_ids == self.tokenize([f"{text} more" for text in texts])).all(1)
            if is_truncated.any():
                text = texts[int(is_truncated.int().argmax())]
                raise make_prompt_length_error(text, f"all {token_ids.shape[1]} tokens")
        batches = token_ids.to(self.device).split(TEXTS_PER_BATCH)
        return torch.cat([self.model.module.encode_text(batch) for batch in batches]).float()


def _optimize_for_cpu(tower: nn.Module, dtype: torch.dtype) -> None:
    """Give `tower`, in place, the prepacked linear layers and fused activations of the optimized towers."""
    from timm import layers

    modules: list[Any] = list(tower.modules())
    for module in modules:
        if type(module) is nn.Linear:
            bias = None if module.bias is None else module.bias.to(dtype)
            module.forward = Linear(module.weight.to(dtype), bias)  # type: ignore[assignment]
        elif type(module) is layers.PatchEmbed:
            # Its output is transposed in memory. Every residual sum would keep that layout, and each layer undo it.
            module.register_forward_hook(lambda module, inputs, tokens: tokens.contiguous())
        elif hasattr(module, "fused_attn") and dtype == torch.bfloat16:
            module.fused_attn = False  # As in `compute_attention`, unfused attention takes half the time.
    for module in modules:
        if type(module) is layers.Mlp:
            _fuse_gelu(module, {nn.GELU: "none", layers.GELU: "none", layers.GELUTanh: "tanh"})


def _fuse_gelu(mlp: Any, approximations_by_type: Mapping[type, str]) -> None:
    if isinstance(mlp.fc1.forward, Linear) and type(mlp.act) in approximations_by_type:
        approximate = getattr(mlp.act, "approximate", approximations_by_type[type(mlp.act)])
        mlp.fc1.forward, mlp.act = partial(mlp.fc1.forward.forward_with_gelu, approximate=approximate), nn.Identity()
