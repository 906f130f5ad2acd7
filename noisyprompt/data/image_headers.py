"""The headers of images, cached by content digest, and the cache keys that depend on them."""

from itertools import batched

from noisyprompt._internal import file_metadata_cache
from noisyprompt._internal.hashing import FILES_PER_CHUNK, FILES_PER_TASK, MAX_DIGESTS_IN_MEMORY
from noisyprompt._internal.parallel import map_in_threads
from noisyprompt.data.images import DECODING_VERSION, ImageHeader
from noisyprompt.data.samples import Samples

KEY_PREFIX = b"header %d " % DECODING_VERSION
# A cache entry has one byte for each field.
HEADERS_BY_ENTRY = {bytes((a, b)): ImageHeader(a, b) for a in (False, True) for b in (False, True)}

_headers_by_digest: dict[bytes, ImageHeader] = {}


def load_image_headers(samples: Samples) -> list[ImageHeader]:
    """Return the header of each of `samples`. A file is read only if its header is not cached."""
    headers: list[ImageHeader] = []
    for indices in batched(range(len(samples)), FILES_PER_CHUNK):
        if len(_headers_by_digest) >= MAX_DIGESTS_IN_MEMORY:
            _headers_by_digest.clear()
        digests = samples.get_digests(indices)
        pairs = zip(digests, indices, strict=True)
        if indices_by_key := {
            KEY_PREFIX + digest: index for digest, index in pairs if digest not in _headers_by_digest
        }:
            entries = file_metadata_cache.get_entries(list(indices_by_key))
            missing = {key: index for key, index in indices_by_key.items() if key not in entries}
            new_headers = map_in_threads(samples.read_header, missing.values(), FILES_PER_TASK)
            new_entries = dict(zip(missing, map(bytes, new_headers), strict=True))
            file_metadata_cache.put_entries(new_entries)
            for key, entry in (entries | new_entries).items():
                _headers_by_digest[key.removeprefix(KEY_PREFIX)] = HEADERS_BY_ENTRY[entry]
        headers += (_headers_by_digest[digest] for digest in digests)
    return headers


def make_header_entry(digest: bytes, header: ImageHeader) -> dict[bytes, bytes]:
    """Return the file metadata cache's entry for `header`, of the image with the content digest `digest`."""
    return {KEY_PREFIX + digest: bytes(header)}


def get_pixel_digests(samples: Samples) -> list[bytes]:
    """Return `ImageHeader.get_pixel_digest` for each of `samples`: the key of anything computed from its pixels."""
    return list(map(ImageHeader.get_pixel_digest, load_image_headers(samples), samples.get_digests(), strict=True))
