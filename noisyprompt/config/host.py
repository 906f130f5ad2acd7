"""The key that only a Dassl project's own trainers read. Free of torch and of Dassl."""

from noisyprompt._internal.errors import make_unknown_name_error
from noisyprompt.config.methods import COOP_MODEL, METHODS, Method

DENOISER_KEY = "TRAINER.DENOISER"


def get_denoising_methods() -> dict[str, Method]:
    """Return, by value of `TRAINER.DENOISER`, the methods whose denoiser needs only a model's logits."""
    return {
        "KernelEM" if name == "KernelEMCoOp" else name: method
        for name, method in METHODS.items()
        if method.model == COOP_MODEL and method.denoiser != Method.denoiser
    }


def find_denoising_method(name: str) -> Method:
    """Return the method that `name`, a value of `TRAINER.DENOISER`, selects. Raise `UserError` if there is none."""
    methods = get_denoising_methods()
    if name not in methods:
        raise make_unknown_name_error(DENOISER_KEY, name, methods)
    return methods[name]
