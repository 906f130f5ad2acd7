"""Update a Hugging Face dataset's card and `dataset_info.json`, whose features and row counts `datasets` enforces."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from noisyprompt._internal.errors import UserError
from noisyprompt._internal.files import read_json
from noisyprompt.readers.label_file import ParsedLabelTable
from noisyprompt.review.writers.arrow import edit_features, get_feature_type
from noisyprompt.review.writers.edits import TableEdits, extend_class_list

CARD_FILE, INFO_FILE = "README.md", "dataset_info.json"
HEADER_PATTERN = re.compile(rb"\s*---\r?\n(.*?\n)---", re.DOTALL)


def edit_saved_info(path: Path, parsed_table: ParsedLabelTable, edits: TableEdits) -> None:
    """Update the copied `dataset_info.json` at `path`, of `save_to_disk`, with the `edits` of its `parsed_table`."""
    if edits.added_columns or edits.class_names or edits.removed_rows:
        info = read_json(path)
        edit_features(info.get("features") or {}, parsed_table.table, edits)
        if edits.removed_rows:
            info.pop("splits", None)
        path.write_text(json.dumps(info, indent=2))


def edit_dataset_card(
    path: Path, root: Path, tables: Sequence[ParsedLabelTable], all_edits: Sequence[TableEdits]
) -> None:
    """Update `dataset_info` in the copied card `path` with `all_edits` of the `tables` of the dataset in `root`."""
    content = path.read_bytes()
    if not (match := HEADER_PATTERN.match(content)) or b"dataset_info:" not in match[1]:
        return
    try:
        header = yaml.safe_load(match[1])
        infos = header["dataset_info"] if isinstance(header["dataset_info"], list) else [header["dataset_info"]]
        for parsed_table, edits in zip(tables, all_edits, strict=True):
            parts = Path(parsed_table.table.name).relative_to(root).parts
            named_infos = [info for info in infos if info.get("config_name") in parts]
            for info in (
                named_infos or [info for info in infos if info.get("config_name", "default") == "default"] or infos
            ):
                _edit_info(info, parsed_table, edits)
    except (yaml.YAMLError, AttributeError, KeyError, TypeError) as error:
        raise UserError(f"The dataset_info of {root / CARD_FILE} is invalid ({error!r}). Repair it.") from error
    if header != yaml.safe_load(match[1]):
        text = yaml.safe_dump(header, sort_keys=False, allow_unicode=True)
        path.write_bytes(content[: match.start(1)] + text.encode() + content[match.end(1) :])


def _edit_info(info: dict[str, Any], parsed_table: ParsedLabelTable, edits: TableEdits) -> None:
    if edits.removed_rows or edits.added_rows:
        for key in ("splits", "download_size", "dataset_size"):  # `datasets` computes them if they are absent.
            info.pop(key, None)
    features = {feature["name"]: feature for feature in info.get("features", ())}
    if not features:
        return
    info["features"] += [
        {"name": name, "dtype": get_feature_type(cells)}
        for name, cells in edits.added_columns.items()
        if name not in features
    ]
    column = parsed_table.roles.label
    if column is not None and edits.cells.get(column):
        match features.get(parsed_table.label_column):
            case {"dtype": {"class_label": class_label}} | {"list": {"class_label": class_label}}:
                old_names = class_label["names"]
                old_names = list(old_names.values() if isinstance(old_names, dict) else old_names)
                new_labels = [cell for cell in edits.cells[column].values() if isinstance(cell, str)]
                names = edits.class_names.get(column) or extend_class_list(
                    old_names, edits.renamed_categories[column], new_labels
                )
                if list(names) != old_names:
                    class_label["names"] = {str(index): name for index, name in enumerate(names)}
