"""The registry of config keys, built-in and from plugins, and the parsing and validation of one setting."""

import ast
import math
import numbers
import os
import sys
from collections.abc import Mapping
from dataclasses import MISSING, fields, is_dataclass
from typing import Any

from noisyprompt._internal.errors import UserError, make_unknown_name_error
from noisyprompt.config.constraints import Key
from noisyprompt.config.schema import BUILT_IN_KEYS, BUILT_IN_OPTION_NODES
from noisyprompt.config.settings import Settings

KEYS: dict[str, Key] = dict(BUILT_IN_KEYS)
# The config node of each options dataclass, such as `TRAINER.KERNELEM`.
OPTION_NODES: dict[type, str] = dict(BUILT_IN_OPTION_NODES)
_TYPE_NAMES = {bool: "True or False", int: "an integer", float: "a number", tuple: "a list", str: "a string"}


def get_default_settings() -> Settings:
    """Return the default of every registered key."""
    return {name: key.default for name, key in KEYS.items()}


def add_options(node: str, options_class: type) -> str:
    """Register each field of the frozen dataclass `options_class` as a key under `node`, and return the node.

    If `options_class` already has a node under the same parent, return that node, so that methods can share options.
    """
    is_dataclass_type = isinstance(options_class, type) and is_dataclass(options_class)
    if not is_dataclass_type or not options_class.__dataclass_params__.frozen:  # type: ignore[attr-defined]
        raise UserError(f"The options of {node} must be a class with @dataclass(frozen=True).")
    class_name = options_class.__name__
    if existing_node := OPTION_NODES.get(options_class):
        if existing_node.split(".")[0] != node.split(".")[0]:
            raise UserError(f"{class_name} holds the options of {existing_node}. Give {node} another class.")
        return existing_node
    if any(f"{key}.".startswith(f"{node}.") for key in BUILT_IN_KEYS):
        raise UserError(f"{node} is taken by built-in keys. Choose another name.")
    if base := next((base for base in options_class.__mro__ if base in BUILT_IN_OPTION_NODES), None):
        raise UserError(
            f"{class_name} inherits the fields of {base.__name__}, but built-in code reads those from "
            f"{BUILT_IN_OPTION_NODES[base]}. Declare only your own fields."
        )
    new_keys = {}
    for field in fields(options_class):
        default = field.default
        if type(default) is int and field.type in (float, "float"):
            default = float(default)
        if default is MISSING or type(default) not in _TYPE_NAMES:
            raise UserError(f"{class_name}.{field.name} needs a default: a bool, int, float, str or tuple.")
        new_keys[f"{node}.{field.name.upper()}"] = Key(default)
    KEYS.update(new_keys)
    OPTION_NODES[options_class] = node
    return node


def read_options[Options](options_class: type[Options], config: Mapping[str, Any]) -> Options:
    """Return an instance of the options dataclass `options_class` with the values of `config`.

    `config` is a whole config node, or the `TRAINER` node that denoisers and losses receive. Raise `UserError` if
    `config` lacks the node of `options_class`, since the defaults would then replace the user's values.
    """
    if options_class not in OPTION_NODES:
        raise UserError(f"{options_class.__name__} is not a method's options. Give it to add_method as `options`.")
    parent, name = OPTION_NODES[options_class].split(".")
    node = config.get(parent, config).get(name, {})
    if not node and fields(options_class):  # type: ignore[arg-type]
        raise UserError(
            f"read_options({options_class.__name__}, ...) got a config without {parent}.{name}. Pass `cfg`, "
            f"`options` or `self.options` unchanged. Give add_method options={options_class.__name__}, or as `like` a "
            "trainer that has them."
        )
    values = {
        field.name: node.get(field.name.upper(), field.default)
        for field in fields(options_class)  # type: ignore[arg-type]
    }
    # JSON stores tuples as lists.
    return options_class(**{key: tuple(value) if isinstance(value, list) else value for key, value in values.items()})


def validate_setting(key: str, value: Any) -> Any:
    """Return `value` converted to the type of the dotted `key`. Raise `UserError` if either is invalid."""
    if key not in KEYS:
        error = make_unknown_name_error("or unsupported config key", key, KEYS, list_choices=False)
        raise UserError(f"{error} See docs/config.md.")
    spec = KEYS[key]
    value_type = type(spec.default)
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, numbers.Real) and not isinstance(value, bool):  # Includes NumPy's scalars.
        value = int(value) if isinstance(value, numbers.Integral) else float(value)
    if isinstance(value, str) and (value_type is not str or spec.is_union):
        value = _parse_literal(value, value_type)
    if value_type is tuple:
        value = tuple(value) if isinstance(value, list | tuple) else (value,)
    elif value_type is float and type(value) is int and abs(value) <= sys.float_info.max:
        value = float(value)
    if (type(value) is not value_type and not spec.is_union) or (value_type is float and not math.isfinite(value)):
        raise UserError(f"{key} is {value!r}, but must be {_TYPE_NAMES[value_type]}.")
    spec.check_value(key, value)
    return value


def _parse_literal(text: str, value_type: type) -> Any:
    """Parse a Python literal as yacs does. Also accept `true`, and a list whose quotes a shell has removed."""
    try:
        return ast.literal_eval(text.capitalize() if value_type is bool else text)
    except SyntaxError, ValueError, TypeError, RecursionError, MemoryError:
        if value_type is not tuple:
            return text
        return [item.strip() for item in text.strip("[]()").split(",") if item.strip()]
