"""Find the tensors, modules and optimizers of a plugin, and reject trainable tensors that nothing would update."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from noisyprompt._internal.errors import UserError, format_truncated_list

type Member = Tensor | nn.Module | Optimizer

_HINT = (
    "Register it on the model (as an attribute, or in an nn.ModuleList or nn.ParameterList) before training and "
    "include it in get_parameter_groups, or freeze it with requires_grad_(False)."
)


def get_optimized_parameters(optimizer: Optimizer) -> list[Tensor]:
    """Return the tensors of all parameter groups of `optimizer`, frozen ones included."""
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def find_members(roots: Mapping[str, object]) -> dict[str, Member]:
    """Return the modules, optimizers and trainable tensors in `roots`, each once, by dotted path.

    The search recurses into lists, tuples, dictionaries and modules, their unregistered attributes included.
    """
    visited: dict[int, object] = {}

    def visit(path: str, value: object) -> Iterator[tuple[str, Member]]:
        if not isinstance(value, Tensor | nn.Module | Optimizer | dict | list | tuple) or id(value) in visited:
            return
        visited[id(value)] = value
        children: Iterable[tuple[object, object]] = ()
        if isinstance(value, nn.Module):
            yield path, value
            children = [*value.named_parameters(recurse=False), *value.named_children(), *vars(value).items()]
        elif isinstance(value, dict | list | tuple):
            children = value.items() if isinstance(value, dict) else enumerate(value)
        elif isinstance(value, Optimizer) or (value.requires_grad and value.is_leaf):
            yield path, value
        for name, child in children:
            yield from visit(f"{path}.{name}", child)

    return {path: member for name, root in roots.items() for path, member in visit(name, root)}


def select_outermost_members(members: Mapping[str, Member]) -> dict[str, Member]:
    """Return the entries of `members`, a result of `find_members`, that are not nested in another entry."""
    return {
        path: member
        for path, member in members.items()
        if not any(path[:index] in members for index, character in enumerate(path) if character == ".")
    }


def check_members_are_optimized(members: Mapping[str, Member]) -> None:
    """Raise `UserError` if a tensor of `members`, a result of `find_members`, is in none of its optimizers."""
    optimizers = [member for member in members.values() if isinstance(member, Optimizer)]
    optimized = {parameter for optimizer in optimizers for parameter in get_optimized_parameters(optimizer)}
    if paths := [path for path, member in members.items() if isinstance(member, Tensor) and member not in optimized]:
        raise UserError(
            f"A trainable tensor is in no optimizer, so it would never change: {format_truncated_list(paths)}. {_HINT}"
        )


def check_loss_leaves(losses: Iterable[Tensor], expected_leaves: Iterable[Tensor]) -> None:
    """Raise `UserError` if the autograd graph of `losses` has a leaf tensor other than `expected_leaves`."""
    expected = set(expected_leaves)
    stack: list[Any] = [loss.grad_fn for loss in losses]
    visited: set[torch.autograd.graph.Node | None] = {None}
    while stack:
        if (node := stack.pop()) in visited:
            continue
        visited.add(node)
        stack += [next_node for next_node, _ in node.next_functions]
        if (leaf := getattr(node, "variable", None)) is not None and leaf not in expected:
            raise UserError(
                f"The loss depends on a trainable tensor of shape {list(leaf.shape)} that is not in the optimizer, so "
                f"it would never change. {_HINT}"
            )
