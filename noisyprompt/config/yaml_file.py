"""Read the YAML files of configs and grids."""

import re
from pathlib import Path
from typing import Any

import yaml

from noisyprompt._internal.errors import UserError


class _Loader(yaml.SafeLoader):
    def resolve(self, kind: type, value: Any, implicit: Any) -> str:
        # YAML 1.1 would parse Slurm's `12:00:00` as the base-60 integer 43200.
        if kind is yaml.ScalarNode and re.fullmatch(r"[\d_]+(:\d+)+", value):
            return self.DEFAULT_SCALAR_TAG
        return super().resolve(kind, value, implicit)


def read_yaml(path: str | Path) -> dict[str, Any]:
    """Return the mapping in the YAML file at `path`. An empty file gives an empty mapping."""
    content = Path(path).read_bytes()
    try:
        document = yaml.load(content, _Loader)
    except Exception as error:  # An impossible date, a wrong tag or deep nesting does not raise YAMLError.
        raise UserError(f"{path} is not valid YAML: {error}") from error
    if not isinstance(document, dict | None):
        raise UserError(f"{path} must hold lines of the form `KEY: value`.")
    return document or {}
