"""Read the files of `torch.save` and `torch.jit.save` without running their code.

`torch.load(weights_only=True)` rejects both CoOp's checkpoints, which contain a scheduler object, and OpenAI's weights.
"""

import zipfile
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from noisyprompt._internal.errors import UserError
from noisyprompt._internal.restricted_pickle import PickleStub, RestrictedUnpickler

STORAGE_DTYPES = {
    "torch.FloatStorage": torch.float32,
    "torch.HalfStorage": torch.float16,
    "torch.BFloat16Storage": torch.bfloat16,
    "torch.DoubleStorage": torch.float64,
    "torch.LongStorage": torch.int64,
    "torch.IntStorage": torch.int32,
    "torch.ByteStorage": torch.uint8,
    "torch.BoolStorage": torch.bool,
}
TENSOR_BUILDERS = {
    "torch._utils._rebuild_tensor_v2": lambda data, offset, size, stride, *_: data.as_strided(size, stride, offset),
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
}


class _CheckpointUnpickler(RestrictedUnpickler):
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self.archive = archive
        self.root_directory = archive.namelist()[0].split("/")[0]
        self.storages: dict[str, Tensor] = {}
        # zipfile verifies a member's checksum only once the member is read to its end.
        super().__init__(archive.read(f"{self.root_directory}/data.pkl"), {**STORAGE_DTYPES, **TENSOR_BUILDERS})

    def persistent_load(self, pid: Any) -> Tensor:
        _, dtype, key, *_ = pid
        if key not in self.storages:
            content = bytearray(self.archive.read(f"{self.root_directory}/data/{key}"))
            self.storages[key] = torch.frombuffer(content, dtype=dtype) if content else torch.empty(0, dtype=dtype)
        return self.storages[key]


def read_checkpoint(path: Path) -> Any:
    """Return the built-in values and CPU tensors in the file at `path`. Any other object becomes a `PickleStub`.

    Unlike `torch.load`, this verifies the archive's checksums.
    """
    with path.open("rb") as file:
        try:
            return _CheckpointUnpickler(zipfile.ZipFile(file)).load()
        except Exception as error:  # A corrupt pickle can raise any exception.
            raise UserError(
                f"{path} is corrupt, or was not saved by PyTorch 1.6 or later ({error}). Restore it from a copy."
            ) from error


def flatten_tensors(content: Any) -> dict[str, Tensor]:
    """Return the tensors in `content`, a state dict or a module from `read_checkpoint`, by dotted name."""
    tensors, visited_ids = {}, set()
    stack = [("", content)]
    while stack:
        prefix, item = stack.pop()
        if isinstance(item, Tensor):
            tensors[prefix.rstrip(".").removeprefix("module.")] = item
        elif id(item) not in visited_ids:  # A pickle can contain reference cycles.
            visited_ids.add(id(item))
            if isinstance(item, PickleStub):
                stack.append((prefix, item.state))
            elif isinstance(item, dict):
                stack += [(f"{prefix}{key}.", child) for key, child in reversed(item.items())]
    return tensors
