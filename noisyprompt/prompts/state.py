"""Register and load a module's tensors by their dotted checkpoint keys."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.parameter import UninitializedBuffer, UninitializedParameter

from noisyprompt._internal.errors import UserError, format_truncated_list


def create_parent_module(root: nn.Module, key: str) -> tuple[nn.Module, str]:
    """Return the submodule of `root` that owns the dotted `key`, and the attribute name. Create missing modules."""
    *module_names, attribute_name = key.split(".")
    module = root
    for name in module_names:
        if name not in dict(module.named_children()):
            module.add_module(name, nn.Module())
        module = module.get_submodule(name)
    return module, attribute_name


@torch.no_grad()
def load_tensors(module: nn.Module, tensors: Mapping[str, Tensor], path: Path) -> None:
    """Copy `tensors`, read from `path`, into the `state_dict` of `module`, or raise `UserError` and change nothing.

    Other keys are ignored, since upstream's checkpoints also hold CLIP's weights. A lazy tensor takes the stored shape.
    """
    destinations = module.state_dict(keep_vars=True)
    if missing_keys := [key for key in destinations if key not in tensors]:
        raise UserError(
            f"{path} lacks {format_truncated_list(missing_keys)}. Use the trainer and prompt depth that made it."
        )
    for key, destination in destinations.items():
        if not nn.parameter.is_lazy(destination) and tensors[key].shape != destination.shape:
            raise UserError(
                f"{key} has the shape {list(tensors[key].shape)} in {path}, but {list(destination.shape)} in this "
                "model. Use the backbone and the context settings (N_CTX, CTX_INIT, CSC) that made it."
            )
    for key, destination in destinations.items():
        if isinstance(destination, UninitializedParameter | UninitializedBuffer):
            destination.materialize(tensors[key].shape, dtype=tensors[key].dtype)
        destination.copy_(tensors[key])


@contextmanager
def use_eval_mode(module: nn.Module) -> Iterator[None]:
    """Put `module` in evaluation mode without gradients. On exit, restore the mode of each submodule."""
    modes = {submodule: submodule.training for submodule in module.modules()}
    module.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for submodule, is_training in modes.items():
            submodule.training = is_training
