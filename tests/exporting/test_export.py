"""Exported models must agree with `predict` when they are run by the examples in docs/export.md."""

import json
import random
import re

import numpy as np
import open_clip
import pytest
import safetensors.torch
import timm
import torch
from PIL import ExifTags, Image

import noisyprompt
from noisyprompt import UserError
from noisyprompt.data.images import decode_image
from noisyprompt.encoders.backbone import open_backbone
from noisyprompt.encoders.decoding import DECODE_SIZE_FACTOR
from noisyprompt.encoders.names import OPENAI_MODELS, resolve_backbone
from noisyprompt.encoders.protocol import EncoderOptions
from noisyprompt.encoders.sources import ModelSource
from noisyprompt.exporting.inputs import get_preprocessing
from noisyprompt.exporting.to_open_clip import get_open_clip_arguments
from tests.support.encoded_images import RANDOM_PIXELS, UNUSUAL_IMAGES, encode_pixels
from tests.support.files import CHECKOUT
from tests.support.images import CLASS_COLORS, make_noisy_image
from tests.support.models import TEXT_CONFIG, VISION_CONFIGS, save_open_clip
from tests.support.plugin_examples import load_example
from tests.support.runs import TINY_SETTINGS


def execute_example(code):
    """Return the global namespace of `code`, which does not run as `__main__`."""
    exec(code, namespace := {"__name__": "example"})
    return namespace


ONNX_EXAMPLE, OPEN_CLIP_EXAMPLE = map(
    execute_example, re.findall(r"```python\n(.*?)```", (CHECKOUT / "docs/export.md").read_text(), re.DOTALL)
)


@pytest.fixture(scope="module")
def image_paths(tmp_path_factory):
    """An image of each class, two between classes and two of none, in sizes that exercise the resize's rounding."""
    directory, generator = tmp_path_factory.mktemp("images"), random.Random(1)
    colors = [*CLASS_COLORS.values(), (130, 130, 50), (130, 60, 130), (255, 255, 255), (255, 0, 255)]
    sizes = [(91, 70), (66, 203), (64, 64), (301, 299), (33, 47), (48, 40), (175, 100), (50, 50)]
    for index, (color, size) in enumerate(zip(colors, sizes, strict=True)):
        make_noisy_image(color, generator, size).save(directory / f"{index}.png")
    return sorted(map(str, directory.iterdir()))


@pytest.fixture
def fit_classifier(color_dataset, tmp_path):
    def fit(trainer, backbone):
        settings = TINY_SETTINGS | {"OPTIM.MAX_EPOCH": 1, "USE_CUDA": False, "TRAINER.COOP.PREC": "fp32"}
        return noisyprompt.fit(
            color_dataset, trainer=trainer, backbone=backbone, output_dir=tmp_path / "run", settings=settings
        )

    return fit


def save_timm_resnet(directory, preprocessing=()):
    model = timm.create_model("test_resnet", num_classes=7).eval()
    directory.mkdir(exist_ok=True)
    pretrained_config = model.pretrained_cfg | dict(preprocessing)
    config = {"architecture": "test_resnet", "num_classes": 7, "pretrained_cfg": pretrained_config}
    (directory / "config.json").write_text(json.dumps(config))
    safetensors.torch.save_file(model.state_dict(), directory / "model.safetensors")


def assert_matches_classifier(classifier, paths, labels, probabilities):
    expected = classifier.predict_proba(paths)
    # A random model's probabilities hardly vary between images, so the error must also be small relative to that.
    assert np.abs(np.asarray(probabilities) - expected).max() < min(1e-4, np.ptp(expected, axis=0).max() / 50)
    assert labels == classifier.predict(paths)


@pytest.mark.slow
def test_export_kernel_em_with_two_encoders(fit_classifier, weight_files, image_paths, tmp_path, run_cli, monkeypatch):
    # A random model gives all images nearly the same feature, but some of them must be unknown.
    monkeypatch.setattr("noisyprompt.kernel_em.outliers.MIN_DEVIATION", 0.001)
    torch.manual_seed(0)
    save_timm_resnet(tmp_path / "timm")
    classifier = fit_classifier("KernelEM", f"{weight_files['vit']}+{tmp_path / 'timm'}")
    stdout = run_cli("export", classifier.run_dir)
    assert '"blue sky", "green_leaf"' in stdout
    assert '"images_2": {"resize_mode": "squash"' in stdout
    model_path = classifier.run_dir / "model.onnx"
    labels, outputs = ONNX_EXAMPLE["classify"](model_path, image_paths)
    assert_matches_classifier(classifier, image_paths, labels, outputs["probabilities"])
    assert outputs["is_unknown"].tolist() == classifier.is_unknown(image_paths)
    assert set(outputs["is_unknown"]) == {False, True}
    assert str(CHECKOUT).encode() not in model_path.read_bytes()
    assert "exists already" in run_cli("export", classifier.run_dir, fails=True)
    assert "Use --format onnx" in run_cli("export", classifier.run_dir, "--format", "open_clip", fails=True)


