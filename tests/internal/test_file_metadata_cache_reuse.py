"""The file metadata cache avoids reading images again, and never changes a result."""

import os
import random
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from noisyprompt._internal import file_metadata_cache, hashing
from noisyprompt.data import image_validation
from noisyprompt.data.samples import ImageSamples
from tests.support.images import make_noisy_image
from tests.support.uncached_dataset import create_uncached_dataset


@pytest.fixture
def dataset(color_dataset, tmp_path, monkeypatch):
    return create_uncached_dataset(color_dataset, tmp_path, monkeypatch)


@pytest.fixture
def validate_images(dataset, monkeypatch):
    """A function that validates and hashes the images as a new process would. It returns a path for each read."""
    paths = sorted(map(str, dataset.rglob("*.png")))
    hash_file, decode_image, read_paths = hashing._hash_file, image_validation.decode_image_with_header, []

    def record_hash(path, stat_key):
        read_paths.append(path)
        return hash_file(path, stat_key)

    def record_decode(content, path, **options):
        read_paths.append(path)
        return decode_image(content, path, **options)

    def validate():
        hashing._digests_by_stat_key.clear()
        read_paths.clear()
        assert image_validation.find_unreadable_images(paths) == {}
        expected = [hashing.compute_content_digest(Path(path).read_bytes()) for path in paths]
        assert hashing.compute_image_digests(paths) == expected
        return list(read_paths)

    monkeypatch.setattr(hashing, "_hash_file", record_hash)
    monkeypatch.setattr(image_validation, "decode_image_with_header", record_decode)
    return validate


def test_metadata_cache_rereads_only_changed_file(dataset, validate_images, run_cli):
    assert len(validate_images()) == 2 * 61
    assert validate_images() == []
    path = dataset / "train/red/3.png"
    original_stat = path.stat()
    make_noisy_image((9, 9, 9), random.Random(0)).save(path)
    os.utime(path, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    assert validate_images() == [str(path)] * 2
    run_cli("cache", "clear")
    assert len(validate_images()) == 2 * 61


def test_thumbnails_cached_by_validation_match_uncached_thumbnails(dataset, monkeypatch):
    paths = sorted(map(str, dataset.rglob("*.png")))
    thumbnails = image_validation.load_thumbnails(ImageSamples(paths))
    expected = [np.asarray(Image.open(path).resize((16, 16), Image.Resampling.BILINEAR)) for path in paths]
    np.testing.assert_array_equal(thumbnails, np.reshape(expected, thumbnails.shape))
    file_metadata_cache.clear_cache()
    image_validation.find_unreadable_images(paths)
    monkeypatch.delattr(ImageSamples, "open")
    np.testing.assert_array_equal(image_validation.load_thumbnails(ImageSamples(paths)), thumbnails)


def test_corrupt_metadata_cache_never_changes_digest(validate_images):
    generator, database_path = random.Random(0), file_metadata_cache.get_database_path()
    validate_images()
    reread_count = 0
    for _ in range(40):
        if database_path.is_file():
            content = bytearray(database_path.read_bytes())
            start, length = generator.randrange(len(content)), generator.choice([1, 8, 2000])
            content[start : start + length] = generator.randbytes(length)[: len(content) - start]
            database_path.write_bytes(content)
        reread_count += bool(validate_images())
    assert reread_count > 0
