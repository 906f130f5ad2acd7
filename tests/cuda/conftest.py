import pytest
import torch

from noisyprompt._internal import parallel
from noisyprompt.denoise import kernel_denoiser
from noisyprompt.encoders import features
from tests.support.emulated_cuda import emulate_cuda


@pytest.fixture(autouse=True)
def event_counts(weight_files, monkeypatch):
    """Run the test on the emulated device, and return its counts of host synchronizations. See `emulate_cuda`."""
    if torch.cuda.is_available():
        pytest.skip("The other tests use the real GPU, whose cached models and features the emulator would share")
    # Less padding and fewer steps, since the emulator runs Python for every operation.
    monkeypatch.setitem(features.IMAGES_PER_BATCH, "cuda", 16)
    monkeypatch.setattr(kernel_denoiser, "MIN_STEPS_PER_EPOCH", 2)
    # A pool's threads are emulated only if they start inside, and stay so.
    parallel._get_shared_pool.cache_clear()
    with emulate_cuda() as counts:
        yield counts
    parallel._get_shared_pool.cache_clear()
