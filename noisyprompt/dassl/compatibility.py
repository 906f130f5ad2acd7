"""In-memory patches with which a Dassl project runs on current Python, NumPy and torch, for the launcher."""

import argparse
import os
import pickle
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import dassl.utils
import numpy as np
import torch
from dassl.optim.lr_scheduler import _BaseWarmupScheduler
from torch.optim.lr_scheduler import LRScheduler, _LRScheduler

from noisyprompt._internal.restricted_pickle import PickleStub
from noisyprompt.dassl import safe_loading
from noisyprompt.encoders.names import OPENAI_MODELS
from noisyprompt.encoders.sources import OPEN_CLIP_CONFIG, WEIGHTS_FILES, fetch_hub_file
from noisyprompt.runs.dassl_log import read_dassl_log
from noisyprompt.runs.run_directory import LOG_FILE


def apply_compatibility_patches(project_directory: Path, project_packages: set[str]) -> None:
    """Patch this process for the project in `project_directory`, which must be first on `sys.path`.

    The replacements of general functions, such as `pickle.load`, apply only to callers in `project_packages`.
    """
    replacements: list[tuple[Any, str, Callable[..., Any]]] = [
        (pickle, "load", safe_loading.load_pickle),
        (pickle, "loads", safe_loading.load_pickled_bytes),
        (torch, "load", safe_loading.load_torch_file),
    ]
    if not torch.cuda.is_available():
        # The projects hard-code both, and most CPUs multiply fp16 matrices far more slowly than fp32 ones.
        owners = torch.Tensor, torch.nn.Module
        replacements += [(owner, name, _return_self) for owner in owners for name in ("cuda", "half")]
    for owner, name, replacement in replacements:
        _redirect_calls(owner, name, replacement, project_packages)
    torch.jit.load = safe_loading.load_script_module  # type: ignore[attr-defined]
    np.int = int  # type: ignore[attr-defined]  # Dassl's RandAugment and AutoAugment use this removed alias.
    _patch_help_formatter()
    _patch_warmup_scheduler()
    _patch_logger()
    if (project_directory / "clip/clip.py").is_file():
        _patch_clip_download(import_module("clip.clip"))


def _return_self(self: Any, *args: object, **kwargs: object) -> Any:
    return self


def _redirect_calls(owner: Any, name: str, replacement: Callable[..., Any], packages: set[str]) -> None:
    """Make the function `name` of `owner` call `replacement` for callers in the top-level `packages`."""
    original = getattr(owner, name)

    def dispatch(*args: Any, **kwargs: Any) -> Any:
        caller_package = sys._getframe(1).f_globals.get("__name__", "").partition(".")[0]
        return (replacement if caller_package in packages else original)(*args, **kwargs)

    setattr(owner, name, dispatch)


def _patch_help_formatter() -> None:
    """Accept a help string with a bare `%`, as in `parse_test_res.py`. Since Python 3.14, `add_argument` rejects it."""
    expand_help = argparse.HelpFormatter._expand_help

    def expand_help_or_keep(self: argparse.HelpFormatter, action: argparse.Action) -> str:
        try:
            return expand_help(self, action)
        except ValueError, TypeError:
            return action.help or ""

    argparse.HelpFormatter._expand_help = expand_help_or_keep  # type: ignore[method-assign]


def _patch_warmup_scheduler() -> None:
    """Accept the `verbose` that torch has removed, and restore the scheduler that follows the warm-up in place."""

    def initialize(self: Any, optimizer: Any, last_epoch: int = -1, verbose: object = False) -> None:
        LRScheduler.__init__(self, optimizer, last_epoch)

    def load_state_dict(self: Any, state: dict[str, Any]) -> None:
        # The stored `successor` refers to a pickled copy of the optimizer. Using it would freeze the learning rate.
        successor = state["successor"]
        successor_state = successor.state if isinstance(successor, PickleStub) else vars(successor)
        for scheduler, values in ((self, state), (self.successor, successor_state)):
            vars(scheduler).update(
                {key: value for key, value in values.items() if key not in ("successor", "optimizer", "milestones")}
            )

    _LRScheduler.__init__ = initialize  # type: ignore[method-assign]
    _BaseWarmupScheduler.load_state_dict = load_state_dict


def _patch_logger() -> None:
    """Append to an unfinished run's log, as `parse_test_res.py` ignores the `log.txt-<time>` that Dassl would start."""
    setup_logger = dassl.utils.setup_logger

    def setup_appending_logger(output: str | None = None) -> None:
        log = read_dassl_log(Path(output)) if output and Path(output, LOG_FILE).is_file() else None
        if output is None or log is None or log.metrics:
            setup_logger(output)
            return
        logger = dassl.utils.Logger()
        logger.file = Path(output, LOG_FILE).open("a")  # noqa: SIM115  # The logger closes it.
        print(file=logger.file)  # The last line may be incomplete.
        sys.stdout = logger

    dassl.utils.setup_logger = setup_appending_logger


def _patch_clip_download(clip_module: Any) -> None:
    """Make the project's `clip_module` take OpenAI's weights from Hugging Face, unless it has its own copy."""
    download = clip_module._download
    repositories = {
        url: OPENAI_MODELS[name].repository for name, url in clip_module._MODELS.items() if name in OPENAI_MODELS
    }

    def locate_weights(url: str, root: str | None = None) -> str:
        root = root or os.path.expanduser("~/.cache/clip")
        if url not in repositories or Path(root, os.path.basename(url)).is_file():
            return download(url, root)
        return str(fetch_hub_file(repositories[url], *WEIGHTS_FILES[OPEN_CLIP_CONFIG]))

    clip_module._download = locate_weights
