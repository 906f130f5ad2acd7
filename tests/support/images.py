"""Synthetic images whose class is their color."""

import numpy as np
from PIL import Image

# The input size of the tiny models.
IMAGE_SIZE = 64
CLASS_COLORS = {"blue sky": (40, 80, 220), "green_leaf": (40, 190, 60), "red": (220, 40, 40), "yellow": (230, 220, 50)}


def make_noisy_image(color, generator, size=(48, 40)):
    pixels = np.random.default_rng(generator.getrandbits(32)).normal(color, 25, (6, 6, 3))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).resize(size)


def write_class_directories(directory, count, generator, colors=CLASS_COLORS):
    """Write `count` images into a subdirectory of `directory` for each class in `colors`."""
    for class_name, color in colors.items():
        (directory / class_name).mkdir(parents=True)
        for index in range(count):
            make_noisy_image(color, generator).save(directory / class_name / f"{index}.png")
