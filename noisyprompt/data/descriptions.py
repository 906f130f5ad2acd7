"""Read class description files: this package's format, and the class-to-list JSON of Menon and Vondrick and of CuPL."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from noisyprompt._internal.errors import UserError, format_truncated_list, make_unknown_name_error
from noisyprompt._internal.files import read_json
from noisyprompt.data.classes import Classes, normalize_name

FORMAT_VERSION = 1
BUNDLED_DIRECTORY = Path(__file__).parent / "description_files"
# The prompt kinds that are not learned.
FIXED_PROMPT_KINDS = ("human", "description", "synonym")
ENTRY_KEYS = ("descriptions", "synonyms")

# By class name, the strings under each of `ENTRY_KEYS`.
type DescriptionEntries = dict[str, dict[str, list[str]]]


@dataclass(frozen=True)
class Descriptions:
    """Visual descriptions and synonyms. Each field has one list per class, or is empty."""

    visual: list[list[str]] = field(default_factory=list)
    synonyms: list[list[str]] = field(default_factory=list)

    def to_dict(self) -> dict[str, list[list[str]]]:
        """Return the serialized form. Its keys are hashed into the task fingerprint."""
        return {"visual": self.visual, "synonyms": self.synonyms}


def read_description_entries(path: Path) -> DescriptionEntries:
    """Return the validated entries of the description file at `path`."""
    content = read_json(path)
    if isinstance(content, dict) and isinstance(content.get("format_version"), int):
        if content["format_version"] > FORMAT_VERSION:
            raise UserError(f"{path} was written by a newer noisyprompt. Upgrade to read it.")
        content = content.get("classes")
    if not isinstance(content, dict):
        raise UserError(f"{path} must map each class name to a list of descriptions. See docs/descriptions.md.")
    return {name: _parse_entry(path, name, value) for name, value in content.items()}


def _parse_entry(path: Path, class_name: str, value: Any) -> dict[str, list[str]]:
    entry = value if isinstance(value, dict) else {"descriptions": value}
    for key, texts in entry.items():
        if key not in ENTRY_KEYS or not isinstance(texts, list) or not all(isinstance(text, str) for text in texts):
            raise UserError(
                f"In {path}, '{class_name}' must have a list of strings, or such lists under "
                f"{' and '.join(ENTRY_KEYS)}."
            )
    return {key: [text.strip() for text in entry.get(key, []) if text.strip()] for key in ENTRY_KEYS}


def load_descriptions(source: str, classes: Classes, *, strict: bool = True) -> Descriptions:
    """Return the descriptions of `classes` from `source`: a path, the name of a bundled file, or `none`.

    A file that lacks a class raises `UserError` if `strict`, and is ignored otherwise.
    """
    if source == "none":
        return Descriptions()
    path = Path(source) if Path(source).is_file() else BUNDLED_DIRECTORY / f"{source}.json"
    if not path.is_file():
        bundled_names = sorted(file.stem for file in BUNDLED_DIRECTORY.glob("*.json"))
        raise make_unknown_name_error("description file", source, ["the path of a JSON file", "none", *bundled_names])
    entries = {normalize_name(name): entry for name, entry in read_description_entries(path).items()}
    class_entries = [
        entries.get(normalize_name(prompt_name)) or entries.get(normalize_name(label), {})
        for prompt_name, label in zip(classes.prompt_names, classes.labels, strict=True)
    ]
    columns = [[entry.get(key, []) for entry in class_entries] for key in ENTRY_KEYS]
    required = [column for column in columns if any(column)] or columns
    missing = [label for index, label in enumerate(classes.labels) if not all(column[index] for column in required)]
    if not missing:
        return Descriptions(*(column if any(column) else [] for column in columns))
    if not strict:
        return Descriptions()
    raise UserError(
        f"{path} lacks descriptions or synonyms for {format_truncated_list(missing)}. Add them (`noisyprompt describe` "
        "completes a file), or set DATASET.DESCRIPTIONS to none."
    )
