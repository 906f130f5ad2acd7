"""Adapt CLIP to few, wrongly labelled images, and find the wrong labels."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from noisyprompt._internal.errors import UserError
from noisyprompt._internal.version import __version__ as __version__

if TYPE_CHECKING:
    from noisyprompt.api import audit, fit, load
    from noisyprompt.correction import correct
    from noisyprompt.exporting.run import export
    from noisyprompt.kernel_em.estimator import KernelEMClassifier
    from noisyprompt.kernel_em.options import KernelEMOptions

__all__ = ["KernelEMClassifier", "KernelEMOptions", "UserError", "audit", "correct", "export", "fit", "load"]
_MODULE_BY_NAME = {
    "KernelEMClassifier": "kernel_em.estimator",
    "KernelEMOptions": "kernel_em.options",
    "audit": "api",
    "correct": "correction",
    "export": "exporting.run",
    "fit": "api",
    "load": "api",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that the command line starts without loading torch.
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"noisyprompt.{_MODULE_BY_NAME[name]}"), name)