@pytest.mark.slow
def test_export_marks_novel_class_as_unknown(fit_classifier, weight_files, image_paths):
    classifier = fit_classifier("KernelEM", weight_files["vit"])
    assert not any(classifier.is_unknown(image_paths[:4]))
    # A random model finds no novel class, so copy the first class's weights into the novel class's tensors.
    checkpoint = torch.load(checkpoint_path := classifier.run_dir / "kernel_em/model.pth.tar-0")
    for name, tensor in list(checkpoint["state_dict"].items()):
        block, _, field = name.rpartition(".")
        if block and field in ("coefficients", "linear", "constant"):
            checkpoint["state_dict"][f"{block}.missing_{field}"] = tensor[..., :1].clone()
    torch.save(checkpoint, checkpoint_path)
    expected = noisyprompt.load(classifier.run_dir).is_unknown(image_paths)
    assert expected[:4] == [True, False, False, False]
    (model_path,), _ = noisyprompt.export(classifier.run_dir)
    assert ONNX_EXAMPLE["classify"](model_path, image_paths)[1]["is_unknown"].tolist() == expected


@pytest.mark.slow
def test_export_pond_in_both_formats(fit_classifier, weight_files, image_paths, tmp_path):
    classifier = fit_classifier("PoND", weight_files["resnet"])
    (onnx_path,), metadata = noisyprompt.export(classifier.run_dir, output=tmp_path / "new/pond.onnx")
    assert (list(metadata["inputs"]), metadata["outputs"]) == (["images"], ["probabilities"])
    expected_keys = ["resize_mode", "resize_to", "rounding", "interpolation", "size", "fill"]
    assert list(metadata["inputs"]["images"]) == expected_keys
    labels, outputs = ONNX_EXAMPLE["classify"](onnx_path, image_paths)
    assert_matches_classifier(classifier, image_paths, labels, outputs["probabilities"])
    (safetensors_path,), _ = noisyprompt.export(classifier.run_dir, "open_clip")
    assert_matches_classifier(classifier, image_paths, *OPEN_CLIP_EXAMPLE["classify"](safetensors_path, image_paths))


@pytest.mark.slow
@pytest.mark.parametrize("trainer", ["ZeroshotCLIP", "MaPLe"])
def test_export_writes_large_weights_to_second_file(
    trainer, fit_classifier, weight_files, image_paths, tmp_path, monkeypatch
):
    monkeypatch.setattr("torch.onnx._internal.exporter._onnx_program._LARGE_MODEL_THRESHOLD", 1000)
    classifier, directory = fit_classifier(trainer, weight_files["vit"]), tmp_path / "output"
    files, _ = noisyprompt.export(classifier.run_dir, output=directory / "model.onnx")
    assert files == sorted(directory.iterdir()) == [directory / "model.onnx", directory / "model.onnx.data"]
    labels, outputs = ONNX_EXAMPLE["classify"](files[0], image_paths)
    assert_matches_classifier(classifier, image_paths, labels, outputs["probabilities"])


def test_export_errors_suggest_fix_and_leave_no_file(fit_classifier, weight_files, monkeypatch):
    run_directory = fit_classifier("NAMVP", weight_files["vit"]).run_dir
    initial_files = sorted(run_directory.iterdir())
    with pytest.raises(UserError, match=r"NA-MVP .* such as PoND"):
        noisyprompt.export(run_directory)
    assert sorted(run_directory.iterdir()) == initial_files
    with pytest.raises(UserError, match="Did you mean 'open_clip'"):
        noisyprompt.export(run_directory, "openclip")
    monkeypatch.setattr("noisyprompt.exporting.run.find_spec", lambda name: None)
    with pytest.raises(UserError, match=r"\.\[export\]"):
        noisyprompt.export(run_directory)


