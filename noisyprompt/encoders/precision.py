"""The dtypes of each precision setting, and the detection of their overflow."""

from collections.abc import Iterable

import torch
from torch import Tensor

from noisyprompt._internal.devices import has_fast_bfloat16
from noisyprompt._internal.errors import UserError

# How each dtype is spelled in cache keys and checksums.
DTYPE_CACHE_KEYS = {torch.float32: "torch.float32", torch.float16: "torch.float16", torch.bfloat16: "torch.bfloat16"}


def select_dtypes(precision: str, device: torch.device) -> tuple[torch.dtype, torch.dtype]:
    """Return the dtypes for gradient steps and for image inference, under `precision` (fp32, fp16 or amp) on `device`.

    Gradient steps use bf16 if `device` supports bf16 natively. Rounding image features to bf16 changes the accuracy by
    a few tenths of a percentage point, so image inference uses bf16 only on a CPU and if `precision` is `amp`.
    """
    if precision == "fp32":
        return torch.float32, torch.float32
    training_dtype = torch.bfloat16 if has_fast_bfloat16(device) else torch.float32
    if device.type == "cuda":
        return training_dtype, torch.float16
    return training_dtype, training_dtype if precision == "amp" else torch.float32


def are_finite(tensors: Iterable[Tensor]) -> bool:
    """Return whether `tensors` hold no NaN and no infinity. Allocates no mask, since `tensors` may be large."""
    return all(not tensor.numel() or bool(torch.stack(tensor.aminmax()).isfinite().all()) for tensor in tensors)


def check_finite_outputs(tensors: Iterable[Tensor]) -> None:
    """Raise `UserError` unless `tensors`, the outputs of a model, are finite. NaN would be classified as class 0."""
    if not are_finite(tensors):
        raise UserError(
            "The model's outputs are not finite: its activations overflow half precision, or its weights are corrupt. "
            "Set TRAINER.COOP.PREC (for MaPLe, PromptSRC or NA-MVP, that method's PREC) to fp32."
        )
