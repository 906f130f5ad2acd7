"""Import the libraries of the extra `formats`."""

from importlib import import_module
from types import ModuleType

from noisyprompt._internal.errors import UserError

INSTALL_FORMATS_COMMAND = 'pip install ".[formats]"'


def import_format_library(file: object, module_name: str) -> ModuleType:
    """Return the module `module_name`, which reads or writes `file`, or raise an error with the install command."""
    try:
        return import_module(module_name)
    except ImportError as error:
        package = module_name.partition(".")[0]
        raise UserError(
            f"{file} needs the package {package}. In the checkout, run: {INSTALL_FORMATS_COMMAND}"
        ) from error
