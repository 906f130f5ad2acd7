"""The training run that wrote a checkpoint, and whether a config can evaluate that checkpoint."""

import os
from pathlib import Path
from typing import Any

from noisyprompt._internal.errors import UserError, format_truncated_list
from noisyprompt.config.effective import get_effective_settings
from noisyprompt.config.methods import METHODS
from noisyprompt.config.schema import Config
from noisyprompt.config.settings import diff_settings
from noisyprompt.data.classes import Classes
from noisyprompt.runs.run_directory import RUN_FILE
from noisyprompt.runs.serialization import read_record
from noisyprompt.runs.trained_run import read_classes

# Keys that change the meaning of learned prompts without changing their shape.
_PROMPT_LAYOUT_KEYS = ("TRAINER.COOP.CLASS_TOKEN_POSITION", "TRAINER.NAMVP.ALIGN", "TRAINER.MAPLE.CTX_INIT")
_BACKBONE_KEY = "MODEL.BACKBONE.NAME"


def read_training_record(checkpoint: Path) -> dict[str, Any] | None:
    """Return the `run.json` of the run that wrote `checkpoint`, or None for an upstream checkpoint."""
    path = checkpoint.parent.parent / RUN_FILE
    return read_record(path) if path.is_file() else None


def check_checkpoint_compatibility(checkpoint: Path, config: Config, classes: Classes) -> None:
    """Raise `UserError` if `checkpoint` was trained with another backbone or prompt layout than that of `config`.

    A checkpoint with parameters for each class must also have been trained on `classes`.
    """
    record = read_training_record(checkpoint)
    if record is None:
        return
    trained, requested = get_effective_settings(record["config"]), get_effective_settings(config)
    # A file may hold the same weights as a named model, so a path cannot be compared.
    has_backbone_path = any(
        os.path.isabs(settings[_BACKBONE_KEY].removeprefix("openai:")) for settings in (trained, requested)
    )
    keys = _PROMPT_LAYOUT_KEYS if has_backbone_path else (*_PROMPT_LAYOUT_KEYS, _BACKBONE_KEY)
    changes = diff_settings({key: trained[key] for key in keys if key in trained}, requested)
    is_class_specific = not METHODS[config.trainer.name].learns_prompts or trained.get("TRAINER.COOP.CSC")
    if is_class_specific and read_classes(record).labels != classes.labels:
        changes.append("other classes")
    if changes:
        raise UserError(f"{checkpoint} was trained with {format_truncated_list(changes)}. Evaluate it with the same.")
