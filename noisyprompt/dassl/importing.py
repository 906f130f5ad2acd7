"""Import Dassl from a checkout, without `wilds` and without side effects on the checkout or on logging."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.machinery import SourceFileLoader
from importlib.util import find_spec
from types import ModuleType
from typing import Any, NoReturn

INSTALLATION_HINT = (
    "Put a checkout of https://github.com/KaiyangZhou/Dassl.pytorch on PYTHONPATH, and install what it imports: "
    "pip install 'noisyprompt[dassl]'"
)


def _raise_missing_wilds(*args: object, **kwargs: object) -> NoReturn:
    raise ModuleNotFoundError("Dassl's WILDS datasets need the package wilds: pip install wilds", name="wilds")


@contextmanager
def skip_bytecode_cache(packages: set[str]) -> Iterator[None]:
    """Write no `__pycache__` for the top-level `packages`. `sys.dont_write_bytecode` would slow down all imports."""
    set_data = SourceFileLoader.set_data

    def set_data_of_other_packages(loader: SourceFileLoader, *args: Any, **kwargs: Any) -> None:
        if loader.name.partition(".")[0] not in packages:
            set_data(loader, *args, **kwargs)

    SourceFileLoader.set_data = set_data_of_other_packages  # type: ignore[method-assign, assignment]
    try:
        yield
    finally:
        SourceFileLoader.set_data = set_data  # type: ignore[method-assign]


def import_dassl() -> None:
    """Import all of Dassl. If a module is missing, the `ModuleNotFoundError` has a note on the installation."""
    # Dassl always imports `wilds`, but only three datasets call it.
    placeholder = ModuleType("wilds")
    vars(placeholder)["get_dataset"] = _raise_missing_wilds
    if "wilds" not in sys.modules and not find_spec("wilds"):
        sys.modules["wilds"] = placeholder
    disabled_log_level = logging.root.manager.disable
    try:
        with skip_bytecode_cache({"dassl"}):
            import_module("dassl.config")
            import_module("dassl.engine")
    except ModuleNotFoundError as error:
        error.add_note(INSTALLATION_HINT)
        raise
    finally:
        logging.disable(disabled_log_level)  # Dassl's import disables every logger's warnings.
        if sys.modules.get("wilds") is placeholder:
            del sys.modules["wilds"]
