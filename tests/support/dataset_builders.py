"""Write small user datasets, read them, and describe the result as strings."""

import io
import os
import zlib

from PIL import Image

from noisyprompt.data.source import DatasetSource
from noisyprompt.readers.review_rules import get_labels_by_image
from noisyprompt.tasks.loading import load_dataset


def make_image_bytes(name):
    """Return a tiny PNG file whose color is a hash of `name`."""
    color = tuple(zlib.crc32(os.fsencode(name)).to_bytes(4, "big")[:3])
    Image.new("RGB", (4, 4), color).save(stream := io.BytesIO(), "PNG")
    return stream.getvalue()


def write_dataset(directory, images="", files=()):
    """Write `images` (a list of paths, or a space-separated string) and `files` (text by path) into `directory`."""
    contents = {name: make_image_bytes(name) for name in (images.split() if isinstance(images, str) else images)}
    for name, content in (contents | {name: text.encode() for name, text in dict(files).items()}).items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)


def write_described_dataset(directory, description, files=()):
    """Write `files` and the images of `description` into `directory`, and return the expected `describe_images`.

    `description` has space-separated entries in that function's format. `+path` is an image that must not be read.
    """
    entries = description.split()
    write_dataset(directory, [entry.lstrip("+").split(":")[-1].split("=")[0] for entry in entries], files)
    return {entry for entry in entries if not entry.startswith("+")}


def read_dataset(path, **source_fields):
    """Return the dataset at `path`. `source_fields` are other fields of `DatasetSource`."""
    return load_dataset(DatasetSource(str(path), **{key: str(value) for key, value in source_fields.items()}))


def describe_images(dataset, directory):
    """Return `path=label` for each training image and `split:path=label` for the others, relative to `directory`.

    The label of an unlabelled image is empty.
    """
    return {
        f"{split}:{os.path.relpath(path, directory)}={label}".removeprefix("train:")
        for (split, path), label in get_labels_by_image(dataset).items()
    }