@pytest.mark.parametrize(
    ("library", "preprocessing"),
    [
        ("timm", {"crop_mode": "squash"}),
        ("timm", {"crop_mode": "border"}),
        ("timm", {"input_size": [3, 96, 64], "interpolation": "bilinear"}),
        ("open_clip", {"resize_mode": "squash"}),
        ("open_clip", {"resize_mode": "longest", "fill_color": 90}),
    ],
)
def test_preprocessing_metadata_reproduces_library_pixels(library, preprocessing, image_paths, tmp_path):
    if library == "timm":
        save_timm_resnet(tmp_path, preprocessing)
    else:
        text_config = TEXT_CONFIG | {"vocab_size": 9}
        architecture = {"embed_dim": 32, "vision_cfg": VISION_CONFIGS["vit"], "text_cfg": text_config}
        save_open_clip(open_clip.CLIP(**architecture), architecture, tmp_path, preprocessing)
    (source,) = open_backbone(resolve_backbone(str(tmp_path)), EncoderOptions("fp32", use_cuda=False)).sources.values()
    metadata = get_preprocessing(source.encoder).to_dict()
    squash_metadata = get_preprocessing(source.encoder, squash=True).to_dict()
    for image in map(Image.open, image_paths):
        np.testing.assert_array_equal(ONNX_EXAMPLE["preprocess"](image, metadata), source.encoder.preprocess(image))
        if source.encoder.is_squash_equivalent(image.width == image.height):
            squashed = ONNX_EXAMPLE["preprocess"](image, squash_metadata)
            np.testing.assert_array_equal(squashed, source.encoder.preprocess(image))


def test_example_decodes_as_predict_does(tmp_path):
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    large_pixels, generator = RANDOM_PIXELS.repeat(20, 0).repeat(20, 1), np.random.default_rng(0)
    contents = {name: content for name, (content, _) in UNUSUAL_IMAGES.items()}
    for image_format in ("JPEG", "PNG", "TIFF", "WEBP"):
        contents[f"rotated_{image_format}"] = encode_pixels(large_pixels, image_format, exif=exif)
    for index in range(60):
        offset, scale = generator.choice([0, 1, -1]) * 10 ** generator.uniform(-1, 4), 10 ** generator.uniform(-2, 4)
        values = generator.normal(offset, scale, (9, 7)).astype(np.float32 if index % 2 else np.int32)
        contents[f"random_{index}"] = encode_pixels(values, "TIFF", exif=exif)
    for name, content in contents.items():
        (path := tmp_path / name).write_bytes(content)
        expected = decode_image(content, name, min_side=DECODE_SIZE_FACTOR * 8)
        np.testing.assert_array_equal(ONNX_EXAMPLE["load_image"](path, 8), expected, name)
        if name.startswith("rotated"):
            np.testing.assert_array_equal(OPEN_CLIP_EXAMPLE["load_rgb_image"](path, 8), expected, name)
        else:
            with pytest.raises(ValueError, match="load_image"):
                OPEN_CLIP_EXAMPLE["load_rgb_image"](path, 8)


def test_open_clip_arguments_name_known_models(tmp_path):
    torch.save({}, weights_path := tmp_path / "tuned.pt")
    for name in OPENAI_MODELS:
        model_name, tag = get_open_clip_arguments(ModelSource(name, "openai", weights_path, {})).values()
        assert open_clip.get_model_config(model_name)["quick_gelu"]
        assert open_clip.get_pretrained_cfg(model_name, tag)["hf_hub"].rstrip("/") == OPENAI_MODELS[name].repository
    source = ModelSource("RN50:cc12m", "open_clip", weights_path, {"model_cfg": {"quick_gelu": True}})
    assert get_open_clip_arguments(source) == {"model_name": "RN50", "pretrained": "cc12m", "force_quick_gelu": True}
    for kind in ("openai", "open_clip"):
        with pytest.raises(UserError, match="Use --format onnx"):
            get_open_clip_arguments(ModelSource(str(weights_path), kind, weights_path, {}))


@pytest.mark.slow
def test_plugin_submodule_is_exported(fit_classifier, weight_files, image_paths, reset_plugins):
    load_example("Adapter")
    classifier = fit_classifier("Adapter", weight_files["vit"])
    (model_path,), _ = noisyprompt.export(classifier.run_dir)
    labels, outputs = ONNX_EXAMPLE["classify"](model_path, image_paths)
    assert_matches_classifier(classifier, image_paths, labels, outputs["probabilities"])


@pytest.mark.slow
def test_image_conditional_model_is_rejected_by_name(fit_classifier, weight_files, reset_plugins):
    load_example("Conditional")
    classifier = fit_classifier("Conditional", weight_files["vit"])
    with pytest.raises(UserError, match=r"the model Conditional.*encode_prompts"):
        noisyprompt.export(classifier.run_dir)
    assert not list(classifier.run_dir.glob("*.onnx"))
