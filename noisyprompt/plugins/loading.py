"""Import the plugins that a command, a grid or an installed package names. A run's files never cause an import."""

import os
import sys
from collections.abc import Iterable
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from noisyprompt._internal.errors import UserError
from noisyprompt.config.methods import METHODS, Method
from noisyprompt.noise.synthetic import NOISE_TYPES, NoiseType
from noisyprompt.plugins.code_digest import compute_code_digest

ENTRY_POINT_GROUP = "noisyprompt.plugins"


class Plugin(NamedTuple):
    """A plugin's `module` name and search `directory`, from which another process can import it."""

    module: str
    # Searched after the installed packages.
    directory: str


# The plugins that this process has imported by name, in order.
LOADED_PLUGINS: list[Plugin] = []


def load_plugins(names: Iterable[str] = ()) -> None:
    """Import the installed plugins and `names`: modules, installed or in the working directory, or .py files."""
    import_plugins(map(_locate_plugin, names))


def import_plugins(plugins: Iterable[Plugin]) -> None:
    """Import the installed plugins and `plugins`. A worker process passes its parent's `LOADED_PLUGINS`."""
    _load_installed_plugins()
    for plugin in plugins:
        _append_search_path(plugin.directory)
        try:
            import_module(plugin.module)
        except ModuleNotFoundError as error:
            if not f"{plugin.module}.".startswith(f"{error.name}."):
                raise  # The plugin exists, and one of its imports does not.
            raise UserError(
                f"There is no plugin '{plugin.module}' in {plugin.directory} or among the installed modules. "
                "Give a module's name, or the path of a .py file."
            ) from error
        if plugin not in LOADED_PLUGINS:
            LOADED_PLUGINS.append(plugin)
    # Read the plugins now: the files may be edited while this process still runs their old code.
    entries: list[Method | NoiseType] = [*METHODS.values(), *NOISE_TYPES.values()]
    for entry in entries:
        compute_code_digest(entry)


@cache
def _load_installed_plugins() -> None:
    for entry_point in sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda entry_point: entry_point.name):
        entry_point.load()


def _append_search_path(directory: str) -> None:
    # Appended last, so that a user's `datasets/` or `random.py` shadows no module that we import.
    if directory not in sys.path:
        sys.path.append(directory)


def _locate_plugin(name: str) -> Plugin:
    if all(part.isidentifier() for part in name.split(".")) and not name.endswith(".py"):
        plugin, file = Plugin(name, os.getcwd()), Path(f"{name}.py").absolute()
        if not file.is_file():
            return plugin
    else:
        file = Path(name).expanduser().absolute()
        if not file.is_file() or file.suffix != ".py" or "." in file.stem:
            raise UserError(f"There is no plugin {name}. Give a module's name, or the path of a file like method.py.")
        plugin = Plugin(file.stem, str(file.parent))
    _append_search_path(plugin.directory)
    spec = find_spec(plugin.module)
    if spec and Path(spec.origin or "").resolve() != file.resolve():
        raise UserError(f"The plugin {file} has the name of another module ({spec.origin}). Rename the file.")
    return plugin
