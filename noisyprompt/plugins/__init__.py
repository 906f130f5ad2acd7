"""Register methods and noise types from your own module. `docs/extending.md` is the guide."""

from collections.abc import Callable, Sequence

from yacs.config import CfgNode

from noisyprompt.config.keys import add_options, read_options
from noisyprompt.config.methods import add_method, check_new_name, get_caller_module
from noisyprompt.noise.synthetic import NOISE_TYPES, NoiseRequest, NoiseType
from noisyprompt.plugins.loading import load_plugins

__all__ = ["ConfigNode", "NoiseRequest", "add_method", "add_noise_type", "load_plugins", "read_options"]

# The config, or its `TRAINER` node, as a method's parts receive it: a frozen yacs node, as in CoOp.
ConfigNode = CfgNode


def add_noise_type(name: str, draw: Callable[[NoiseRequest], Sequence[int]], *, options: type | None = None) -> None:
    """Register `name` as a value of `DATASET.NOISE_TYPE`. `draw` returns a label for every sample, changed or not.

    `options` is a frozen dataclass. Its fields become the keys `DATASET.<NAME>.<FIELD>`, in upper case.
    """
    added_by = get_caller_module()
    owners = {existing_name: noise_type.added_by for existing_name, noise_type in NOISE_TYPES.items()}
    check_new_name(name, added_by, owners)
    if options:
        add_options(f"DATASET.{name.upper()}", options)
    NOISE_TYPES[name] = NoiseType(draw, options, added_by)
