"""Decode each new image once, to validate it and to cache its header, its thumbnail and its quality measures.

A cached thumbnail marks a valid image.
"""

import os
import stat
from collections.abc import Callable, Mapping, Sequence
from itertools import batched

import numpy as np
from PIL import Image

from noisyprompt._internal import file_metadata_cache
from noisyprompt._internal.hashing import (
    FILES_PER_CHUNK,
    MAX_IMAGE_BYTES,
    compute_content_digest,
    compute_image_digests,
)
from noisyprompt._internal.parallel import map_in_threads
from noisyprompt._internal.progress import create_progress_bar
from noisyprompt.data.image_headers import get_pixel_digests, make_header_entry
from noisyprompt.data.image_quality import QUALITY_DTYPE, measure_quality
from noisyprompt.data.images import ImageDecodeError, decode_image_with_header
from noisyprompt.data.samples import Samples, Subset

IMAGES_PER_TASK = 32
THUMBNAIL_SIDE = 16
# Decoding a JPEG directly at the thumbnail's size would add a subpixel shift that differs between near-duplicates.
MIN_DECODED_SIDE = 192
# Each is followed by an image's pixel digest.
THUMBNAIL_KEY_PREFIX, QUALITY_KEY_PREFIX = b"thumbnail ", b"quality "


def find_unreadable_images(paths: Sequence[str], embedded: Mapping[str, bytes] | None = None) -> dict[str, str]:
    """Return the reason for each of `paths` that cannot be decoded, by path. Images validated before are skipped.

    `embedded` has the bytes of the images that are not files.
    """
    embedded = embedded or {}
    unreadable: dict[str, str] = {}
    with create_progress_bar("Checking images", len(paths), "image") as bar:
        for batch in batched(paths, FILES_PER_CHUNK):
            new_paths = _find_unvalidated_paths(batch, embedded)
            entries: dict[bytes, bytes] = {}
            bar.update(len(batch) - len(new_paths))
            results = map_in_threads(lambda path: _validate_image(path, embedded), new_paths, IMAGES_PER_TASK)
            for path, result in zip(new_paths, results, strict=True):
                if isinstance(result, str):
                    unreadable[path] = result
                else:
                    entries |= result
                bar.update()
            file_metadata_cache.put_entries(entries)
    return unreadable


def load_thumbnails(samples: Samples) -> np.ndarray:
    """Return uint8 thumbnails [image, pixel, channel] of the uncropped `samples`. Cached ones are not decoded again."""
    pixels = _load_entries(samples, THUMBNAIL_KEY_PREFIX, _make_thumbnail, "Making thumbnails")
    return np.frombuffer(pixels, np.uint8).reshape(len(samples), THUMBNAIL_SIDE**2, 3)


def load_quality_measures(samples: Samples) -> np.ndarray:
    """Return a `QUALITY_DTYPE` record [image] for each of `samples`. Cached ones are not decoded again."""
    return np.frombuffer(_load_entries(samples, QUALITY_KEY_PREFIX, measure_quality, "Measuring images"), QUALITY_DTYPE)


def _load_entries(
    samples: Samples, key_prefix: bytes, compute_entry: Callable[[Image.Image], bytes], progress_label: str
) -> bytearray:
    """Return `compute_entry` of each of `samples`, concatenated, through the cache entries under `key_prefix`."""
    content = bytearray()
    with create_progress_bar(progress_label, len(samples), "image") as bar:
        for indices in batched(range(len(samples)), FILES_PER_CHUNK):
            keys = [key_prefix + digest for digest in get_pixel_digests(Subset(samples, indices))]
            entries = file_metadata_cache.get_entries(keys)
            missing = {key: index for key, index in zip(keys, indices, strict=True) if key not in entries}
            results = map_in_threads(
                lambda index: compute_entry(samples.open(index, MIN_DECODED_SIDE)), missing.values(), IMAGES_PER_TASK
            )
            new_entries = dict(zip(missing, results, strict=True))
            file_metadata_cache.put_entries(new_entries)
            entries |= new_entries
            content += b"".join(entries[key] for key in keys)
            bar.update(len(indices))
    return content


def _make_thumbnail(image: Image.Image) -> bytes:
    return image.resize((THUMBNAIL_SIDE, THUMBNAIL_SIDE), Image.Resampling.BILINEAR).tobytes()


def _find_unvalidated_paths(paths: Sequence[str], embedded: Mapping[str, bytes]) -> list[str]:
    file_paths = [path for path in paths if path not in embedded]
    digests = dict(zip(file_paths, compute_image_digests(file_paths), strict=True))
    digests |= {path: compute_content_digest(embedded[path]) for path in paths if path in embedded}
    keys = {path: THUMBNAIL_KEY_PREFIX + digest for path, digest in digests.items() if digest}
    cached = file_metadata_cache.get_entries(list(keys.values()))
    return [path for path in paths if keys.get(path) not in cached]


def _validate_image(path: str, embedded: Mapping[str, bytes]) -> dict[bytes, bytes] | str:
    """Return the cache entries of the image at `path`, or the reason that it cannot be decoded."""
    try:
        content = embedded[path] if path in embedded else _read_image_file(path)
        image, header = decode_image_with_header(content, path, min_side=MIN_DECODED_SIDE)
    except ImageDecodeError as error:
        return error.reason
    except OSError as error:
        return ImageDecodeError.from_os_error(path, error).reason
    except UnicodeEncodeError:
        return "this locale cannot encode its name; set PYTHONUTF8=1"
    digest = compute_content_digest(content)
    pixel_digest = header.get_pixel_digest(digest)
    # The key with the file's own digest is the one that marks it as valid.
    thumbnails = dict.fromkeys((THUMBNAIL_KEY_PREFIX + key for key in (digest, pixel_digest)), _make_thumbnail(image))
    return thumbnails | make_header_entry(digest, header) | {QUALITY_KEY_PREFIX + pixel_digest: measure_quality(image)}


def _read_image_file(path: str) -> bytes:
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        raise ImageDecodeError(path, "it is not a file")
    if status.st_size > MAX_IMAGE_BYTES:
        raise ImageDecodeError(path, f"over the limit of {MAX_IMAGE_BYTES // 10**9} GB for an image")
    with open(path, "rb", buffering=0) as file:
        return file.read()
