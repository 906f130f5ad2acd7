"""Every kind of encoder against its library, from image file to feature, and the forms of a backbone's name."""

import json
import random
import shutil

import open_clip
import pytest
import safetensors.torch
import timm
import torch
import torch.nn.functional as F
from PIL import Image

import noisyprompt
from noisyprompt._internal.errors import UserError
from noisyprompt.config.audit import resolve_audit_options
from noisyprompt.config.run_config import build_config
from noisyprompt.data.samples import ImageSamples
from noisyprompt.encoders.backbone import open_backbone
from noisyprompt.encoders.names import resolve_backbone, split_backbone
from noisyprompt.encoders.protocol import EncoderOptions
from tests.support.files import read_result
from tests.support.images import make_noisy_image
from tests.support.models import TEXT_CONFIG, VISION_CONFIGS, save_open_clip
from tests.support.processes import run_python

VIT_CONFIG, TEXTS = VISION_CONFIGS["vit"], ["a photo of a cat.", "Two DOGS, running"]
TIMM_TRUNK_CONFIG = {"timm_model_name": "test_vit", "timm_pool": "token", "image_size": 160}
# The architecture, the preprocessing, and whether the model supports prompt learning.
OPEN_CLIP_MODELS = {
    "gelu": ({"vision_cfg": VIT_CONFIG}, {"mean": [0.5] * 3, "std": [0.5] * 3, "interpolation": "bilinear"}, True),
    "quick_gelu": ({"vision_cfg": VIT_CONFIG, "quick_gelu": True}, {}, True),
    "head_width_80": ({"vision_cfg": VIT_CONFIG | {"width": 160, "head_width": 80}}, {}, False),
    "narrow_text_heads": ({"vision_cfg": VIT_CONFIG, "text_cfg": TEXT_CONFIG | {"heads": 4}}, {}, False),
    "squashed_resnet": ({"vision_cfg": VISION_CONFIGS["resnet"]}, {"resize_mode": "squash"}, False),
    "timm_trunk": ({"vision_cfg": TIMM_TRUNK_CONFIG}, {}, False),
}
# The names and the indices in timm's `forward_intermediates` of each model's intermediate layers.
TIMM_MODELS = {
    "test_vit": {"layer3": 2, "layer5": 4},
    "test_resnet": {"stage2": -3, "stage3": -2},
    "test_convnext": {"stage2": -3, "stage3": -2},
    "test_efficientnet": {"stage2": -3, "stage3": -2},
}


@pytest.fixture(scope="module")
def image_paths(tmp_path_factory):
    directory, generator = tmp_path_factory.mktemp("images"), random.Random(0)
    for index, size in enumerate([(91, 70), (66, 203)]):
        make_noisy_image((90, 140, 60), generator, size).save(directory / f"{index}.png")
    return sorted(map(str, directory.iterdir()))


def open_fp32_backbone(name):
    return open_backbone(resolve_backbone(str(name)), EncoderOptions("fp32", use_cuda=False))


def encode_in_fp32(backbone_name, paths):
    (features,) = open_fp32_backbone(backbone_name).get_image_features(ImageSamples(paths), use_cache=False)
    return features


def assert_same_direction(actual, expected):
    torch.testing.assert_close(F.normalize(actual, dim=1), F.normalize(expected, dim=1), atol=1e-4, rtol=0)


def save_timm_model(name, directory):
    model = timm.create_model(name, num_classes=7).eval()
    directory.mkdir(exist_ok=True)
    config = {"architecture": name, "num_classes": 7, "pretrained_cfg": model.pretrained_cfg}
    (directory / "config.json").write_text(json.dumps(config))
    safetensors.torch.save_file(model.state_dict(), directory / "model.safetensors")
    return model


