"""Read pickles from other programs without importing or calling the globals that they name."""

import io
import pickle
import pickletools
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any


class PickleStub:
    """Replaces any class or function that is not allowed. `state` holds the object's pickled attributes."""

    state: Any = None

    def __init__(self, *args: object, **kwargs: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        self.state = state

    # pickle fills subclasses of dict and list through these two methods.
    def __setitem__(self, key: object, value: object) -> None:
        pass

    def extend(self, values: object) -> None:
        pass


def _validate_sizes(content: bytes) -> None:
    """Reject a corrupt length or memo index, which makes `pickle` allocate gigabytes. `genops` checks the lengths."""
    for opcode, argument, _ in pickletools.genops(content):
        if opcode.name.endswith("PUT") and isinstance(argument, int) and argument > len(content):
            raise pickle.UnpicklingError(f"memo index {argument} is out of range")


class RestrictedUnpickler(pickle.Unpickler):
    """Unpickles built-in values and `allowed_globals`, keyed by dotted name. Other objects become `PickleStub`s."""

    def __init__(self, content: bytes, allowed_globals: Mapping[str, object] | None = None) -> None:
        _validate_sizes(content)
        super().__init__(io.BytesIO(content))
        self.allowed_globals = {"collections.OrderedDict": OrderedDict, **(allowed_globals or {})}

    def find_class(self, module: str, name: str) -> Any:
        return self.allowed_globals.get(f"{module}.{name}", PickleStub)
