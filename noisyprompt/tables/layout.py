"""Assign the runs of one table to rows and columns."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from noisyprompt._internal.errors import UserError, make_unknown_name_error
from noisyprompt.config.methods import METHODS
from noisyprompt.noise.synthetic import NOISE_TYPES
from noisyprompt.tables.run_grouping import (
    BACKBONE,
    CLASSES,
    DATASET,
    NOISE,
    SHOTS,
    Noise,
    RunEntry,
    format_setting,
    format_value,
)

SHORT_AXES = {"dataset": DATASET, "backbone": BACKBONE, "shots": SHOTS, "classes": CLASSES, "noise": NOISE}
# One value for each of a table's axes.
type Column = tuple[Any, ...]


@dataclass(frozen=True)
class Layout:
    """The arrangement that the user requested. Axes have the names that `resolve_axis` accepts."""

    columns: Sequence[str] = (NOISE,)
    # Axes whose values become rows of one table instead of separate tables.
    merged: Sequence[str] = ()
    # The rows to show, in order, each as `NAME` or `NAME=NEW NAME`. Empty for all.
    rows: Sequence[str] = ()


def resolve_axis(name: str, entries: Iterable[RunEntry]) -> str:
    """Return the axis for `name`: a key of `SHORT_AXES`, or a config key of `entries` or a suffix of one."""
    if name.lower() in SHORT_AXES:
        return SHORT_AXES[name.lower()]
    keys = {key for entry in entries for key in entry.settings}
    matches = sorted(key for key in keys if f".{key.upper()}".endswith(f".{name.upper()}"))
    if not matches:
        raise make_unknown_name_error("axis", name, [*SHORT_AXES, "a config key that these runs use"])
    if len(matches) > 1:
        raise UserError(f"The axis '{name}' could be {' or '.join(matches)}. Give the full key.")
    (key,) = matches
    if key in ("SEED", "TRAINER.NAME"):
        raise UserError(f"{key} cannot be an axis: trainers are the rows, and seeds are averaged. Choose another.")
    return NOISE if key in ("DATASET.NOISE_RATE", "DATASET.NOISE_TYPE") else key


def group_into_rows(entries: list[RunEntry], axes: Sequence[str], merged: Sequence[str]) -> dict[str, list[RunEntry]]:
    """Return one table's `entries` by row name, in the order of the trainers.

    A row's name includes its values on the `merged` axes, and omits its values on the columns' `axes`.
    """
    trainer_ranks = {name: index for index, name in enumerate(METHODS)}
    groups = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: trainer_ranks.get(entry.settings["TRAINER.NAME"], len(METHODS))):
        row_settings = {key: value for key, value in entry.protocol.items() if key in merged}
        row_settings |= {key: value for key, value in entry.variant.items() if key not in axes}
        qualifiers = (*(format_setting(key, value) for key, value in row_settings.items()), *entry.tags)
        groups[entry.trainer, qualifiers].append(entry)

    rows: dict[str, list[RunEntry]] = {}
    for (trainer, qualifiers), group in groups.items():
        differing_keys = [key for key in _find_differing_tie_breakers(group) if key not in axes]
        for entry in group:
            extra_qualifiers = [
                f"{key.removeprefix('TRAINER.')} {format_value(entry.tie_breakers[key])}"
                for key in differing_keys
                if entry.tie_breakers.get(key) is not None
            ]
            rows.setdefault(format_row_name(trainer, [*qualifiers, *extra_qualifiers]), []).append(entry)
    return rows


def format_row_name(trainer: str, qualifiers: Sequence[str]) -> str:
    """Return the name of `trainer` with its `qualifiers`, such as `PoND (MAX_EPOCH 200)`."""
    return f"{trainer} ({', '.join(qualifiers)})" if qualifiers else trainer


def _find_differing_tie_breakers(entries: list[RunEntry]) -> list[str]:
    mappings = [entry.tie_breakers for entry in entries if not entry.run.missing_reason]
    keys = dict.fromkeys(key for mapping in mappings for key in mapping)
    return [key for key in keys if any(mapping.get(key) != mappings[0].get(key) for mapping in mappings)]


def parse_row_selection(selections: Sequence[str], row_names: Sequence[str]) -> dict[str, str]:
    """Return the label to print for each of `row_names` that `selections` (`NAME` or `NAME=NEW`) names, in order."""
    labels: dict[str, str] = {}
    for selection in selections:
        # A row's name may itself contain an equals sign.
        matches = [name for name in row_names if selection == name or selection.startswith(f"{name}=")]
        if not matches:
            raise make_unknown_name_error("row", selection.partition("=")[0], row_names)
        name = max(matches, key=len)
        label = selection[len(name) + 1 :] or name
        if name in labels or label in labels.values():
            raise UserError(f"--row '{selection}' repeats a row or a name. Give each row once, under a unique name.")
        labels[name] = label
    return labels


def get_axis_values(entries: Iterable[RunEntry], axis: str) -> list[Any]:
    """Return the distinct values of `entries` on `axis`, in the order of the columns."""

    def get_sort_key(value: Any) -> tuple[Any, ...]:
        if isinstance(value, Noise):
            return ([*NOISE_TYPES, value.noise_type].index(value.noise_type), *value)
        if axis == SHOTS:
            return (value < 1, value)  # A count below 1 means all images, which sorts last.
        return (isinstance(value, str), value)

    return sorted({entry.get_axis_value(axis) for entry in entries} - {None}, key=get_sort_key) or ["unused"]


def get_entry_columns(entry: RunEntry, values_by_axis: dict[str, list[Any]]) -> list[Column]:
    """Return the columns of `entry`. On an axis that its trainer lacks, it takes every value in `values_by_axis`."""
    choices = [
        values if entry.get_axis_value(axis) is None else [entry.get_axis_value(axis)]
        for axis, values in values_by_axis.items()
    ]
    return list(itertools.product(*choices))
