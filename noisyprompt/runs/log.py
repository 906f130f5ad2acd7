"""A run's log, which goes to `log.txt` and to the terminal."""

import datetime
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from tqdm import tqdm

from noisyprompt._internal.progress import print_warning

# What goes to standard output: everything, everything but the details such as each epoch's lines, or nothing.
Verbosity = Literal["all", "summary", "none"]


class RunLogger:
    """Prints according to `verbosity`, and appends everything to `path` once that is set.

    Appending lets a resumed run keep a single log. `warnings` collects the warnings for `result.json`.
    """

    def __init__(self, verbosity: Verbosity) -> None:
        self.verbosity = verbosity
        self.path: Path | None = None
        self.warnings: list[str] = []

    def info(self, message: str, *, detail: bool = False) -> None:
        """Log `message`. A `detail` is printed only at the verbosity `all`."""
        self._append_line(message)
        if self.verbosity == "all" or (self.verbosity == "summary" and not detail):
            tqdm.write(message, sys.stdout)

    def warning(self, message: str) -> None:
        """Log `message` as a warning, and print it to standard error at any verbosity."""
        self.warnings.append(message)
        self._append_line(f"Warning: {message}")
        print_warning(message)

    def _append_line(self, line: str) -> None:
        if self.path:
            with self.path.open("a", encoding="utf-8", errors="backslashreplace") as file:
                print(line, file=file)


def format_duration(seconds: float) -> str:
    """Return `seconds` as `H:MM:SS`, as Dassl's logs have it."""
    return str(datetime.timedelta(seconds=round(seconds)))


def format_result_summary(result: Mapping[str, Any]) -> str:
    """Return the accuracy in `result`, the content of a `result.json`, with any caveat or estimate."""
    trainer, note = result["config"]["TRAINER"]["NAME"], result.get("accuracy_note", "")
    if result["accuracy"] is not None:
        baseline = result["zero_shot_accuracy"]
        accuracies = f"{result['accuracy']:.2f}%" + ("" if baseline is None else f", zero-shot {baseline:.2f}%")
        return f"{trainer} accuracy {accuracies}" + (f". This is not a plain accuracy: {note}" if note else "")
    summary = f"{trainer}: no accuracy, as nothing was tested. {note}".strip()
    if estimate := result.get("estimated_accuracy"):
        summary += (
            f"\nEstimated accuracy: {estimate['low']:.0f}% to {estimate['high']:.0f}%. It is based on "
            f"{estimate['images']:,} training images, each predicted without itself and its near-duplicates. The lower "
            "bound assumes that every label is correct, and the upper bound allows for the estimated label errors. "
            "Both include the sampling error, and hold only for images from the same source."
        )
    return summary
