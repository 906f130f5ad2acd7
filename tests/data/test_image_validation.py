"""Validation of image files."""

from noisyprompt.data.image_validation import find_unreadable_images
from tests.support.dataset_builders import describe_images, read_dataset, write_dataset
from tests.support.encoded_images import RANDOM_PIXELS, encode_pixels


def test_find_unreadable_images_reports_corrupt_avif(tmp_path):
    content = encode_pixels(RANDOM_PIXELS, "AVIF")
    data_offset = content.index(b"mdat") + 4
    (tmp_path / "valid.avif").write_bytes(content)
    (tmp_path / "corrupt.avif").write_bytes(content[:data_offset] + b"\xff" * (len(content) - data_offset))
    assert list(find_unreadable_images([str(path) for path in tmp_path.iterdir()])) == [f"{tmp_path}/corrupt.avif"]


def test_validation_works_without_usable_cache_directory(tmp_path, monkeypatch):
    write_dataset(tmp_path, "data/a/1.jpg", {"cache": "A regular file, in which not even root can create a file."})
    monkeypatch.setenv("NOISYPROMPT_CACHE", str(tmp_path / "cache"))
    assert describe_images(read_dataset(tmp_path / "data"), tmp_path) == {"data/a/1.jpg=a"}
