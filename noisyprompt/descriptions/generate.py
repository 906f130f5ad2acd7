"""Write a description file with a language model behind an OpenAI-compatible endpoint."""

import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from noisyprompt._internal.errors import UserError, format_truncated_list
from noisyprompt._internal.files import read_json, write_json
from noisyprompt._internal.parallel import map_unordered_in_threads
from noisyprompt._internal.progress import create_progress_bar
from noisyprompt.data.classes import normalize_name
from noisyprompt.data.descriptions import FORMAT_VERSION, DescriptionEntries, read_description_entries
from noisyprompt.descriptions.response_parsing import extract_phrases, strip_gloss

# The number of items to collect for each field of a class's entry. Up to twice as many are kept.
TARGET_COUNTS = {"descriptions": 5, "synonyms": 3}
MAX_ATTEMPTS = 4
SAVE_INTERVAL_SECONDS = 1.0
QUESTIONS = {
    "descriptions": 'List 6 visible features that tell "{name}" from similar things in {subject}. '
    "Use short noun phrases.",
    "synonyms": 'List 4 other names for "{name}", as seen in {subject}.',
}
EXAMPLE_CLASS = "canoe"
EXAMPLE_ANSWERS = {
    "descriptions": [
        "a long narrow open hull",
        "pointed ends that curve upward",
        "low bench seats",
        "single-bladed paddles",
        "wooden cross braces",
        "a shallow rounded bottom",
    ],
    "synonyms": ["dugout", "paddle boat", "pirogue", "open boat"],
}

# One class's items, by field.
type ClassEntry = dict[str, list[str]]


class DescriptionGenerator:
    """Queries `model` at `base_url` about classes. `subject` says what the images are, such as "satellite photos"."""

    def __init__(self, model: str, base_url: str | None, subject: str) -> None:
        from noisyprompt.descriptions.endpoint import Endpoint, Example  # openai is optional, and slow to import.

        self.model, self._subject, self._endpoint = model, subject, Endpoint(model, base_url)
        self._examples = {
            field: Example(question.format(name=EXAMPLE_CLASS, subject="photos"), EXAMPLE_ANSWERS[field])
            for field, question in QUESTIONS.items()
        }

    def complete_entry(self, class_name: str, entry: ClassEntry) -> ClassEntry:
        """Return the `entry` of `class_name` with its empty lists filled. Other lists may be user-edited, and stay."""
        return {field: entry.get(field) or self._collect_phrases(field, class_name) for field in TARGET_COUNTS}

    def _collect_phrases(self, field: str, class_name: str) -> list[str]:
        phrases: dict[str, str] = {}
        for _ in range(MAX_ATTEMPTS):
            phrases = {normalize_name(phrase): phrase for phrase in self._request_phrases(field, class_name)} | phrases
            if len(phrases) >= TARGET_COUNTS[field]:
                break
        return list(phrases.values())[: 2 * TARGET_COUNTS[field]]

    def _request_phrases(self, field: str, class_name: str) -> list[str]:
        """Return the phrases of one response, except `class_name` itself and those copied from the example."""
        question = QUESTIONS[field].format(name=class_name, subject=self._subject)
        phrases = extract_phrases(self._endpoint.request_list(question, self._examples[field]))
        if field == "synonyms":
            phrases = [strip_gloss(phrase) for phrase in phrases]
        example_items = [item for items in EXAMPLE_ANSWERS.values() for item in items if class_name != EXAMPLE_CLASS]
        excluded = {normalize_name(item) for item in ("", class_name, *example_items)}
        return [phrase for phrase in phrases if normalize_name(phrase) not in excluded]


def write_descriptions(
    class_names: Sequence[str], path: Path, generator: DescriptionGenerator, worker_count: int
) -> int:
    """Complete the entries of `class_names` in the file at `path`, and return how many classes were queried.

    `generator` runs in `worker_count` threads. The file is saved periodically, and after an error or an interrupt.
    """
    entries: DescriptionEntries = read_description_entries(path) if path.is_file() else {}
    header = {"format_version": FORMAT_VERSION, "source": "model-written", "model": generator.model}
    header |= _read_header(path)
    # The file's spelling of a name overrides the dataset's.
    spellings = {normalize_name(name): name for name in [*class_names, *entries]}
    requested_names = dict.fromkeys(spellings[normalize_name(name)] for name in class_names)

    def find_incomplete_classes() -> list[str]:
        return [name for name in requested_names if not all(map(entries.get(name, {}).get, TARGET_COUNTS))]

    def describe_class(name: str) -> tuple[str, ClassEntry]:
        return name, generator.complete_entry(name, entries.get(name, {}))

    queried_names, last_save_time, has_unsaved_entries = find_incomplete_classes(), 0.0, False
    try:
        with closing(map_unordered_in_threads(describe_class, queried_names, worker_count)) as results:
            for name, entry in create_progress_bar("Describing", len(queried_names), "class", iterable=results):
                entries[name], has_unsaved_entries = entry, True
                if time.monotonic() - last_save_time >= SAVE_INTERVAL_SECONDS:
                    write_json(path, header | {"classes": entries})
                    last_save_time, has_unsaved_entries = time.monotonic(), False
    finally:
        if has_unsaved_entries:
            write_json(path, header | {"classes": entries})
    if incomplete_names := find_incomplete_classes():
        raise UserError(
            f"The model gave no usable list for {format_truncated_list(incomplete_names)}. Repeat the command, or try "
            "a larger model."
        )
    return len(queried_names)


def _read_header(path: Path) -> dict[str, Any]:
    """Return the top-level fields of the file at `path` except `classes`. A plain class-to-list file has none."""
    content = read_json(path) if path.is_file() else {}
    return {key: value for key, value in content.items() if key != "classes"} if "format_version" in content else {}
