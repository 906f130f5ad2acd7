"""Decode images to upright 8-bit RGB. The recipe in docs/export.md must give the same pixels."""

import io
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache
from threading import Lock
from typing import BinaryIO, Literal, NamedTuple, cast

import numpy as np
from PIL import ExifTags, Image

from noisyprompt._internal.errors import UserError
from noisyprompt._internal.hashing import compute_content_digest
from noisyprompt.data.bit_depth import convert_to_8_bit, has_high_bit_depth
from noisyprompt.data.optional_dependencies import INSTALL_FORMATS_COMMAND

# Increment it when the pixels of images with `ImageHeader.has_versioned_decoding` change.
DECODING_VERSION = 2
MAX_PIXELS = 120_000_000
# Larger images are decoded one at a time, so that memory does not grow with the number of threads.
LARGE_IMAGE_PIXELS = 2**25
# Content with more than this fraction of its color values at or above this level is not visible on white.
MAX_LIGHT_FRACTION, LIGHT_LEVEL = 0.99, 192
TOO_LARGE_REASON = f"over the limit of {MAX_PIXELS // 10**6} megapixels; scale it down"
HEIF_PREFIX_BYTES = 40
HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
# Pillow's `exif_transpose` also rewrites the EXIF tags, which fails if one of them has the wrong type.
TRANSPOSES_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

_large_image_lock = Lock()


class ImageDecodeError(UserError):
    """The image at `path` cannot be read or decoded, for `reason`."""

    def __init__(self, path: str, reason: str) -> None:
        super().__init__(f"Cannot read the image {path}: {reason}. Replace or remove it.")
        self.path, self.reason = path, reason

    @classmethod
    def from_os_error(cls, path: str, error: OSError) -> ImageDecodeError:
        """Return the error for a `path` whose opening raised `error`."""
        return cls(path, "there is no such file" if isinstance(error, FileNotFoundError) else str(error.strerror))


class ImageHeader(NamedTuple):
    """What cache keys need to know about an image besides its digest."""

    is_square: bool
    # Whether its decoding is more than a conversion to RGB on white, which is all that keys without a version assume.
    has_versioned_decoding: bool

    def get_pixel_digest(self, content_digest: bytes) -> bytes:
        """Return the digest that identifies the decoded pixels of the file with `content_digest`."""
        if not self.has_versioned_decoding:
            return content_digest
        return compute_content_digest(b"decoding %d " % DECODING_VERSION + content_digest)


def decode_image(content: bytes, path: str, *, min_side: int | None = None) -> Image.Image:
    """Return `content` decoded as in `convert_to_upright_rgb`. `path` names the image in errors.

    With `min_side`, a large JPEG or a very large image is reduced by a factor that keeps both sides at least that long.
    """
    return decode_image_with_header(content, path, min_side=min_side)[0]


