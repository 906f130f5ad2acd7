"""Disk-backed storage for encoded images that have no file of their own."""

import mmap
import tempfile
import threading
import weakref
from collections.abc import Iterator, Mapping
from typing import IO, Any


class ImageSpool(Mapping[str, bytes]):
    """Image bytes by name, in a memory-mapped temporary file. Threads and forked processes may read it."""

    def __init__(self) -> None:
        self._byte_ranges: dict[str, slice] = {}
        self._file: IO[bytes] | None = None
        self._memory_map: mmap.mmap | bytes = b""
        self._lock = threading.Lock()

    def add_image(self, name: str, content: bytes) -> None:
        """Append the encoded image `content` to the file, under `name`."""
        with self._lock:
            if self._file is None:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            offset = self._file.tell()
            self._file.write(content)
            self._file.flush()
            self._byte_ranges[name] = slice(offset, offset + len(content))

    def __getitem__(self, name: str) -> bytes:
        byte_range = self._byte_ranges[name]
        if self._file and byte_range.stop > len(self._memory_map):
            with self._lock:
                self._memory_map = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)
        return self._memory_map[byte_range]

    def __contains__(self, name: object) -> bool:
        return name in self._byte_ranges

    def __iter__(self) -> Iterator[str]:
        return iter(self._byte_ranges)

    def __len__(self) -> int:
        return len(self._byte_ranges)

    def __reduce__(self) -> tuple[Any, ...]:
        # The file is anonymous, so another process cannot open it.
        return dict, (dict(self),)
