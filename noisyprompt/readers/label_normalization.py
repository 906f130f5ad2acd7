"""Determine which labels are spellings of one class, and which are missing values."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence

from noisyprompt._internal.errors import UserError, format_truncated_list
from noisyprompt.data.classes import normalize_spelling
from noisyprompt.readers.cells import make_multi_label_error
from noisyprompt.readers.records import UNLABELED_PATTERN, LabelRecord

# As pandas, R, SQL and spreadsheets write a missing value. `none` and `Na` can be classes.
MISSING_VALUES = frozenset(
    {"nan", "NaN", "NAN", "NA", "N/A", "n/a", "<NA>", "NULL", "null", "\\N", "None", "#N/A", "#NV"}
    | {"#REF!", "#VALUE!", "#NAME?", "#DIV/0!"}
)
# A comma between digits is a decimal separator.
TAG_SEPARATOR_PATTERN = re.compile(r"[|;]|(?<!\d),|,(?!\d)")


def map_labels_to_classes(dataset_name: str, records: Sequence[LabelRecord], notes: list[str]) -> dict[str, str]:
    """Map each label of `records` to its class name, or to "" if it is a missing value.

    Merges and missing values are reported in `notes`. `dataset_name` is for error messages.
    """
    counts = Counter(record.label for record in records if record.label)
    literal_labels_by_split = _find_literal_labels(records)
    literal_labels = set().union(*literal_labels_by_split.values())
    _reject_joined_labels(dataset_name, counts.keys() - literal_labels, counts, notes)
    missing = _find_missing_values(counts, literal_labels | {record.label for record in records if record.confirmed})
    if missing:
        examples = format_truncated_list([f"'{label}' ({counts[label]:,})" for label in missing])
        notes.append(f"Treated {examples} as unlabelled. If that is a class, spell it differently, such as `none`.")

    spellings_by_key: dict[str, list[str]] = {}
    train_labels = {record.label for record in records if record.split == "train"}
    # The first spelling of each group becomes the class name.
    for label in sorted(
        counts.keys() - missing, key=lambda label: (label not in train_labels, -counts[label], len(label), label)
    ):
        spellings_by_key.setdefault(normalize_spelling(label), []).append(label)
    # In a dataset of letters, case is significant: several letters occur in both cases, or there is no other class.
    letters_in_both_cases = [
        key
        for key, spellings in spellings_by_key.items()
        if len(key) == 1 and {key, key.upper()} <= set(spellings) and key != key.upper()
    ]
    is_case_sensitive = len(letters_in_both_cases) > 1 or len(letters_in_both_cases) == len(spellings_by_key)

    class_by_label = dict.fromkeys(["", *missing], "")
    merged, distinct = [], []
    for key, spellings in sorted(spellings_by_key.items()):
        is_declared_twice = any(len(labels.intersection(spellings)) > 1 for labels in literal_labels_by_split.values())
        if is_declared_twice or (is_case_sensitive and key in letters_in_both_cases):
            class_by_label |= {label: label for label in spellings}
            distinct.append(" and ".join(f"'{label}'" for label in sorted(spellings)))
            continue
        class_by_label |= dict.fromkeys(spellings, _normalize_class_name(spellings[0]))
        if len(set(map(_normalize_class_name, spellings))) > 1:
            merged.append(f"{format_truncated_list([repr(label) for label in spellings[1:]], 3)} into {spellings[0]!r}")
    if merged:
        notes.append(f"Merged the spellings {format_truncated_list(merged, 20)}.")
    if distinct:
        notes.append(f"Kept as distinct classes: {format_truncated_list(distinct, 3)}.")
    return class_by_label


def _normalize_class_name(label: str) -> str:
    return " ".join(unicodedata.normalize("NFC", label).split()) or label


def _find_literal_labels(records: Sequence[LabelRecord]) -> dict[str, set[str]]:
    """Return, by split, the labels that are declared or are a directory name in the path of one of their images."""
    labels_by_split: dict[str, set[str]] = {}
    for record in records:
        if record.is_declared or f"{os.sep}{record.label}{os.sep}" in record.path:
            labels_by_split.setdefault(record.split, set()).add(record.label)
    return labels_by_split


def _find_missing_values(labels: Collection[str], known_classes: Collection[str]) -> list[str]:
    minus_ones = {label for label in labels if normalize_spelling(label) == "-1"}
    missing = {
        label for label in labels if (label in MISSING_VALUES or label in minus_ones) and label not in known_classes
    }
    missing |= {label for label in labels if UNLABELED_PATTERN.fullmatch(label)}
    other_keys = {normalize_spelling(label) for label in labels if label not in missing}
    if other_keys in ({"1"}, {"+1"}) or "-2" in other_keys:  # Then -1 is a value on the same scale as the others.
        missing -= minus_ones
    return sorted(missing)


def _reject_joined_labels(
    dataset_name: str, candidates: Collection[str], all_labels: Collection[str], notes: list[str]
) -> None:
    """Raise `UserError` if one of `candidates` is a list of tags, as `cup|indoor` is, rather than one class.

    With another separator than `|`, a tag must recur in `all_labels`, other than as a level of one hierarchy. Class
    names often contain a comma and a space, so such a label is only added to `notes`, unless all its tags are labels.
    """
    keys = set(map(normalize_spelling, all_labels))
    tags_by_label = {
        label: tags
        for label in sorted(candidates)
        if len(tags := [normalize_spelling(tag) for tag in TAG_SEPARATOR_PATTERN.split(label) if tag.strip()]) > 1
    }
    prefixes_by_tag: dict[str, set[tuple[str, ...]]] = {}
    for tags in tags_by_label.values():
        for depth, tag in enumerate(tags):
            prefixes_by_tag.setdefault(tag, set()).add(tuple(tags[:depth]))
    combinations = [
        label
        for label, tags in tags_by_label.items()
        if "|" in label or any(tag in keys or len(prefixes_by_tag[tag]) > 1 for tag in tags)
    ]
    rejected_labels = {label for label in combinations if "|" in label or ", " not in label}
    for label in sorted(candidates):
        parts = [part.strip() for part in re.split("[|;,]", label)]
        if label in rejected_labels or (len(parts) > 1 and all(normalize_spelling(part) in keys for part in parts)):
            raise UserError(
                f"In {dataset_name}, '{label}' {make_multi_label_error(parts)} If it is one class, write it with "
                "another separator, such as a slash."
            )
    if combinations:
        examples = format_truncated_list([f"'{label}'" for label in combinations], 3)
        notes.append(f"Each of {examples} is one class, not a list of labels.")
