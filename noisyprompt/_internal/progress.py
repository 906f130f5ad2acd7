"""Progress bars, shown on a terminal only."""

import sys
from typing import Any

from tqdm import tqdm


def create_progress_bar(description: str, total: int | None, unit: str, **options: Any) -> tqdm:
    """Return a bar on standard error that appears after one second and is erased when closed.

    It is labeled `description` and counts to `total` of `unit`. `options` go to `tqdm`.
    """
    return tqdm(desc=description, total=total, unit=unit, disable=None, leave=False, delay=1, **options)


def print_warning(message: str) -> None:
    """Print `message` to standard error, above any progress bar."""
    tqdm.write(f"Warning: {message}", sys.stderr)
