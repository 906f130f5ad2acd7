"""The classes of a task: their labels, and their names in prompts."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from noisyprompt._internal.errors import UserError, format_truncated_list
from noisyprompt._internal.files import read_json

PLACEHOLDER_WORDS = frozenset({"cat", "category", "class", "cls", "cluster", "group", "id", "kind", "label", "type"})
# Underscores stand for spaces, pasted text can contain zero-width characters, and East Asian input methods produce
# full-width ASCII.
CHARACTER_REPLACEMENTS = str.maketrans("_", " ", "\0\u200b\ufeff") | {0xFEE0 + code: code for code in range(0x21, 0x7F)}
# A numeric label as pandas and NumPy format it.
FLOAT_PATTERN = re.compile(r"-?[0-9]{1,15}\.[0-9]+(e[+-][0-9]+)?")


@dataclass(frozen=True)
class Classes:
    """The classes in label order."""

    # As the dataset spells them.
    labels: tuple[str, ...]
    # What replaces the `{}` of `template`.
    prompt_names: tuple[str, ...]
    template: str

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def has_opaque_names(self) -> bool:
        """Whether most names are identifiers such as `0`, `n0144` or `type_b`, which mean nothing to a text encoder."""
        return 2 * sum(map(_is_opaque, self.prompt_names)) > len(self)

    def to_dict(self) -> dict[str, Any]:
        """Return the serialized form. The keys are stored in `run.json` and hashed into the task fingerprint."""
        return {"labels": self.labels, "words": self.prompt_names, "template": self.template}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Classes:
        """Return the classes that `to_dict` serialized as `stored`."""
        return cls(tuple(stored["labels"]), tuple(stored["words"]), stored["template"])


def _is_opaque(name: str) -> bool:
    letter_runs = re.findall(r"[^\W\d_]+", name.casefold())
    words = [run for run in letter_runs if len(run) > 1 or not run.isascii()]
    # A bare "cat" or "label" is a word; followed by a number or a letter it is a placeholder.
    return not words or (name.casefold() not in words and all(word in PLACEHOLDER_WORDS for word in words))


def normalize_name(name: str) -> str:
    """Return the key by which `name` is matched across files: `normalize_spelling` of its NFKC form."""
    return normalize_spelling(unicodedata.normalize("NFKC", name))


def normalize_spelling(label: str) -> str:
    """Return `label` with case, width, spacing and underscores normalized, and no final period or integer's `.0`."""
    words = unicodedata.normalize("NFC", label).translate(CHARACTER_REPLACEMENTS).casefold().split()
    normalized = " ".join(words).removesuffix(".")
    if FLOAT_PATTERN.fullmatch(normalized) and float(normalized).is_integer():
        return str(int(float(normalized)))
    return normalized or label


def build_classes(labels: tuple[str, ...], template: str, names_file: str = "") -> Classes:
    """Return the classes with these `labels` and this prompt `template`.

    `names_file` is the path of a JSON object that maps some or all of the labels to their names in prompts.
    """
    names = _read_names_file(names_file, labels) if names_file else {}
    # A key that equals one label does not also match another by its normalized form, as `A` would match `a`.
    exact_labels = set(labels)
    inexact_names = {normalize_name(key): name for key, name in names.items() if key not in exact_labels}
    prompt_names = (names.get(label) or inexact_names.get(normalize_name(label), label) for label in labels)
    return Classes(labels, tuple(name.replace("_", " ") for name in prompt_names), template)


def _read_names_file(path: str, labels: tuple[str, ...]) -> dict[str, str]:
    names = read_json(Path(path))
    if not isinstance(names, dict) or not all(isinstance(name, str) and name.strip() for name in names.values()):
        raise UserError(f'{path} must map labels to names, as in {{"0": "tabby cat", "1": "beagle"}}.')
    if set(map(normalize_name, names)).isdisjoint(map(normalize_name, labels)):
        raise UserError(f"{path} names none of the labels. Use these as keys: {format_truncated_list(labels)}.")
    return names
