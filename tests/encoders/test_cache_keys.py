"""The cache keys and checksums of version 0.3.0. If one changes, users' caches no longer serve."""

import random

import pytest
import safetensors.torch
import torch

from noisyprompt._internal import file_metadata_cache
from noisyprompt._internal.cache_directory import list_cache_files
from noisyprompt.data.image_validation import load_thumbnails
from noisyprompt.data.samples import ImageSamples
from noisyprompt.encoders.library_encoder import LibraryEncoder
from noisyprompt.encoders.optimized_encoder import ClipEncoder, DinoEncoder
from noisyprompt.encoders.prompted import ClipFeatureSource
from noisyprompt.encoders.protocol import EncoderOptions
from noisyprompt.encoders.shards import read_keys, serialize_shard
from noisyprompt.encoders.sources import ModelSource
from noisyprompt.encoders.views import View
from tests.support.encoded_images import RANDOM_PIXELS, UNUSUAL_IMAGES, encode_pixels
from tests.support.images import make_noisy_image


@pytest.fixture
def create_encoder(weight_files, tmp_path, monkeypatch):
    """Return a factory of encoders whose keys depend on neither the weights' bytes nor the installed decoders."""
    monkeypatch.setenv("NOISYPROMPT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("noisyprompt.encoders.features.get_decoder_versions", lambda: ["decoder"])
    (weights_path := tmp_path / "revision/model.safetensors").parent.mkdir()
    weights_path.symlink_to(weight_files["vit"])

    def create(encoder_class, kind):
        source = ModelSource("name", kind, weights_path, {}, "owner/repository")
        return encoder_class(source, torch.device("cpu"), EncoderOptions("fp32"))

    return create


@pytest.mark.parametrize(
    ("encoder_class", "kind", "expected"),
    [
        (ClipEncoder, "openai", "2260660f7cf4cbaba03ecc3fe223ce4c"),
        (DinoEncoder, "dinov2", "b861de048e9fcb919a8933c7e9a5b272"),
        (LibraryEncoder, "timm", "801f68086387461dad104d16dc0f62ea"),
    ],
)
def test_encoder_fingerprint_is_stable(create_encoder, encoder_class, kind, expected):
    assert create_encoder(encoder_class, kind).fingerprint == expected


def test_store_namespaces_and_text_keys_are_stable(create_encoder, tmp_path):
    make_noisy_image((0, 0, 0), random.Random(0)).save(path := tmp_path / "image.png")
    source, samples = ClipFeatureSource(create_encoder(ClipEncoder, "openai")), ImageSamples([str(path)])
    source.get_text_features(["a cat"], exact=True)
    assert read_keys(list_cache_files()[0].path)[0].hex() == "2581711df2d6e80416c62301ae99dc6a"
    source.get_image_features(samples)
    source.get_view_features(samples, View("bilinear", True, False, (0.1, 0.5), True, (1, 2)), patches=True)
    assert [namespace.hex() for namespace in source.stores] == [
        "ffa67abe7ffe67619695ac37fdbb76dd",
        "e1c6b34c12d5c2069189a18f3f4af261",
        "81ecc2a77309f9f323032e08d9bab45f",
    ]


def test_entries_under_content_digest_serve_only_images_with_unchanged_decoding(create_encoder):
    contents = {name: UNUSUAL_IMAGES[name][0] for name in ("negative_float", "10_bit_rgb_png", "white_on_transparent")}
    contents |= {"black_on_transparent": UNUSUAL_IMAGES["black_on_transparent"][0]}
    contents |= {"photo": encode_pixels(RANDOM_PIXELS, "JPEG")}
    source, samples = ClipFeatureSource(create_encoder(ClipEncoder, "openai")), ImageSamples(list(contents), contents)
    zeros = {name: 0 * layer for name, layer in source.get_image_features(samples, use_cache=False).items()}
    source.get_image_store().get_or_encode(samples.get_digests(), lambda indices: zeros)
    file_metadata_cache.put_entries({b"thumbnail " + digest: bytes(768) for digest in samples.get_digests()})
    is_recomputed = [True, True, True, False, False]
    assert source.get_image_features(samples)["output"].any(1).tolist() == is_recomputed
    assert load_thumbnails(samples).any((1, 2)).tolist() == is_recomputed


def test_shard_tensor_names_and_checksums_are_stable():
    features = {"output": torch.ones(1, 2), "layer6": torch.ones(1, 3).half()}
    tensors = safetensors.torch.load(serialize_shard(b"namespace", [bytes(16)], features))
    assert tensors.keys() == {"block.output", "block.layer6", "keys", "checksums"}
    assert tensors["checksums"].tolist() == [1070625067]
