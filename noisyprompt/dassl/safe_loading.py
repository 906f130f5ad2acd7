"""Replacements for `pickle.load`, `torch.load` and `torch.jit.load` that run no code from the file."""

import pickle
from pathlib import Path
from typing import IO, Any, NamedTuple, Self

import torch
from dassl.data.datasets import Datum
from torch import Tensor
from torch.utils._pytree import tree_map_only

from noisyprompt._internal.checkpoint_reader import read_checkpoint
from noisyprompt._internal.errors import UserError
from noisyprompt._internal.restricted_pickle import PickleStub, RestrictedUnpickler
from noisyprompt.models.weights import read_tensors


class _DatumUnpickler(RestrictedUnpickler):
    def __init__(self, content: bytes) -> None:
        super().__init__(content, {f"{Datum.__module__}.Datum": Datum})

    def find_class(self, module: str, name: str) -> Any:
        if (cls := super().find_class(module, name)) is PickleStub:
            raise pickle.UnpicklingError(f"it refers to {module}.{name}")
        return cls


def load_pickled_bytes(content: bytes, source: str = "A pickle", **options: object) -> Any:
    """Return the built-in values and `Datum`s in `content`, such as a few-shot split. `source` names it in errors."""
    try:
        return _DatumUnpickler(content).load()
    except Exception as error:  # A corrupt pickle can raise any exception.
        raise UserError(
            f"{source} is corrupt, or holds more than built-in values and Dassl's Datum ({error}). If it is a cache "
            "such as split_fewshot/*.pkl, delete it, and the project writes it again."
        ) from error


def load_pickle(file: IO[bytes], **options: object) -> Any:
    """Return `load_pickled_bytes` of the rest of `file`."""
    return load_pickled_bytes(file.read(), str(getattr(file, "name", "A pickle")))


def load_torch_file(file: Any, map_location: Any = None, *args: object, **options: object) -> Any:
    """Return the content of `file`, a path or an open file of `torch.save`, with its tensors on `map_location`.

    An object that `weights_only` rejects, such as a Dassl checkpoint's scheduler, becomes a `PickleStub`.
    """
    try:
        return torch.serialization.load(file, map_location, weights_only=True)
    except pickle.UnpicklingError:
        content = read_checkpoint(Path(file.name if hasattr(file, "read") else file))
    device = map_location if isinstance(map_location, str | torch.device) else "cpu"
    return tree_map_only(Tensor, lambda tensor: tensor.to(device), content)


class ScriptModuleWeights(NamedTuple):
    """What CLIP's loaders use of a TorchScript module."""

    tensors: dict[str, Tensor]

    def eval(self) -> Self:
        return self

    def state_dict(self) -> dict[str, Tensor]:
        return self.tensors


def load_script_module(path: str | Path, *args: object, **options: object) -> ScriptModuleWeights:
    """Return the CPU tensors in `path`: a TorchScript archive, a state dict or a safetensors file."""
    return ScriptModuleWeights(read_tensors(Path(path)))
