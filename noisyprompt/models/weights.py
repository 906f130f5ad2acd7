"""Read a model's weights from a file."""

from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
from torch import Tensor

from noisyprompt._internal.checkpoint_reader import flatten_tensors, read_checkpoint
from noisyprompt._internal.errors import UserError

# The width of one attention head in all of OpenAI's models and in DINOv2. The weights' shapes do not show it.
HEAD_DIM = 64


@dataclass(frozen=True)
class Weights:
    """A model's `tensors` by dotted name, and whether its activation is QuickGELU rather than GELU."""

    tensors: dict[str, Tensor]
    quick_gelu: bool = True

    def select_prefix(self, prefix: str) -> dict[str, Tensor]:
        """Return the tensors whose names begin with `prefix`, keyed by the rest of the name."""
        return {name.removeprefix(prefix): tensor for name, tensor in self.tensors.items() if name.startswith(prefix)}

    def list_layers(self, prefix: str) -> list[dict[str, Tensor]]:
        """Return the tensors of each of the layers `prefix.0`, `prefix.1`, ..."""
        layer_count = len({name.split(".")[0] for name in self.select_prefix(f"{prefix}.")})
        return [self.select_prefix(f"{prefix}.{index}.") for index in range(layer_count)]


def read_tensors(path: Path) -> dict[str, Tensor]:
    """Return the tensors in `path`: a safetensors file, a state dict, a checkpoint or a TorchScript archive."""
    if path.suffix != ".safetensors":
        content = read_checkpoint(path)
        return flatten_tensors(content.get("state_dict", content) if isinstance(content, dict) else content)
    try:
        return safetensors.torch.load_file(path)
    except safetensors.SafetensorError as error:
        raise UserError(f"{path} is corrupt ({error}). Delete it and download it again.") from error
