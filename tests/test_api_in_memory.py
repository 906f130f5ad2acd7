import random

import numpy as np

import noisyprompt
from tests.support.images import CLASS_COLORS, make_noisy_image


def test_fit_and_predict_accept_in_memory_images(weight_files, tmp_path):
    generator = random.Random(0)
    labels = [name for name in CLASS_COLORS for _ in range(6)]
    images = [make_noisy_image(CLASS_COLORS[name], generator) for name in labels]
    model = noisyprompt.fit(images, labels, backbone=weight_files["vit"], seed=np.int64(3), output_dir=tmp_path / "run")
    image, path = make_noisy_image(CLASS_COLORS["red"], generator), tmp_path / "red.png"
    image.save(path)
    assert model.predict([image, np.array(image), path.read_bytes(), path]) == ["red"] * 4
    assert model.is_unknown(image) == [False]
