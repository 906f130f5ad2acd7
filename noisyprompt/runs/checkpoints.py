"""Checkpoints in CoOp's layout. They hold plain tensors only, so that loading one executes no code."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from noisyprompt._internal.errors import UserError, format_truncated_list
from noisyprompt._internal.files import write_bytes

EPOCH_PREFIX = "model.pth.tar-"
BEST_FILE = "model-best.pth.tar"


def save_torch_file(path: Path, content: Any) -> None:
    """Write `content` to `path` atomically, in the format of `torch.save`."""
    buffer = io.BytesIO()
    torch.save(content, buffer)
    write_bytes(path, buffer.getvalue())


def move_to_cpu(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return `tensors` detached and on the CPU."""
    return {name: tensor.detach().cpu() for name, tensor in tensors.items()}


def save_checkpoint(
    directory: Path, parameters: Mapping[str, Tensor], epoch: int, best_val_accuracy: float | None = None
) -> Path:
    """Write `parameters` into `directory` as the checkpoint of `epoch`, which upstream can load. Return its path.

    With `best_val_accuracy`, it is written as the best model instead.
    """
    path = directory / (f"{EPOCH_PREFIX}{epoch}" if best_val_accuracy is None else BEST_FILE)
    content = {"state_dict": move_to_cpu(parameters), "epoch": epoch, "val_result": best_val_accuracy}
    save_torch_file(path, content | {"optimizer": None, "scheduler": None})
    write_bytes(directory / "checkpoint", f"{path.name}\n".encode())
    return path


def find_checkpoint(path: str | Path, model_directory: str, epoch: int | None = None) -> Path:
    """Return the checkpoint of `epoch`, or without one the best model, or else the latest.

    `path` is a run directory, its subdirectory named `model_directory`, or the checkpoint itself.
    """
    path = Path(path).expanduser()
    if path.is_file():
        return path
    directory = path / model_directory if (path / model_directory).is_dir() else path
    suffixes = (file.name.removeprefix(EPOCH_PREFIX) for file in directory.glob(f"{EPOCH_PREFIX}*"))
    epochs = sorted(int(suffix) for suffix in suffixes if suffix.isdecimal())
    if epoch is None and (directory / BEST_FILE).is_file():
        return directory / BEST_FILE
    if not epochs:
        raise UserError(
            f"{path} has no {model_directory}/{EPOCH_PREFIX}*. Give the directory of a finished run of this trainer."
        )
    if epoch is not None and epoch not in epochs:
        raise UserError(
            f"{directory} has no checkpoint of epoch {epoch}. Choose one of: {format_truncated_list(epochs[::-1])}."
        )
    return directory / f"{EPOCH_PREFIX}{epochs[-1] if epoch is None else epoch}"
