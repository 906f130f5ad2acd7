"""`resume.pt`: the state from which an interrupted run continues with the result of an uninterrupted one."""

from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor
from torch.optim import Optimizer

from noisyprompt._internal.checkpoint_reader import read_checkpoint
from noisyprompt._internal.errors import UserError
from noisyprompt.prompts.model import PromptModel
from noisyprompt.prompts.state import create_parent_module
from noisyprompt.runs.checkpoints import move_to_cpu, save_torch_file
from noisyprompt.runs.history import TrainingHistory
from noisyprompt.runs.migrations import migrate_resume_state
from noisyprompt.training.trainable_tensors import Member


@dataclass(frozen=True)
class ResumeState:
    """A run's state at the end of an epoch."""

    # The model's `state_dict`, and all its buffers, which include the non-persistent ones.
    parameters: Mapping[str, Tensor]
    buffers: Mapping[str, Tensor]
    optimizer: dict[str, Any]
    history: TrainingHistory
    denoiser: dict[str, Any]
    # `GlobalRandomState.state_dict`. None in a file from a release that did not seed the global generators.
    random_state: dict[str, Any] | None
    # `get_member_states` of the modules, optimizers and tensors that a `Trainer` subclass holds outside its model.
    trainer_members: Mapping[str, Any]

    def write(self, path: Path) -> None:
        """Write this state to `path` atomically."""
        _validate_denoiser_state(self.denoiser)
        content = {
            "parameters": move_to_cpu(self.parameters),
            "buffers": move_to_cpu(self.buffers),
            "denoiser": self.denoiser,
            "optimizer": self.optimizer,
            "record": self.history.to_dict(),
            "random_state": self.random_state,
            "trainer_members": self.trainer_members,
        }
        save_torch_file(path, content)

    @classmethod
    def read(cls, path: Path, device: torch.device) -> Self | None:
        """Return the state in `path`, or None if it is corrupt. The denoiser's tensors are on `device`."""
        try:
            read_checkpoint(path)  # Verifies the archive's checksums, which `torch.load` ignores.
            # Adam's `step` must stay on the CPU, or each step synchronizes with the device.
            content = torch.load(path, map_location="cpu", weights_only=True)
        except Exception:  # A corrupt file can raise any exception.
            return None
        content = migrate_resume_state(content)
        return cls(
            parameters=content["parameters"],
            buffers=content["buffers"],
            optimizer=content["optimizer"],
            history=TrainingHistory.from_dict(content["record"]),
            denoiser=_move_tensors(content["denoiser"], device),
            random_state=content["random_state"],
            trainer_members=content["trainer_members"],
        )

    @torch.no_grad()
    def restore_model(self, model: PromptModel, path: Path) -> None:
        """Load the parameters and buffers into `model`. Error messages name `path` as their source."""
        current_buffers = dict(model.named_buffers())
        for key, stored in self.buffers.items():
            current = current_buffers.get(key)
            if current is not None and not torch.nn.parameter.is_lazy(current) and current.shape == stored.shape:
                current.copy_(stored)
            else:  # A buffer may start as None, or grow during training.
                owner, name = create_parent_module(model, key)
                owner.register_buffer(name, stored.to(model.device), persistent=key in self.parameters)
        model.load_parameters(self.parameters, path)

    def restore_optimizer(self, optimizer: Optimizer) -> None:
        """Load the optimizer's state. An option of a parameter group that was not stored keeps its value."""
        initial_groups = optimizer.param_groups
        optimizer.load_state_dict(self.optimizer)
        for group, initial_group in zip(optimizer.param_groups, initial_groups, strict=True):
            group.update(initial_group | group)

    @torch.no_grad()
    def restore_members(self, members: Mapping[str, Member]) -> None:
        """Load `trainer_members` into `members`, by path. Raise `UserError` if `members` lacks a path."""
        for path, state in self.trainer_members.items():
            if (member := members.get(path)) is None:
                raise UserError(
                    f"The trainer's {path} cannot be resumed, as it does not exist yet. Create it in before_train."
                )
            if isinstance(member, Tensor):
                member.copy_(state)
            else:
                member.load_state_dict(state)


def get_member_states(members: Mapping[str, Member]) -> dict[str, Any]:
    """Return the value of each tensor and the `state_dict` of each module and optimizer in `members`, by path."""
    return {
        path: member.detach() if isinstance(member, Tensor) else member.state_dict() for path, member in members.items()
    }


def _move_tensors(value: Any, device: torch.device) -> Any:
    if isinstance(value, dict):
        return type(value)((key, _move_tensors(item, device)) for key, item in value.items())
    if isinstance(value, list | tuple):
        return type(value)(_move_tensors(item, device) for item in value)
    return value.to(device) if isinstance(value, Tensor) else value


def _validate_denoiser_state(value: object) -> None:
    """Reject types that `torch.load(weights_only=True)` cannot read, which would otherwise fail only on a resume."""
    if isinstance(value, dict) and type(value) in (dict, OrderedDict):
        _validate_denoiser_state([*value, *value.values()])
    elif isinstance(value, list | tuple) and type(value) in (list, tuple):
        for item in value:
            _validate_denoiser_state(item)
    elif not isinstance(value, torch.Tensor) and type(value) not in (bool, int, float, str, type(None)):
        raise UserError(
            f"The denoiser's state holds a {type(value).__name__}, which could not be resumed. Keep only tensors, "
            "Python numbers, strings, and lists and dictionaries of those."
        )
