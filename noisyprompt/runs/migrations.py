"""Convert what earlier releases stored into the current format. Importing this does not import torch.

Format 1 is that of 0.2.0. All other modules read only the current format.
"""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from noisyprompt._internal.errors import UserError

if TYPE_CHECKING:
    from torch import Tensor

# Format 2 multiplies text scores by this, and format 1 did not.
_FORMAT_2_TEXT_SCALE = 100
# Format 1 had no option for the kernel's sharpness.
_FORMAT_1_SHARPNESS = 0.5


def migrate_record(record: dict[str, Any]) -> dict[str, Any]:
    """Update `record`, the content of a `run.json` or `result.json`, in place, and return it.

    Its `format_version` stays the one that it was written in.
    """
    trainer = record["config"].get("TRAINER")
    if record["format_version"] == 1 and isinstance(trainer, dict) and str(trainer.get("NAME")).startswith("KernelEM"):
        # KernelEM had no options, and used only the encoder's output.
        trainer.setdefault("KERNELEM", {"MIDDLE_LAYERS": False})
    return record


def migrate_backbone_name(backbone: str, format_version: int) -> str:
    """Return the name that loads the same model as `backbone` did in a run of `format_version`."""
    # Format 1 loaded any file of weights as one of OpenAI's models.
    return f"openai:{backbone}" if format_version == 1 and os.path.isabs(backbone) else backbone


def migrate_resume_state(state: dict[str, Any]) -> dict[str, Any]:
    """Return `state`, the content of a `resume.pt`, with the parts that earlier releases did not store."""
    if "random_state" not in state:
        # PromptSRC's running sums had the keys of the parameters that they aggregate.
        buffers = {
            f"aggregate.{key}" if key in state["parameters"] else key: value for key, value in state["buffers"].items()
        }
        state = state | {"buffers": buffers}
    return {"denoiser": {}, "random_state": None, "trainer_members": {}} | state


def migrate_kernel_em_tensors(tensors: Mapping[str, Tensor], checkpoint_path: Path) -> dict[str, Tensor]:
    """Return the `tensors` of the KernelEM checkpoint at `checkpoint_path` under their current names.

    Format 1 has one encoder with one layer, one weighted sum of text features, no linear term and no outlier scorer.
    """
    import torch

    # Up to 0.3.0, every image was preprocessed as its encoder declares.
    defaults = {"squash": torch.tensor(False)}
    if "landmarks" not in tensors:
        return defaults | dict(tensors)
    try:
        mean, text, bias = tensors["mean"], tensors["text"], tensors["bias"]
        return defaults | {
            "bias": bias - text @ mean,
            # Without prototypes, no image is an outlier.
            "typicality.prototypes": mean.new_empty(0),
            "typicality.median": mean.new_ones(()),
            "typicality.deviation": mean.new_ones(()),
            "typicality.lead": mean.new_ones(()),
            "0.text": text[None],
            "0.text_weights": bias.new_full((1, *bias.shape), 1 / _FORMAT_2_TEXT_SCALE),
            "0.output.mean": mean,
            "0.output.scale": tensors["scale"],
            "0.output.sharpness": mean.new_tensor(_FORMAT_1_SHARPNESS),
            "0.output.landmarks": tensors["landmarks"],
            "0.output.coefficients": tensors["coefficients"],
            "0.output.linear": text.new_zeros(text.T.shape),
            "0.output.constant": bias.new_zeros(bias.shape),
        }
    except KeyError as error:
        raise UserError(
            f"{checkpoint_path} lacks {error.args[0]}. Use the trainer and backbone that made it."
        ) from error
