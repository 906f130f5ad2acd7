"""`fit` and `load` on run directories with corrupt or missing files."""

import random

import numpy as np
import pytest

import noisyprompt


@pytest.mark.parametrize("file_name", ["run.json", "result.json", "kernel_em/model.pth.tar-0"])
def test_load_predicts_the_same_or_names_the_corrupt_file(file_name, color_dataset, weight_files, tmp_path):
    classifier = noisyprompt.fit(color_dataset, backbone=weight_files["vit"], output_dir=tmp_path)
    image_path, path, generator = color_dataset / "test/red/0.png", tmp_path / file_name, random.Random(0)
    expected, original, error_count = classifier.predict_proba(image_path), path.read_bytes(), 0
    for _ in range(35):
        content, offset = bytearray(original), generator.randrange(len(original))
        # An empty replacement truncates the file.
        replacement = generator.choice([b"7", bytes(200), generator.randbytes(3), b""])
        content[offset : offset + len(replacement) if replacement else None] = replacement
        path.write_bytes(content)
        try:
            loaded = noisyprompt.load(tmp_path)
        except noisyprompt.UserError as error:
            assert str(path) in str(error)
            error_count += 1
        else:
            assert (loaded.classes, loaded.result["accuracy"]) == (classifier.classes, classifier.result["accuracy"])
            np.testing.assert_array_equal(loaded.predict_proba(image_path), expected)
    assert error_count > 20


def test_fit_repeats_run_whose_checkpoint_is_missing(color_dataset, weight_files, tmp_path):
    noisyprompt.fit(color_dataset, backbone=weight_files["vit"], output_dir=tmp_path)
    (tmp_path / "kernel_em/model.pth.tar-0").unlink()
    classifier = noisyprompt.fit(color_dataset, backbone=weight_files["vit"], output_dir=tmp_path)
    assert classifier.predict(color_dataset / "test/red/0.png") == ["red"]
