"""Near-duplicate and leak detection."""

import random

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageEnhance, ImageOps

from noisyprompt.data import near_duplicates, neighbors
from noisyprompt.data.near_duplicates import find_leaks, find_near_duplicates
from noisyprompt.data.samples import ImageSamples
from noisyprompt.readers.in_memory import make_image_samples
from tests.support.encoded_images import encode_pixels
from tests.support.images import make_noisy_image

TRANSFORMS = {
    "mirror": ImageOps.mirror,
    "quarter_turn": lambda image: image.rotate(90, expand=True),
    "rotation": lambda image: image.rotate(-11, Image.Resampling.BILINEAR),
    "crop": lambda image: image.crop((4, 14, 138, 114)),
    "brightness": lambda image: ImageEnhance.Brightness(image).enhance(1.25),
    "saturation": lambda image: ImageEnhance.Color(image).enhance(0.5),
    "grayscale": lambda image: image.convert("L").convert("RGB"),
    "combined": lambda image: (
        ImageOps.mirror(image.crop((10, 6, 150, 110))).resize((128, 128)).point(lambda x: 0.8 * x)
    ),
}


def make_photo(seed):
    """Return an image with structure at two scales."""
    generator = np.random.default_rng(seed)
    layers = (
        Image.fromarray(generator.integers(0, 256, (side, side, 3), np.uint8)).resize((160, 120)) for side in (4, 24)
    )
    return Image.blend(*layers, 0.2)


def add_defect(image, generator):
    """Return `image` with a scratch or a stain that is 45 levels darker or brighter."""
    mask, x, y = Image.new("L", image.size), generator.uniform(40, 100), generator.uniform(35, 70)
    if generator.random() < 0.5:
        ImageDraw.Draw(mask).line((x, y, x + generator.uniform(8, 20), y + generator.uniform(-10, 10)), 45, 2)
    else:
        ImageDraw.Draw(mask).ellipse((x, y, x + 6, y + 5), 45)
    pixels = np.array(image, int)
    sign = -1 if pixels[int(y), int(x)].mean() > 128 else 1
    return Image.fromarray((pixels + sign * np.array(mask, int)[..., None]).clip(0, 255).astype(np.uint8))


def find_groups(images, labels=None):
    """Return the group ids of `images` saved as JPEGs. All embeddings are equal, so only the pixels decide."""
    files = {str(index): encode_pixels(np.array(image), "JPEG", quality=90) for index, image in enumerate(images)}
    samples = ImageSamples(list(files), files)
    return find_near_duplicates(samples, labels or [0] * len(images), torch.ones(len(images), 1)).tolist()


@pytest.mark.parametrize("name", TRANSFORMS)
def test_find_near_duplicates_groups_transformed_copy_in_either_order(name):
    for seed in range(2):
        images = [make_photo(seed), TRANSFORMS[name](make_photo(seed))][:: 1 if seed else -1]
        assert find_groups([*images, make_photo(seed + 10)]) == [0, 0, 1]


@pytest.mark.parametrize("name", TRANSFORMS)
def test_find_near_duplicates_separates_transformed_copy_with_defect(name):
    original = make_photo(2)
    assert find_groups([original, TRANSFORMS[name](add_defect(original, random.Random(name)))]) == [0, 1]


def test_find_near_duplicates_separates_views_of_one_part_with_equal_labels():
    generator = random.Random(0)
    views = [add_defect(make_photo(3), generator) for _ in range(16)]
    assert find_groups([*views, views[5].resize((120, 90))]) == [*range(16), 5]


def test_find_near_duplicates_separates_colored_stain_on_gray_part():
    clean = make_photo(4).convert("L").convert("RGB")
    stained = np.array(clean, int)
    stained[50:60, 70:80] += (50, -25, 0)  # The brightness is unchanged.
    assert find_groups([clean, Image.fromarray(stained.clip(0, 255).astype(np.uint8))]) == [0, 1]


def test_find_near_duplicates_groups_only_plain_copies_across_labels():
    images = [make_photo(5), make_photo(5).resize((100, 75)), ImageOps.mirror(make_photo(5))]
    assert find_groups(images, [0, 1, 2]) == [0, 0, 1]
    assert find_groups(images, [0, 1, -1]) == [0, 0, 0]


def test_find_near_duplicates_caches_comparisons(monkeypatch):
    images = [make_photo(6), ImageOps.mirror(make_photo(6)), make_photo(6).resize((80, 60))]
    assert find_groups(images) == [0, 0, 0]
    monkeypatch.delattr(near_duplicates, "compare_images")
    assert find_groups(images) == [0, 0, 0]


def test_find_near_duplicates_pairs_resized_images_when_partitioned(monkeypatch):
    generator = random.Random(0)
    images = [make_noisy_image((128, 128, 128), generator) for _ in range(150)]
    samples = make_image_samples(images + [image.resize((72, 60)) for image in images])
    monkeypatch.setattr(neighbors, "MAX_PARTITION_SIZE", 32)
    group_ids = find_near_duplicates(samples, [0] * 300)
    assert (group_ids[:150] == group_ids[150:]).all()
    assert len(set(group_ids)) == 150


def test_find_leaks_flags_only_duplicates_of_earlier_split():
    group_ids = np.array([0, 0, 1, 2, 0, 2, 3, 3])
    split_indices = [0, 0, 0, 1, 2, 2, 2, 2]
    assert np.flatnonzero(find_leaks(group_ids, split_indices)).tolist() == [4, 5]
    assert (
        find_leaks(group_ids[::-1], split_indices[::-1]).tolist() == find_leaks(group_ids, split_indices)[::-1].tolist()
    )
