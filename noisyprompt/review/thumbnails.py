"""The content digests and JPEG thumbnails of the images on the review page."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from noisyprompt._internal.parallel import map_in_threads
from noisyprompt._internal.progress import create_progress_bar
from noisyprompt.data.images import ImageDecodeError
from noisyprompt.data.samples import Samples

IMAGES_PER_TASK = 32
JPEG_QUALITY = 70


class Thumbnail(NamedTuple):
    """An image's hexadecimal content digest, and its thumbnail."""

    image_digest: str
    # Empty for an image that is listed without a thumbnail.
    jpeg_base64: str


def make_thumbnails(samples: Samples, indices: Sequence[int], sizes: Mapping[int, int]) -> dict[int, Thumbnail]:
    """Return the thumbnails of `samples` at `indices`, by index, omitting images that have become unreadable.

    `sizes` maps an index to its thumbnail's longer side in pixels. An index that it lacks gets only a digest.
    """

    def try_make_thumbnail(index: int) -> Thumbnail | None:
        try:
            jpeg_base64 = _encode_thumbnail(samples, index, sizes[index]) if index in sizes else ""
            return Thumbnail(samples.get_digest(index).hex(), jpeg_base64)
        except ImageDecodeError:
            return None

    thumbnails: dict[int, Thumbnail] = {}
    with create_progress_bar("Making thumbnails", len(indices), "image") as progress_bar:
        for index, thumbnail in zip(indices, map_in_threads(try_make_thumbnail, indices, IMAGES_PER_TASK), strict=True):
            if thumbnail is not None:
                thumbnails[index] = thumbnail
            progress_bar.update()
    return thumbnails


def _encode_thumbnail(samples: Samples, index: int, size: int) -> str:
    image = samples.open(index, min_side=size)
    image.thumbnail((size, size))
    buffer = io.BytesIO()
    # The original's JPEG comment may contain a path.
    image.save(buffer, "JPEG", quality=JPEG_QUALITY, optimize=True, comment=b"")
    return base64.b64encode(buffer.getvalue()).decode()
