"""The feature cache: features on disk, keyed by the digest of what was encoded.

Each shard is written once, atomically and under a unique name. So processes share the cache without coordination, on
network file systems too, and a killed process loses at most one shard of work. Any shard may be deleted at any time.
"""

import contextlib
import os
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence

import torch
from torch import Tensor

from noisyprompt._internal.cache_directory import (
    SHARD_SUFFIX,
    create_cache_directory,
    get_features_directory,
    get_size_limit_bytes,
    trim_cache,
    write_optional_cache_file,
)
from noisyprompt._internal.locks import acquire_lock
from noisyprompt._internal.progress import create_progress_bar
from noisyprompt.encoders.precision import check_finite_outputs
from noisyprompt.encoders.protocol import LayerFeatures
from noisyprompt.encoders.shards import CorruptShardError, read_keys, read_rows, serialize_shard

SHARDS_BETWEEN_TRIMS = 32
LOCK_FILE_COUNT = 64
# The process that holds the lock may be suspended. After this timeout, the waiting process encodes the chunk itself.
LOCK_TIMEOUT_SECONDS = 300

# Returns the features of the keys at the given indices.
type EncodeFunction = Callable[[list[int]], Mapping[str, Tensor]]


class FeatureStore:
    """The cached features of one `namespace`: a digest of the weights and of every setting that affects them."""

    def __init__(self, namespace: bytes, progress_label: str, rows_per_shard: int) -> None:
        self.namespace, self.directory = namespace, get_features_directory() / namespace.hex()
        self.progress_label, self.rows_per_shard = progress_label, rows_per_shard
        # (shard name, row) by key.
        self._locations: dict[bytes, tuple[str, int]] = {}
        self._indexed_shards: set[str] = set()

    def get_or_encode(self, keys: Sequence[bytes], encode: EncodeFunction) -> LayerFeatures:
        """Return one row for each of `keys`, on the CPU. `encode` computes the missing rows, given their indices."""
        buffer = _FeatureBuffer(len(keys))
        missing_indices = self._read_cached(keys, range(len(keys)), buffer)
        if missing_indices:
            self._index_new_shards()
            missing_indices = self._read_cached(keys, missing_indices, buffer)
        if missing_indices:
            self._encode_missing(keys, missing_indices, encode, buffer)
        return buffer.features

    def _encode_missing(
        self, keys: Sequence[bytes], missing_indices: list[int], encode: EncodeFunction, buffer: _FeatureBuffer
    ) -> None:
        limit_bytes = get_size_limit_bytes()
        with create_progress_bar(self.progress_label, len(missing_indices), "item") as progress_bar:
            for shard_count, start in enumerate(range(0, len(missing_indices), self.rows_per_shard), 1):
                chunk = missing_indices[start : start + self.rows_per_shard]
                with self._lock_chunk(keys[chunk[0]]):
                    self._index_new_shards()
                    if indices := self._read_cached(keys, chunk, buffer):
                        features = {name: layer.cpu() for name, layer in encode(indices).items()}
                        check_finite_outputs(features.values())
                        content = serialize_shard(self.namespace, [keys[index] for index in indices], features)
                        write_optional_cache_file(self.directory / f"{uuid.uuid4().hex}{SHARD_SUFFIX}", content)
                        buffer.put_rows(indices, features)
                progress_bar.update(len(chunk))
                if shard_count % SHARDS_BETWEEN_TRIMS == 0 or start + self.rows_per_shard >= len(missing_indices):
                    trim_cache(limit_bytes)

    @contextlib.contextmanager
    def _lock_chunk(self, first_key: bytes) -> Iterator[None]:
        """Hold the file lock for the chunk at `first_key`, so that two processes do not encode it. Best effort."""
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):
                mode = create_cache_directory(self.directory)
                path = self.directory / f"{first_key[0] % LOCK_FILE_COUNT}.lock"
                activity = f"encoding into {self.directory}"
                stack.enter_context(acquire_lock(path, activity, timeout=LOCK_TIMEOUT_SECONDS, mode=mode))
            yield

    def _index_new_shards(self) -> None:
        names = os.listdir(self.directory) if os.access(self.directory, os.R_OK) else []
        for name in {name for name in names if name.endswith(SHARD_SUFFIX)} - self._indexed_shards:
            self._indexed_shards.add(name)
            with self._suppress_shard_errors(name):
                self._locations.update((key, (name, row)) for row, key in enumerate(read_keys(self.directory / name)))

    def _read_cached(self, keys: Sequence[bytes], indices: Sequence[int], buffer: _FeatureBuffer) -> list[int]:
        """Read the keys at `indices` from the indexed shards into `buffer`. Return the indices that are missing."""
        rows_by_shard: dict[str, dict[int, int]] = {}
        for index in indices:
            if location := self._locations.get(keys[index]):
                shard_name, row = location
                rows_by_shard.setdefault(shard_name, {})[index] = row
        found_indices: set[int] = set()
        for shard_name, rows_by_index in rows_by_shard.items():
            with self._suppress_shard_errors(shard_name):
                path, row_keys = self.directory / shard_name, [keys[index] for index in rows_by_index]
                features = read_rows(path, self.namespace, row_keys, list(rows_by_index.values()))
                buffer.put_rows(list(rows_by_index), features)
                found_indices.update(rows_by_index)
                with contextlib.suppress(OSError):  # Another user may own the shard.
                    os.utime(path)  # Marks the shard as recently used.
        return [index for index in indices if index not in found_indices]

    @contextlib.contextmanager
    def _suppress_shard_errors(self, shard_name: str) -> Iterator[None]:
        """Treat a missing, unreadable or corrupt shard as a cache miss, and delete a corrupt shard."""
        try:
            yield
        except OSError:
            pass
        except CorruptShardError:
            with contextlib.suppress(OSError):
                (self.directory / shard_name).unlink()


class _FeatureBuffer:
    """Collects `row_count` rows of each layer. A layer is allocated when its first rows give its shape and dtype."""

    def __init__(self, row_count: int) -> None:
        self.row_count = row_count
        self.features: LayerFeatures = {}

    def put_rows(self, indices: list[int], features: Mapping[str, Tensor]) -> None:
        row_indices = torch.tensor(indices)
        for name, rows in features.items():
            if name not in self.features:
                self.features[name] = rows.new_empty(self.row_count, *rows.shape[1:])
            self.features[name][row_indices] = rows
