"""Settings: config values by dotted key, as the command line and the Python interface take them."""

from collections.abc import Mapping, Sequence
from typing import Any

from noisyprompt._internal.errors import UserError

Settings = dict[str, Any]


def flatten_settings(tree: Mapping[str, Any], prefix: str = "") -> Settings:
    """Return the leaves of the nested mapping `tree` by dotted key, each key starting with `prefix`."""
    settings: Settings = {}
    for name, value in tree.items():
        if isinstance(value, dict):
            settings |= flatten_settings(value, f"{prefix}{name}.")
        else:
            settings[f"{prefix}{name}"] = value
    return settings


def nest_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return `settings` as nested dictionaries, one level for each part of a dotted key."""
    tree: dict[str, Any] = {}
    for key, value in settings.items():
        *parents, name = key.split(".")
        node = tree
        for parent in parents:
            node = node.setdefault(parent, {})
        node[name] = value
    return tree


def parse_pairs(arguments: Sequence[str]) -> Settings:
    """Return the settings in `arguments`, which alternate between keys and values. The values stay strings."""
    if len(arguments) % 2:
        raise UserError(f"Settings are KEY VALUE pairs, but '{' '.join(arguments)}' is an odd number of arguments.")
    return dict(zip(arguments[::2], arguments[1::2], strict=True))


def diff_settings(actual: Settings, expected: Settings) -> list[str]:
    """Return `KEY actual instead of expected` for each key whose value differs between `actual` and `expected`.

    A key that is missing from either mapping is not compared.
    """
    return [
        f"{key} {value} instead of {expected[key]}"
        for key, value in actual.items()
        if value != expected.get(key, value)
    ]
