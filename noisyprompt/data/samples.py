"""Access to images by index, whether they are files, table cells or in memory."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from PIL import Image

from noisyprompt._internal.hashing import compute_content_digest, compute_file_digest, compute_image_digests
from noisyprompt.data.images import ImageDecodeError, ImageHeader, decode_image, read_image_header


class Samples(Protocol):
    """What an encoder requires of a sequence of images."""

    def __len__(self) -> int: ...

    def get_digest(self, index: int) -> bytes:
        """Return the digest of the bytes that `open(index)` decodes."""

    def get_digests(self, indices: Sequence[int] | None = None) -> list[bytes]:
        """Return the digests at `indices`, or all. An unchanged file that an earlier run hashed is not read again."""

    def open(self, index: int, min_side: int | None = None) -> Image.Image:
        """Return the upright RGB image at `index`. With `min_side`, it may be reduced until a side is that short."""

    def read_header(self, index: int) -> ImageHeader:
        """Return the header of the image at `index`."""


@dataclass
class ImageSamples:
    """`Samples` by name. A name is a key of `embedded`, which has the encoded image, or else a file path."""

    names: Sequence[str]
    embedded: Mapping[str, bytes] = field(default_factory=dict)
    # The digests computed so far, by name. Several instances may share the dictionary.
    digests: dict[str, bytes] = field(default_factory=dict, repr=False)

    def __len__(self) -> int:
        return len(self.names)

    def read(self, index: int) -> bytes:
        """Return the encoded image at `index`."""
        name = self.names[index]
        try:
            return self.embedded[name] if name in self.embedded else Path(name).read_bytes()
        except OSError as error:
            raise ImageDecodeError.from_os_error(name, error) from error

    def get_digest(self, index: int) -> bytes:
        """Return the digest of the image at `index`, as of its first access."""
        name = self.names[index]
        if name not in self.digests:
            try:
                self.digests[name] = (
                    compute_content_digest(self.embedded[name]) if name in self.embedded else compute_file_digest(name)
                )
            except OSError as error:
                raise ImageDecodeError.from_os_error(name, error) from error
        return self.digests[name]

    def get_digests(self, indices: Sequence[int] | None = None) -> list[bytes]:
        """See `Samples.get_digests`."""
        indices = range(len(self)) if indices is None else indices
        names = (self.names[index] for index in indices)
        new_paths = [name for name in names if name not in self.digests and name not in self.embedded]
        new_digests = zip(new_paths, compute_image_digests(new_paths), strict=True)
        self.digests.update((path, digest) for path, digest in new_digests if digest)
        return [self.get_digest(index) for index in indices]

    def open(self, index: int, min_side: int | None = None) -> Image.Image:
        """See `Samples.open`."""
        name, content = self.names[index], self.read(index)
        self._check_digest(name, compute_content_digest(content))
        return decode_image(content, name, min_side=min_side)

    def read_header(self, index: int) -> ImageHeader:
        """See `Samples.read_header`."""
        name = self.names[index]
        if name in self.embedded:
            return read_image_header(io.BytesIO(self.embedded[name]), name)
        try:
            with open(name, "rb") as file:
                header = read_image_header(file, name)
            self._check_digest(name, compute_file_digest(name))
        except OSError as error:
            raise ImageDecodeError.from_os_error(name, error) from error
        return header

    def _check_digest(self, name: str, digest: bytes) -> None:
        # Otherwise the caches would store this image's entries under the digest of its earlier content.
        if self.digests.setdefault(name, digest) != digest:
            raise ImageDecodeError(name, "it changed while it was being read")


@dataclass(frozen=True)
class Subset:
    """The `samples` at `indices`, in that order."""

    samples: Samples
    indices: Sequence[int]

    def __len__(self) -> int:
        return len(self.indices)

    def get_digest(self, index: int) -> bytes:
        """See `Samples.get_digest`."""
        return self.samples.get_digest(self.indices[index])

    def get_digests(self, indices: Sequence[int] | None = None) -> list[bytes]:
        """See `Samples.get_digests`."""
        return self.samples.get_digests(self.indices if indices is None else [self.indices[index] for index in indices])

    def open(self, index: int, min_side: int | None = None) -> Image.Image:
        """See `Samples.open`."""
        return self.samples.open(self.indices[index], min_side)

    def read_header(self, index: int) -> ImageHeader:
        """See `Samples.read_header`."""
        return self.samples.read_header(self.indices[index])
