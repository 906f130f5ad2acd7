"""Decode batches of images in threads while the model runs."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from importlib.metadata import PackageNotFoundError, version

import numpy as np
import PIL.features
import torch
from torch import Tensor

from noisyprompt._internal.parallel import map_batches_in_threads

PREFETCH_BATCH_COUNT = 2
MAX_DECODING_THREADS = 16
# A JPEG may be downscaled in decoding to this multiple of the model's resolution. The smallest default crop then still
# has at least that resolution.
DECODE_SIZE_FACTOR = 3
LOSSY_CODECS = ("jpg", "libjpeg_turbo", "mozjpeg", "jpg_2000", "webp", "avif")


@cache
def get_decoder_versions() -> list[str | None]:
    """Return the versions of the image decoders, for cache keys. JPEG libraries differ enough to change predictions."""
    codecs = [name for name in LOSSY_CODECS if name in PIL.features.get_supported()]
    try:
        heif_version = version("pillow-heif")
    except PackageNotFoundError:
        heif_version = None
    return [PIL.__version__, heif_version, *(f"{name} {PIL.features.version(name)}" for name in codecs)]


def decode_batches[Item](
    batches: Iterable[Sequence[Item]], load_image: Callable[[Item], np.ndarray]
) -> Iterator[Tensor]:
    """Yield uint8 images [batch, height, width, 3] for each of `batches`, by calling `load_image` on its items."""
    thread_count = min(MAX_DECODING_THREADS, torch.get_num_threads())
    for images in map_batches_in_threads(load_image, batches, thread_count, PREFETCH_BATCH_COUNT):
        yield torch.from_numpy(np.stack(images))
