"""The optimizer and its learning-rate schedule, as Dassl configures them."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from noisyprompt.config.schema import OptimConfig


def compute_learning_rate(options: OptimConfig, epoch: int) -> float:
    """Return the learning rate of `epoch` (from 0) under `options`. It is stateless, so a resume restores nothing."""
    warmup_epochs = max(options.warmup_epoch, 0)
    if epoch < warmup_epochs:
        if options.warmup_type == "constant":
            return options.warmup_cons_lr
        return options.lr * epoch / warmup_epochs if epoch else options.warmup_min_lr
    epoch -= warmup_epochs
    if options.lr_scheduler == "cosine":
        return options.lr * (1 + math.cos(math.pi * epoch / options.max_epoch)) / 2
    if options.lr_scheduler == "multi_step":
        return options.lr * options.gamma ** sum(0 <= milestone <= epoch for milestone in options.stepsize)
    step_size = options.stepsize[-1] if options.stepsize[-1] > 0 else options.max_epoch
    return options.lr * options.gamma ** (epoch // step_size)


def set_learning_rates(optimizer: torch.optim.Optimizer, options: OptimConfig, epoch: int) -> None:
    """Set each parameter group of `optimizer` to the rate of `epoch` under `options`, from its `initial_lr`."""
    for group in optimizer.param_groups:
        initial_lr = group.setdefault("initial_lr", group["lr"])
        # The warm-up's rates are absolute, so they would update a group whose `initial_lr` is 0.
        group["lr"] = initial_lr and compute_learning_rate(replace(options, lr=initial_lr), epoch)


def build_optimizer(
    options: OptimConfig, parameters: Iterable[Tensor] | Iterable[dict[str, Any]]
) -> torch.optim.Optimizer:
    """Return the optimizer that `options` specifies, for `parameters`, which may be parameter groups."""
    betas = {"betas": (options.adam_beta1, options.adam_beta2)}
    momentum = {"momentum": options.momentum}
    optimizers: dict[str, tuple[Callable[..., torch.optim.Optimizer], dict[str, Any]]] = {
        "sgd": (torch.optim.SGD, momentum | {"dampening": options.sgd_dampning, "nesterov": options.sgd_nesterov}),
        "rmsprop": (torch.optim.RMSprop, momentum | {"alpha": options.rmsprop_alpha}),
        "adam": (torch.optim.Adam, betas),
        "amsgrad": (torch.optim.Adam, betas | {"amsgrad": True}),
        "adamw": (torch.optim.AdamW, betas),
        "radam": (torch.optim.RAdam, betas | {"decoupled_weight_decay": True}),
    }
    optimizer_class, arguments = optimizers[options.name]
    optimizer = optimizer_class(parameters, lr=options.lr, weight_decay=options.weight_decay, **arguments)
    for group in optimizer.param_groups:
        group["initial_lr"] = group["lr"]
    return optimizer


def build_joint_optimizer(options: OptimConfig, optimizers: Sequence[torch.optim.Optimizer]) -> torch.optim.Optimizer:
    """Return one optimizer that steps the parameters of all `optimizers`, and updates their state in place.

    All `optimizers` must have been built from `options`, and have the same learning rate.
    """
    owners = {parameter: optimizer for optimizer in optimizers for parameter in optimizer.param_groups[0]["params"]}
    joint_optimizer = build_optimizer(options, list(owners))
    joint_optimizer.param_groups[0]["lr"] = optimizers[0].param_groups[0]["lr"]
    joint_optimizer.state.update({parameter: owner.state[parameter] for parameter, owner in owners.items()})
    return joint_optimizer