@pytest.mark.parametrize("name", OPEN_CLIP_MODELS)
@torch.no_grad()
def test_local_open_clip_model_matches_open_clip(name, image_paths, tmp_path):
    overrides, preprocessing, supports_prompts = OPEN_CLIP_MODELS[name]
    architecture = {"embed_dim": 32, "text_cfg": TEXT_CONFIG} | overrides
    weights_path = save_open_clip(open_clip.CLIP(**architecture), architecture, tmp_path, preprocessing)
    reference, _, transform = open_clip.create_model_and_transforms(f"local-dir:{tmp_path}")
    expected = reference.eval().encode_image(torch.stack([transform(Image.open(path)) for path in image_paths]))
    expected_text = reference.encode_text(open_clip.tokenize(TEXTS))
    for backbone in map(open_fp32_backbone, (tmp_path, weights_path)):
        (source,) = backbone.sources.values()
        features = source.get_image_features(ImageSamples(image_paths), use_cache=False)
        assert_same_direction(features["output"], expected)
        assert len(features) > 1
        assert_same_direction(source.get_text_features(TEXTS, exact=True), expected_text)
    with pytest.raises(UserError, match="shorter name"):
        source.get_text_features(["dog " * 80], exact=True)
    if supports_prompts:
        assert backbone.get_clip_source() is source
    else:
        with pytest.raises(UserError, match=r"Prompts cannot be learned .* vit_b32"):
            backbone.get_clip_source()


@pytest.mark.parametrize("name", ["vit", "resnet"])
def test_optimized_intermediate_layers_match_library_encoder(name, stock_clips, weight_files, image_paths, tmp_path):
    # `mlp_ratio` has its default value, but its presence selects the library encoder.
    vision_config = VISION_CONFIGS[name] | {"mlp_ratio": 4}
    architecture = {"embed_dim": 32, "quick_gelu": True, "vision_cfg": vision_config, "text_cfg": TEXT_CONFIG}
    save_open_clip(stock_clips[name], architecture, tmp_path)
    actual, expected = encode_in_fp32(weight_files[name], image_paths), encode_in_fp32(tmp_path, image_paths)
    assert list(actual) == list(expected) == ["output", *(["layer2"] if name == "vit" else ["stage2", "stage3"])]
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", TIMM_MODELS)
@torch.no_grad()
def test_local_timm_model_matches_timm(name, image_paths, tmp_path):
    reference, indices = save_timm_model(name, tmp_path), list(TIMM_MODELS[name].values())
    transform = timm.data.create_transform(**timm.data.resolve_data_config({}, model=reference))
    pixels = torch.stack([transform(Image.open(path)) for path in image_paths])
    features = encode_in_fp32(tmp_path, image_paths)
    assert list(features) == ["output", *TIMM_MODELS[name]]
    expected = reference.forward_head(reference.forward_features(pixels), pre_logits=True)
    assert_same_direction(features["output"], expected)
    if name == "test_vit":
        _, layers = reference.forward_intermediates(pixels, indices, return_prefix_tokens=True, output_fmt="NLC")
        means = [torch.cat(tokens, 1).mean(1) for tokens in layers]
    else:
        means = [feature_maps.mean((2, 3)) for feature_maps in reference.forward_intermediates(pixels, indices)[1]]
    for layer_name, mean in zip(TIMM_MODELS[name], means, strict=True):
        assert_same_direction(features[layer_name], mean)


def test_open_backbone_rejects_weights_of_unknown_architecture(weight_files, image_paths, tmp_path):
    path = shutil.copy(weight_files["vit"], tmp_path / "tuned.safetensors")
    with pytest.raises(UserError, match=r"does not record which architecture.*openai:"):
        open_fp32_backbone(path)
    expected = encode_in_fp32(weight_files["vit"], image_paths)["output"]
    assert_same_direction(encode_in_fp32(f"openai:{path}", image_paths)["output"], expected)
    for wrong_architecture in ("ViT-B-32", "ViT-S-32-alt"):
        with pytest.raises(UserError, match="does not fit the architecture"):
            encode_in_fp32(f"{wrong_architecture}:{path}", image_paths)
    (tmp_path / "config.json").write_text('{"model_type": "clip"}')
    with pytest.raises(UserError, match="neither an open_clip nor a timm model"):
        open_fp32_backbone(path)
    with pytest.raises(UserError, match="contains no model"):
        open_fp32_backbone(tmp_path)


