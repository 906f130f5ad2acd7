"""The pretrained encoders against their libraries, from image file to feature."""

import open_clip
import pytest
import timm
import torch
import torch.nn.functional as F
from PIL import Image

import noisyprompt
from noisyprompt.catalog.demo import load_demo
from noisyprompt.data.samples import ImageSamples
from noisyprompt.encoders.backbone import open_backbone
from noisyprompt.encoders.names import OPENAI_MODELS
from noisyprompt.encoders.pixels import OPENAI_MEAN, OPENAI_STD
from noisyprompt.encoders.protocol import EncoderOptions
from noisyprompt.encoders.sources import locate_model

pytestmark = [pytest.mark.real_weights, pytest.mark.slow]


def open_fp32_source(name):
    return open_backbone(name, EncoderOptions("fp32", use_cuda=False)).sources[name]


@pytest.fixture
def non_square_image(tmp_path):
    Image.open(load_demo().test.paths[0]).resize((301, 190)).save(path := tmp_path / "non_square.png")
    return str(path)


@torch.no_grad()
def test_dinov2_matches_timm(non_square_image):
    reference = timm.create_model("vit_small_patch14_dinov2.lvd142m", pretrained=True, img_size=224).eval()
    data_config = timm.data.resolve_data_config({"input_size": (3, 224, 224)}, model=reference)
    pixels = timm.data.create_transform(**data_config)(Image.open(non_square_image))[None]
    features = open_fp32_source("dinov2_s").get_image_features(ImageSamples([non_square_image]), use_cache=False)
    torch.testing.assert_close(features["output"], F.normalize(reference(pixels)), atol=1e-4, rtol=0)
    ((patches, class_token),) = reference.forward_intermediates(
        pixels, [5], return_prefix_tokens=True, output_fmt="NLC", intermediates_only=True
    )
    torch.testing.assert_close(features["layer6"], torch.cat([class_token, patches], 1).mean(1), atol=1e-4, rtol=0)


@torch.no_grad()
def test_siglip2_matches_open_clip(non_square_image):
    source = open_fp32_source("siglip2_b16")
    reference, _, transform = open_clip.create_model_and_transforms("ViT-B-16-SigLIP2", "webli")
    expected = reference.eval().encode_image(transform(Image.open(non_square_image))[None], normalize=True)
    features = source.get_image_features(ImageSamples([non_square_image]), use_cache=False)
    assert list(features) == ["output", "layer6", "layer10"]
    torch.testing.assert_close(features["output"], expected, atol=1e-4, rtol=0)
    short_ids, truncated_ids = source.encoder.tokenize(["A drawing of a CAR!", "word " * 99]).tolist()
    # Gemma's end token is 1 and its padding 0. The text is lowercased, and its punctuation removed.
    assert (short_ids[5:], truncated_ids[-1], len(truncated_ids)) == ([1] + [0] * 58, 1, 64)
    text_features = source.get_text_features(["a drawing of a car.", "a drawing of a fish."], exact=True)
    assert (features["output"] @ F.normalize(text_features, dim=1).T).argmax() == 0


def test_locate_model_recognizes_openai_weights_without_config(tmp_path):
    (tmp_path / "copy.safetensors").symlink_to(locate_model("RN50").weights)
    assert locate_model(str(tmp_path / "copy.safetensors")).kind == "openai"


@torch.no_grad()
def test_rn50_matches_open_clip():
    reference, _, transform = open_clip.create_model_and_transforms("RN50-quickgelu", pretrained="openai")
    source = open_fp32_source("RN50")
    paths, texts = load_demo().test.paths[::125], ["a drawing of a car.", "a drawing of a sailboat at sea."]
    pixels = torch.stack([transform(Image.open(path)) for path in paths])
    expected = reference.eval().encode_image(pixels, normalize=True)
    torch.testing.assert_close(source.get_image_features(ImageSamples(paths))["output"], expected, atol=1e-4, rtol=0)
    expected = reference.encode_text(open_clip.tokenize(texts), normalize=True)
    torch.testing.assert_close(F.normalize(source.get_text_features(texts), dim=1), expected, atol=1e-4, rtol=0)


def test_default_backbone_finds_label_errors_and_outliers(tmp_path):
    demo = load_demo()
    indices = [index for index in range(96) if index % 24 < 10]
    paths = [demo.train.paths[index] for index in indices]
    true_labels = [demo.class_names[demo.train.labels[index]] for index in indices]
    wrong_labels = {paths[index]: true_labels[index - 10] for index in (3, 14, 25, 36)}
    labels = [wrong_labels.get(path, label) for path, label in zip(paths, true_labels, strict=True)]
    assert {issue.filepath for issue in noisyprompt.audit(paths, labels).issues} == wrong_labels.keys()
    classifier = noisyprompt.fit(paths, labels, output_dir=tmp_path)
    assert classifier.predict(demo.test.paths[:200:50]) == list(demo.class_names[:4])
    assert classifier.is_unknown([demo.test.paths[0], Image.effect_noise((224, 224), 80)]) == [False, True]


def test_openai_models_match_open_clip_registry():
    for name, model in OPENAI_MODELS.items():
        expected = open_clip.get_pretrained_cfg(name.replace("/", "-"), "openai")
        assert expected["hf_hub"] == f"{model.repository}/"
        assert [*expected["mean"], *expected["std"], expected["quick_gelu"]] == [*OPENAI_MEAN, *OPENAI_STD, True]
