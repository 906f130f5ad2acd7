"""The file format of the feature cache: safetensors files of feature rows, each with a key and a checksum."""

import contextlib
import json
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from noisyprompt._internal.hashing import DIGEST_BYTES
from noisyprompt.encoders.precision import DTYPE_CACHE_KEYS, are_finite
from noisyprompt.encoders.protocol import LayerFeatures

# The stored names: three kinds of tensor, and the metadata entry that lists the layers in order.
LAYER_TENSOR_PREFIX, KEYS_TENSOR, CHECKSUMS_TENSOR = "block.", "keys", "checksums"
LAYER_NAMES_ENTRY = "blocks"


class CorruptShardError(Exception):
    """A shard cannot be parsed, fails its checksums, or holds features that are not finite."""


def serialize_shard(namespace: bytes, keys: Sequence[bytes], features: Mapping[str, Tensor]) -> bytes:
    """Return the content of a shard of `namespace`, with one row of each layer of `features` for each of `keys`."""
    features = {name: layer.contiguous() for name, layer in features.items()}
    tensors = {LAYER_TENSOR_PREFIX + name: layer for name, layer in features.items()}
    tensors[KEYS_TENSOR] = torch.frombuffer(bytearray(b"".join(keys)), dtype=torch.uint8)
    tensors[CHECKSUMS_TENSOR] = torch.tensor(_compute_checksums(namespace, keys, features))
    return safetensors.torch.save(tensors, {LAYER_NAMES_ENTRY: json.dumps(list(features))})


def read_keys(path: Path) -> list[bytes]:
    """Return the key of each row of the shard at `path`."""
    with _open_shard(path) as shard:
        key_bytes = shard.get_tensor(KEYS_TENSOR).numpy().tobytes()
    return [key_bytes[start : start + DIGEST_BYTES] for start in range(0, len(key_bytes), DIGEST_BYTES)]


def read_rows(path: Path, namespace: bytes, keys: Sequence[bytes], rows: Sequence[int]) -> LayerFeatures:
    """Return `rows` of the shard at `path`, verified against `namespace` and their `keys`. No other row is read."""
    row_indices = torch.tensor(rows)
    with _open_shard(path) as shard:
        names = json.loads(shard.metadata()[LAYER_NAMES_ENTRY])
        features = {name: shard.get_tensor(LAYER_TENSOR_PREFIX + name).index_select(0, row_indices) for name in names}
        if _compute_checksums(namespace, keys, features) != shard.get_tensor(CHECKSUMS_TENSOR)[row_indices].tolist():
            raise CorruptShardError
    if not are_finite(features.values()):  # 0.3.0 cached the features that overflowed.
        raise CorruptShardError
    return features


@contextlib.contextmanager
def _open_shard(path: Path) -> Iterator[Any]:
    try:
        with safe_open(path, "pt") as shard:
            yield shard
    except (SafetensorError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise CorruptShardError from error


def _compute_checksums(namespace: bytes, keys: Sequence[bytes], features: Mapping[str, Tensor]) -> list[int]:
    """Return each row's CRC-32, which also covers `namespace`, its key, and each layer's name, shape and dtype."""
    layout = [(name, layer.shape[1:], DTYPE_CACHE_KEYS[layer.dtype]) for name, layer in features.items()]
    header_checksum = zlib.crc32(namespace + json.dumps(layout).encode())
    checksums = [zlib.crc32(key, header_checksum) for key in keys]
    for layer in features.values():
        checksums = [zlib.crc32(row, checksum) for row, checksum in zip(layer.numpy(), checksums, strict=True)]
    return checksums