@pytest.mark.slow
def test_joined_encoders_train_and_appear_in_results(color_dataset, weight_files, run_cli, tmp_path):
    save_timm_model("test_vit", timm_directory := tmp_path / "c++ model")
    backbone = f"{weight_files['resnet']}+{timm_directory}"
    assert split_backbone(backbone) == [weight_files["resnet"], str(timm_directory)]
    result = noisyprompt.fit(color_dataset, backbone=backbone, output_dir=tmp_path / "run").result
    assert result["accuracy"] == 100
    assert list(result["features"].values()) == [["output", "stage2", "stage3"], ["output", "layer3", "layer5"]]
    assert "stage2" in run_cli("table", tmp_path / "run")

    train = "train", color_dataset, "--backbone"
    assert "Prompts cannot be learned" in run_cli(*train, backbone, "--trainer", "PoND", fails=True)
    assert "no text tower" in run_cli(*train, timm_directory, "--trainer", "ZeroshotCLIP", fails=True)
    run_cli(*train, timm_directory, "--output-dir", tmp_path / "single", "TRAINER.KERNELEM.MIDDLE_LAYERS", False)
    result = read_result(tmp_path / "single")
    assert (result["zero_shot_accuracy"], result["features"]) == (None, {str(timm_directory): ["output"]})

    save_timm_model("test_vit", timm_directory)
    with pytest.raises(UserError, match="has changed since"):
        noisyprompt.load(tmp_path / "run")


def test_default_backbone_differs_between_user_data_and_benchmarks(color_dataset):
    def get_encoding_settings(settings):
        config = build_config(settings)
        return config.model.backbone.name, config.trainer.coop.prec, config.input.interpolation

    user_data, benchmark = {"DATASET.NAME": color_dataset}, {"DATASET.NAME": "eurosat"}
    audit_options, expected = resolve_audit_options(user_data), ("ViT-B/32+dinov2_s", "amp", "bicubic")
    assert get_encoding_settings(user_data) == expected
    assert (audit_options.backbone, audit_options.precision, audit_options.interpolation) == expected
    assert get_encoding_settings(benchmark) == get_encoding_settings(user_data | {"TRAINER.NAME": "PoND"})
    assert build_config(benchmark).model.backbone.name == "RN50"


@pytest.mark.slow
def test_open_backbone_leaves_process_state_unchanged(weight_files):
    script = f"""
import ctypes, gc, torch
before = gc.get_threshold(), torch.random.get_rng_state().tolist()
ctypes.CDLL = None
from noisyprompt.encoders.backbone import EncoderOptions, open_backbone
open_backbone({weight_files["vit"]!r}, EncoderOptions(use_cuda=False)).get_clip_source().clip.image_tower
print(before == (gc.get_threshold(), torch.random.get_rng_state().tolist()))
"""
    assert run_python("-c", script).stdout == "True\n"


@pytest.mark.parametrize("implementation", ["optimized", "library"])
def test_bf16_features_are_close_to_fp32(implementation, image_paths, tmp_path, monkeypatch):
    torch.manual_seed(0)
    if implementation == "optimized":
        architecture = {"embed_dim": 32, "text_cfg": TEXT_CONFIG, "vision_cfg": VIT_CONFIG}
        save_open_clip(open_clip.CLIP(**architecture), architecture, tmp_path)
    else:
        save_timm_model("test_vit", tmp_path)
    monkeypatch.setattr("noisyprompt.encoders.precision.has_fast_bfloat16", lambda device: True)
    backbone = open_backbone(str(tmp_path), EncoderOptions("amp", use_cuda=False))
    (actual,) = backbone.get_image_features(ImageSamples(image_paths), use_cache=False)
    for name, expected in encode_in_fp32(tmp_path, image_paths).items():
        assert 0 < (actual[name] - expected).norm() < 0.02 * expected.norm()
