"""One encoder's image and text features, through the feature cache."""

import copy
import time
from collections.abc import Callable, Mapping, Sequence
from itertools import batched
from typing import Self

import numpy as np
import torch
from torch import Tensor

from noisyprompt._internal.devices import disable_tf32
from noisyprompt._internal.hashing import compute_content_digest, compute_digest
from noisyprompt.data.image_headers import get_pixel_digests, load_image_headers
from noisyprompt.data.samples import Samples
from noisyprompt.encoders.decoding import DECODE_SIZE_FACTOR, decode_batches, get_decoder_versions
from noisyprompt.encoders.precision import check_finite_outputs
from noisyprompt.encoders.protocol import Encoder, LayerFeatures, TextCapableEncoder
from noisyprompt.encoders.store import FeatureStore
from noisyprompt.encoders.views import squash_image

# Part of every cache key. Increment it when a change to the models, the views or the decoding changes the features.
# `DECODING_VERSION` covers a change to the decoding of unusual images alone.
FEATURES_VERSION = 3
# The part of a cache key that stands for the encoder's own preprocessing.
TEST_TRANSFORM_KEY = "test transform"
IMAGES_PER_BATCH = {"cpu": 8, "cuda": 128}
IMAGES_PER_SHARD = {"cpu": 256, "cuda": 2048}
TEXTS_PER_SHARD = 128


class FeatureSource:
    """Serves the features of `encoder` from the cache, and encodes those that are missing.

    `encode_seconds` is the total time for both, and `encoded_image_count` counts the cache misses. With `squash`, the
    test transform resizes the whole image to the model's input size, instead of preprocessing it as the encoder does.
    """

    def __init__(self, encoder: Encoder) -> None:
        self.encoder, self.squash = encoder, False
        self.batch_size = IMAGES_PER_BATCH[encoder.device.type]
        self.stores: dict[bytes, FeatureStore] = {}
        self.encode_seconds, self.encoded_image_count = 0.0, 0

    def with_squash(self, squash: bool) -> Self:
        """Return a source with that value of `squash`, which shares this one's encoder and stores."""
        source = copy.copy(self)
        source.squash = squash
        return source

    def get_image_features(self, samples: Samples, *, use_cache: bool = True) -> LayerFeatures:
        """Return the features [sample, dim] of `samples` under the test transform by layer name, on the CPU.

        Without `use_cache`, the cache is neither read nor written.
        """

        def load_image(index: int) -> np.ndarray:
            preprocessing = self.encoder.preprocessing
            image = samples.open(index, DECODE_SIZE_FACTOR * max(preprocessing["size"]))
            if self.squash:
                return squash_image(image, preprocessing["size"], preprocessing["interpolation"])
            return self.encoder.preprocess(image)

        return self._get_features(samples, TEST_TRANSFORM_KEY, load_image, self.encoder.encode_images, use_cache)

    def _get_features(
        self,
        samples: Samples,
        transform_key: object,
        load_image: Callable[[int], np.ndarray],
        encode_batch: Callable[[Tensor], Mapping[str, Tensor]],
        use_cache: bool,
    ) -> LayerFeatures:
        """`load_image` maps an index to a uint8 image. `transform_key` stands for it and `encode_batch` in keys."""
        batch_size = self.batch_size if use_cache else 1

        def encode_missing(indices: list[int]) -> LayerFeatures:
            outputs = []
            self.encoded_image_count += len(indices)
            with disable_tf32():
                for images in decode_batches(batched(indices, batch_size), load_image):
                    # Rounding depends on the batch's shape. With padding, no feature depends on the rest of the batch.
                    padding = images[-1:].expand(batch_size - len(images), -1, -1, -1)
                    outputs.append(encode_batch(torch.cat([images, padding]) if len(padding) else images))
            return {name: torch.cat([output[name] for output in outputs])[: len(indices)].cpu() for name in outputs[0]}

        if not use_cache:
            features = encode_missing(list(range(len(samples))))
            check_finite_outputs(features.values())
            return features
        start_time = time.perf_counter()
        features = self.get_image_store(transform_key).get_or_encode(self._make_image_keys(samples), encode_missing)
        self.encode_seconds += time.perf_counter() - start_time
        return features

    def _make_image_keys(self, samples: Samples) -> list[bytes]:
        """Return the keys of `samples` in an image store. An image that squashing does not affect keeps its key."""
        keys = get_pixel_digests(samples)
        if not self.squash:
            return keys
        return [
            key if self.encoder.is_squash_equivalent(header.is_square) else compute_content_digest(b"squash " + key)
            for key, header in zip(keys, load_image_headers(samples), strict=True)
        ]

    def get_image_store(self, transform_key: object = TEST_TRANSFORM_KEY) -> FeatureStore:
        """Return the store of image features under `transform_key`, which must be JSON-serializable."""
        rows_per_shard = IMAGES_PER_SHARD[self.encoder.device.type]
        return self._get_store(("image", transform_key, get_decoder_versions()), "Encoding images", rows_per_shard)

    def get_text_features(self, texts: Sequence[str], *, exact: bool = False) -> Tensor:
        """Return `TextCapableEncoder.encode_text(texts, exact=exact)`, [text, dim] on the encoder's device."""
        encoder = self.encoder
        assert isinstance(encoder, TextCapableEncoder)

        def encode_missing(indices: list[int]) -> LayerFeatures:
            with disable_tf32():
                return {"text": encoder.encode_text([texts[index] for index in indices], exact=exact)}

        start_time = time.perf_counter()
        # The rounding of a packed sequence depends on the other sequences, so the whole list is part of each key.
        batch_digest = compute_digest(texts).hex()
        keys = [compute_digest(batch_digest, index) for index in range(len(texts))]
        store = self._get_store(("text", exact), "Encoding prompts", TEXTS_PER_SHARD)
        features = store.get_or_encode(keys, encode_missing)
        self.encode_seconds += time.perf_counter() - start_time
        return features["text"].to(self.encoder.device)

    def _get_store(self, settings: tuple[object, ...], progress_label: str, rows_per_shard: int) -> FeatureStore:
        namespace = compute_digest(FEATURES_VERSION, self.encoder.fingerprint, settings)
        if namespace not in self.stores:
            self.stores[namespace] = FeatureStore(namespace, progress_label, rows_per_shard)
        return self.stores[namespace]