def decode_image_with_header(
    content: bytes, path: str, *, min_side: int | None = None
) -> tuple[Image.Image, ImageHeader]:
    """Return the results of `decode_image` and `read_image_header`, from one decoding of `content`."""
    with _open_image(io.BytesIO(content), path) as image:
        header = _get_header(image)
        if min_side:
            image.draft("RGB", (min_side, min_side))
        if not min_side or not _is_large(image):
            return convert_to_upright_rgb(image), header
        with _large_image_lock, closing(image):
            return convert_to_upright_rgb(image).reduce(max(1, min(image.size) // min_side)), header


def read_image_header(file: BinaryIO, path: str) -> ImageHeader:
    """Return the header of the image in `file`, whose pixels are read only if it has transparency."""
    with _open_image(file, path) as image:
        return _get_header(image)


def _get_header(image: Image.Image) -> ImageHeader:
    has_versioned_decoding = _is_large(image) or has_high_bit_depth(image) or select_background(image) != "white"
    return ImageHeader(image.width == image.height, has_versioned_decoding)


def _is_large(image: Image.Image) -> bool:
    """Return whether `image` has over `LARGE_IMAGE_PIXELS` pixels, in a format that cannot be decoded at a scale."""
    return image.width * image.height > LARGE_IMAGE_PIXELS and image.format not in ("JPEG", "MPO")


@contextmanager
def _open_image(file: BinaryIO, path: str) -> Iterator[Image.Image]:
    """Yield the image in `file`. Any error in opening or in decoding it becomes an `ImageDecodeError` for `path`."""
    try:
        with _identify_image(file, path) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except ImageDecodeError, MemoryError:
        raise
    except Image.DecompressionBombError as error:
        raise ImageDecodeError(path, TOO_LARGE_REASON) from error
    except Image.UnidentifiedImageError as error:
        raise ImageDecodeError(path, "not an image in a format that Pillow reads") from error
    except Exception as error:  # Each decoder raises its own exception types for a corrupt file.
        raise ImageDecodeError(path, str(error).strip() or "it is corrupt") from error


def is_heif(content: bytes) -> bool:
    """Return whether `content` is a HEIC image. AVIF has the same container, but Pillow reads it without a plugin."""
    return content[4:8] == b"ftyp" and content[8:12] in HEIF_BRANDS and b"avif" not in content[8:HEIF_PREFIX_BYTES]


@cache
def _list_allowed_formats() -> list[str]:
    Image.init()
    # Pillow tries the formats in this order. EPS is excluded because Pillow would execute its PostScript.
    return sorted((name for name in Image.ID if name != "EPS"), key=lambda name: name not in ("JPEG", "PNG"))


def _identify_image(file: BinaryIO, path: str) -> Image.Image:
    prefix = file.read(HEIF_PREFIX_BYTES)
    file.seek(0)
    if not is_heif(prefix):
        return Image.open(file, formats=_list_allowed_formats())
    try:
        from pillow_heif import HeifImageFile
    except ImportError as error:
        raise ImageDecodeError(
            path, f"HEIC needs the package pillow-heif; in the checkout, run {INSTALL_FORMATS_COMMAND}"
        ) from error
    return HeifImageFile(file)  # Registering it with Pillow would affect the whole process.


def convert_to_upright_rgb(image: Image.Image) -> Image.Image:
    """Return an 8-bit RGB copy of `image`, with its EXIF orientation applied, on the color of `select_background`."""
    converted = convert_to_8_bit(image) if has_high_bit_depth(image) else image
    image.load()
    transpose = None
    with suppress(Exception):  # The pixels are usable even if the EXIF tags are corrupt.
        transpose = TRANSPOSES_BY_ORIENTATION.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    if converted.has_transparency_data and (background := select_background(converted)):
        foreground = _convert_to_rgba(converted)
        converted = Image.new("RGB", foreground.size, background)
        converted.paste(foreground, mask=foreground)
    else:
        converted = converted.convert("RGB")
    return converted if transpose is None else converted.transpose(transpose)


def select_background(image: Image.Image) -> Literal["white", "black"] | None:
    """Return the color behind the transparent pixels of `image`: white, unless its content would vanish on that.

    Returns None if all pixels are fully transparent. The alpha channel is then unused, and the colors are the content.
    """
    if not image.has_transparency_data:
        return "white"
    image = _convert_to_rgba(image)
    alpha = image.getchannel("A")
    min_alpha, max_alpha = cast(tuple[int, int], alpha.getextrema())
    if min_alpha == 255:
        return "white"
    if max_alpha == 0:
        return None
    visible_mask = alpha.point([2 * level >= max_alpha for level in range(256)])
    color_counts = np.reshape(image.histogram(visible_mask), (4, 256))[:3]
    return "black" if color_counts[:, LIGHT_LEVEL:].sum() > MAX_LIGHT_FRACTION * color_counts.sum() else "white"


def _convert_to_rgba(image: Image.Image) -> Image.Image:
    return image if image.mode == "RGBA" else image.convert("RGBA")  # `convert` would copy it.
