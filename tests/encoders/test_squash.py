"""An audit and KernelEM resize whole images on user data. Benchmarks and earlier checkpoints keep the center crop."""

import random

import numpy as np
import pytest
import torch
from PIL import Image

import noisyprompt
from noisyprompt.config.audit import resolve_audit_options
from noisyprompt.config.options import is_squash_enabled
from noisyprompt.config.run_config import build_config
from noisyprompt.data.samples import ImageSamples
from noisyprompt.encoders.backbone import _load_backbone
from noisyprompt.encoders.features import FeatureSource
from tests.support.encoded_images import encode_pixels
from tests.support.files import read_result
from tests.support.images import CLASS_COLORS, make_noisy_image
from tests.support.models import load_clip_features


@pytest.fixture(scope="module")
def wide_dataset(tmp_path_factory):
    """Images of 3:1, whose class shows only in the left third. One of the 40 labels is wrong."""
    directory, generator = tmp_path_factory.mktemp("wide"), random.Random(0)
    for class_name, color in CLASS_COLORS.items():
        (directory / class_name).mkdir()
        for index in range(10):
            image = Image.new("RGB", (144, 48), "gray")
            image.paste(make_noisy_image(color, generator, (40, 48)))
            image.paste(make_noisy_image((128, 128, 128), generator, (16, 16)), (64, 16))
            image.save(directory / class_name / f"{index}.png")
    (directory / "red/0.png").rename(directory / "yellow/wrong.png")
    return directory


def test_audit_uses_off_center_content(wide_dataset, weight_files):
    def list_suggestions(settings):
        audit = noisyprompt.audit(wide_dataset, backbone=weight_files["vit"], settings=settings)
        return [(finding.filepath, finding.suggested_label) for finding in audit.issues]

    expected = [(str(wide_dataset / "yellow/wrong.png"), "red")]
    assert list_suggestions({}) == expected
    assert list_suggestions({"INPUT.RESIZE_MODE": "crop"}) != expected


def test_prediction_uses_resize_mode_of_checkpoint(wide_dataset, weight_files, tmp_path):
    paths = sorted(wide_dataset.glob("*/1.png"))
    centers = [Image.open(path).resize((192, 64)).crop((64, 0, 128, 64)) for path in paths]
    arguments = {"backbone": weight_files["vit"], "output_dir": tmp_path, "settings": {"TRAINER.COOP.PREC": "fp32"}}
    noisyprompt.fit(wide_dataset, **arguments)
    assert read_result(tmp_path)["resize_mode"] == "squash"
    assert noisyprompt.load(tmp_path).predict(paths) == list(CLASS_COLORS)

    checkpoint = torch.load(checkpoint_path := tmp_path / "kernel_em/model.pth.tar-0")
    del checkpoint["state_dict"]["squash"]  # As 0.3.0 wrote it.
    torch.save(checkpoint, checkpoint_path)
    for classifier in (noisyprompt.load(tmp_path), noisyprompt.fit(wide_dataset, **arguments)):
        np.testing.assert_allclose(classifier.predict_proba(paths), classifier.predict_proba(centers), atol=1e-5)


def test_encode_fills_cache_for_audit(wide_dataset, weight_files, run_cli, tmp_path, monkeypatch):
    monkeypatch.setenv("NOISYPROMPT_CACHE", str(tmp_path))
    _load_backbone.cache_clear()
    run_cli("encode", wide_dataset, "--backbone", weight_files["vit"])
    monkeypatch.delattr("noisyprompt.encoders.features.decode_batches")
    assert len(noisyprompt.audit(wide_dataset, backbone=weight_files["vit"]).labels) == 40
    _load_backbone.cache_clear()


def test_squash_shares_cache_entries_of_square_images_only(weight_files, tmp_path, monkeypatch):
    monkeypatch.setenv("NOISYPROMPT_CACHE", str(tmp_path))
    images = [make_noisy_image((99, 99, 99), random.Random(0), size) for size in ((90, 90), (90, 30))]
    contents = {str(index): encode_pixels(np.asarray(image), "PNG") for index, image in enumerate(images)}
    source = FeatureSource(load_clip_features(weight_files["vit"]).encoder)
    samples, squashing_source = ImageSamples(list(contents), contents), source.with_squash(True)
    cropped = source.get_image_features(samples)["output"]
    squashed = squashing_source.get_image_features(samples)["output"]
    assert squashing_source.encoded_image_count == 1
    assert (squashed == cropped).all(1).tolist() == [True, False]
    resized = torch.from_numpy(np.stack([image.resize((64, 64)) for image in images]))
    torch.testing.assert_close(squashed, source.encoder.encode_images(resized)["output"].cpu(), atol=1e-4, rtol=0)


def test_benchmarks_and_prompt_trainers_crop():
    assert not resolve_audit_options({"DATASET.NAME": "caltech101"}).squash
    assert resolve_audit_options({"DATASET.NAME": "caltech101", "INPUT.RESIZE_MODE": "squash"}).squash
    assert not is_squash_enabled(build_config({"DATASET.NAME": "caltech101"}), is_user_data=False)
    assert not is_squash_enabled(build_config({"DATASET.NAME": ".", "TRAINER.NAME": "PoND"}), is_user_data=True)
    with pytest.raises(noisyprompt.UserError, match="PoND only crops"):
        build_config({"DATASET.NAME": "demo", "TRAINER.NAME": "PoND", "INPUT.RESIZE_MODE": "squash"})
