"""Device selection, and the numeric capabilities of a device."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from noisyprompt._internal.errors import UserError

TORCH_INSTALL_URL = "https://pytorch.org/get-started/locally/"


def select_device(use_cuda: bool = True) -> torch.device:
    """Return the first visible GPU if `use_cuda` and there is one, or else the CPU.

    Raise `UserError` for a GPU that torch cannot use.
    """
    # `device_count` queries the driver's management library, so it also counts GPUs for which `is_available` is False.
    if not use_cuda or torch.cuda.device_count() == 0:
        return torch.device("cpu")
    try:
        _launch_test_kernel()
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        raise UserError(f"{_describe_gpu_error(error)} To run on the CPU instead, add `USE_CUDA False`.") from error
    return torch.device("cuda")


def _launch_test_kernel() -> None:
    # For a GPU that it has no kernels for, torch only warns at initialization, and fails at the first launch.
    torch.ones(1, device="cuda").add(1).item()


def _describe_gpu_error(error: Exception) -> str:
    cause = str(error).partition("\n")[0]
    build = f"torch {torch.__version__}"
    if "no kernel image" in cause:
        major, minor = torch.cuda.get_device_capability()
        return (
            f"{build} has no kernels for this GPU ({torch.cuda.get_device_name()}, compute capability "
            f"{major}.{minor}). Install a build of torch that supports it: {TORCH_INSTALL_URL}."
        )
    if "driver on your system is too old" in cause:
        return (
            f"The NVIDIA driver is too old for {build}, which needs CUDA {torch.version.cuda}. Update the driver, or "
            f"install a build of torch for the CUDA version that nvidia-smi shows: {TORCH_INSTALL_URL}."
        )
    return f"{build} cannot use the GPU ({cause}). Check it with nvidia-smi, or pick another with CUDA_VISIBLE_DEVICES."


def has_fast_bfloat16(device: torch.device) -> bool:
    """Return whether `device` multiplies bf16 matrices natively."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    try:
        # Both functions are private to torch. oneDNN's respects ONEDNN_MAX_CPU_ISA, but is also True for emulation.
        return torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    except AttributeError, RuntimeError:
        return False


@contextmanager
def disable_tf32() -> Iterator[None]:
    """Keep fp32 matrix multiplications and convolutions from rounding to TF32. Restore the settings on exit."""
    with ExitStack() as stack:

        def override_attribute(owner: Any, name: str, value: object) -> None:
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)

        # Torch has two APIs for this setting. The older getter raises once a program has used the newer API.
        try:
            if (precision := torch.get_float32_matmul_precision()) != "highest":
                stack.callback(torch.set_float32_matmul_precision, precision)
                torch.set_float32_matmul_precision("highest")
        except RuntimeError:
            override_attribute(torch.backends.cuda.matmul, "fp32_precision", "ieee")
        override_attribute(torch.backends.cudnn.conv, "fp32_precision", "ieee")  # type: ignore[attr-defined]
        yield
