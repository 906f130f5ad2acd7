"""Presets: the training recipes in `configs/trainers/`."""

from functools import cache
from pathlib import Path

from noisyprompt.config.methods import find_method
from noisyprompt.config.settings import Settings, flatten_settings
from noisyprompt.config.yaml_file import read_yaml

_PACKAGE_DIRECTORY = Path(__file__).parent.parent
# A wheel has `configs/` inside the package, and a checkout has it in the package's parent directory.
_IS_WHEEL = (_PACKAGE_DIRECTORY / "configs/trainers").is_dir()
CONFIGS_DIRECTORY = (_PACKAGE_DIRECTORY if _IS_WHEEL else _PACKAGE_DIRECTORY.parent) / "configs"


def load_preset(trainer: str) -> Settings:
    """Return the unvalidated settings of the preset of the method named `trainer`, overridden by `Method.settings`."""
    method = find_method(trainer)
    return _read_preset(method.preset) | dict(method.settings)


@cache
def _read_preset(name: str) -> Settings:
    return flatten_settings(read_yaml(CONFIGS_DIRECTORY / "trainers" / f"{name}.yaml"))
