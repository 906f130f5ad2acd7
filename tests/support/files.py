"""Read the files that the product writes."""

import csv
import json
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]


def read_csv_rows(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def read_result(run_directory):
    return json.loads((Path(run_directory) / "result.json").read_text())


def read_directory_contents(directory):
    """Return the bytes of every file below `directory`, by path."""
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}
