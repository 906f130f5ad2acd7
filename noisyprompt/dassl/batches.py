"""Dassl's batch dictionary and upstream's `model(image)` on top of our batches and prompt models."""

from collections.abc import Callable, Iterator, KeysView, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from noisyprompt._internal.errors import UserError
from noisyprompt.prompts.model import PromptModel, encode_text
from noisyprompt.training.batches import Batch
from noisyprompt.training.images import TrainingImageLoader

# One view of a batch's images, or a list of several.
type Images = Tensor | list[Tensor]

# Set on pixels [batch, 3, size, size]: their version counter, and the model's input for that version.
_ENCODED_ATTRIBUTE = "_noisyprompt_encoded"
_PIXEL_DIMENSIONS = 4


class PixelReplayingLoader(TrainingImageLoader):
    """Can also decode the pixels behind each batch of features that it has yielded in the current epoch."""

    _pixel_batches: Iterator[tuple[int, Images]]

    def iterate_training_views(
        self, batch_indices: list[Tensor], epoch: int, generator: torch.Generator
    ) -> Iterator[Images]:
        pixel_loader = TrainingImageLoader(self.config, self.source, self.samples, "pixels")
        self._pixel_batches = enumerate(
            pixel_loader.iterate_training_views(batch_indices, epoch, generator.clone_state())
        )
        return super().iterate_training_views(batch_indices, epoch, generator)

    def load_pixels(self, batch_index: int, encoded: Images) -> Images:
        """Return the pixels of the batch `batch_index`, whose model input is `encoded`. The index must increase."""
        if self.input_kind == "pixels":
            return encoded
        pixels = next((pixels for index, pixels in self._pixel_batches if index == batch_index), None)
        if pixels is None:
            raise UserError('batch["img"] of an earlier step cannot be loaded any more. Read it during its own step.')
        for view, features in zip(_list_views(pixels), _list_views(encoded), strict=True):
            setattr(view, _ENCODED_ATTRIBUTE, (view._version, features))
        return pixels


def _list_views(images: Images) -> list[Tensor]:
    return images if isinstance(images, list) else [images]


class DasslBatch(Batch):
    """A `Batch` that also has the keys of Dassl's dictionary. Each is computed on first use, `img` as pixels."""

    _values: dict[str, Any]
    _loaders: dict[str, Callable[[], Any]]
    # Whether any key has been read or assigned, so that its value may differ from `images` and `labels`.
    is_used_as_dictionary = False

    @classmethod
    def from_batch(cls, batch: Batch, all_paths: Sequence[str], load_pixels: Callable[[], Images]) -> DasslBatch:
        """Return `batch` of the training images `all_paths`, with `load_pixels` as the source of `img`."""
        self, labels, indices = cls(*batch), batch.labels, batch.labels.sample_index
        assert indices is not None
        self._values = {}
        self._loaders = {
            "img": load_pixels,
            "label": lambda: labels.target_label.clone(),
            "domain": lambda: torch.zeros_like(indices),
            "impath": lambda: [all_paths[index] for index in indices.tolist()],
            "index": lambda: indices,
        }
        return self

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, str):
            return super().__getitem__(key)
        if key not in self._values:
            self[key] = self._loaders[key]()
        return self._values[key]

    def __setitem__(self, key: str, value: Any) -> None:
        self._values[key], self.is_used_as_dictionary = value, True

    def __contains__(self, key: object) -> bool:
        return key in self.keys()

    def keys(self) -> KeysView[str]:
        """Return Dassl's keys, so that `dict(batch)` works."""
        return (self._loaders | self._values).keys()

    def get(self, key: str, default: Any = None) -> Any:
        """Return `self[key]`, or `default` if there is no such key."""
        return self[key] if key in self else default


def encode_images(model: PromptModel, images: Tensor) -> Tensor:
    """Return the input of `model` for `images`, which are normalized pixels [batch, 3, size, size] or that input."""
    if model.image_input == "pixels" or images.ndim != _PIXEL_DIMENSIONS:
        return images
    if images.requires_grad:
        raise UserError(
            f"The pixels require a gradient, but {type(model).__name__} takes features of the frozen image tower, "
            'which passes none. Use a model whose image_input is "pixels".'
        )
    version, features = getattr(images, _ENCODED_ATTRIBUTE, (None, None))
    if features is not None and version == images._version:
        return features
    return model.source.encode_pixels(images.to(model.device), patches=model.image_input == "patches")


def forward_like_upstream(model: PromptModel, images: Tensor, text: Tensor | None = None) -> Any:
    """Replaces `forward` of `model`, so that `images` may be pixels, and so that upstream's two calls work.

    `model(images)` returns the logits [batch, class]. `model(images, labels)`, with hard or soft labels in place of
    `text` [prompt, class, dim], returns the cross-entropy plus the model's penalty.
    """
    forward, images = type(model).forward, encode_images(model, images)
    if text is not None and text.ndim == 3:
        return forward(model, images, text)
    text_features = encode_text([model])[0] if model.training else model.encode_prompts(*model.get_text_prompts())
    output = forward(model, images, text_features)
    return output.logits if text is None else F.cross_entropy(output.logits, text) + output.penalty
