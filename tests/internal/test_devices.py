"""GPUs that torch cannot use, and TF32."""

import pytest
import torch

from noisyprompt._internal import devices
from noisyprompt._internal.errors import UserError
from tests.support.processes import run_python


@pytest.mark.parametrize(
    ("cuda_message", "expected_message"),
    [
        (
            "CUDA error: no kernel image is available for execution on the device\nMore",
            r"V100, compute capability 7\.0",
        ),
        ("The NVIDIA driver on your system is too old (found version 11040).", "Update the driver, or install"),
        ("CUDA error: CUDA-capable device(s) is/are busy or unavailable", r"busy or unavailable\). Check it"),
    ],
)
def test_select_device_explains_unusable_gpu(monkeypatch, cuda_message, expected_message):
    def raise_cuda_error():
        raise RuntimeError(cuda_message)

    monkeypatch.setattr(devices, "_launch_test_kernel", raise_cuda_error)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "V100")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (7, 0))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    with pytest.raises(UserError, match=f"{expected_message}.*USE_CUDA False"):
        devices.select_device(True)
    assert devices.select_device(False) == torch.device("cpu")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    assert devices.select_device(True) == torch.device("cpu")


@pytest.mark.slow
def test_disable_tf32_restores_settings_of_either_api():
    # In a subprocess, since torch remembers which API was used.
    script = """
import torch
from noisyprompt._internal.devices import disable_tf32
backends = torch.backends
def get_precisions():
    return backends.cuda.matmul.fp32_precision, backends.cudnn.conv.fp32_precision
def assert_disabled_and_restored():
    before = get_precisions()
    with disable_tf32():
        assert "tf32" not in get_precisions(), get_precisions()
    assert get_precisions() == before, (get_precisions(), before)
assert_disabled_and_restored()
assert backends.cudnn.allow_tf32
torch.set_float32_matmul_precision("medium")
assert_disabled_and_restored()
assert torch.get_float32_matmul_precision() == "medium"
torch.set_float32_matmul_precision("highest")
backends.cuda.matmul.fp32_precision = "tf32"
assert_disabled_and_restored()
"""
    assert run_python("-c", script).stderr == ""
