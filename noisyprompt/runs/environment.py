"""The software and hardware that a run records in `result.json`."""

import platform
from functools import cache
from importlib.metadata import version

import torch

from noisyprompt._internal.version import __version__


@cache
def get_library_versions() -> dict[str, str]:
    """Return the versions of this package, Python and the libraries that can change a result."""
    libraries = {name: version(name) for name in ("torch", "open_clip_torch", "numpy", "pillow")}
    return {"noisyprompt": __version__, "python": platform.python_version(), **libraries}


def describe_device(device: torch.device) -> str:
    """Return the model name of a CUDA `device`, or the thread count of a CPU."""
    return torch.cuda.get_device_name(device) if device.type == "cuda" else f"cpu, {torch.get_num_threads()} threads"
