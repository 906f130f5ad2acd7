"""The directory layouts of Hugging Face datasets: `save_to_disk`, and repositories with several configs."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import yaml

from noisyprompt._internal.errors import UserError, format_truncated_list
from noisyprompt._internal.files import read_json
from noisyprompt.readers.records import parse_split_name

STATE_FILE = "state.json"


def list_saved_shards(files: Sequence[str]) -> list[str]:
    """Return the Arrow files of the datasets that `save_to_disk` wrote among `files`.

    Only the files that `state.json` lists count, because `Dataset.map` puts its cache files in the same directory.
    """
    arrow_directories = {os.path.dirname(file) for file in files if file.endswith(".arrow")}
    shards = []
    for file in files:
        directory, name = os.path.split(file)
        if name == STATE_FILE and directory in arrow_directories:
            try:
                shards += [os.path.join(directory, entry["filename"]) for entry in read_json(Path(file))["_data_files"]]
            except (KeyError, TypeError) as error:
                raise UserError(f"{file} does not list the dataset's `_data_files`. Save it again.") from error
    return shards


def reject_multiple_configs(directory: Path, files: Sequence[str], table_files: Sequence[str]) -> None:
    """Raise `UserError` if `files`, below `directory`, are of several configs, which may label one image differently.

    Configs are declared in the dataset card, or are directories with their own splits of `table_files`.
    """
    config_names = set()
    for file in table_files:
        parts = Path(file).relative_to(directory).parts
        if split_depth := next((depth for depth, part in enumerate(parts) if parse_split_name(part)), 0):
            config_names.add(os.path.join(*parts[:split_depth]))
    if len(config_names) < 2 and (declared_names := _read_config_names(directory / "README.md")):
        top_level_names = {file.removeprefix(f"{directory}{os.sep}").partition(os.sep)[0] for file in files}
        table_names = [os.path.relpath(file, directory) for file in table_files]
        config_names = {
            name for name in declared_names if name in top_level_names or any(name in path for path in table_names)
        }
    if len(config_names) > 1:
        raise UserError(
            f"{directory} contains several configs of a dataset: {format_truncated_list(sorted(config_names))}. "
            "Give the directory or the file of one."
        )


def _read_config_names(card_path: Path) -> list[str]:
    """Return the configs that the YAML front matter of the dataset card at `card_path` declares, if any."""
    with (
        suppress(OSError, StopIteration, ValueError, yaml.YAMLError, KeyError, TypeError),
        card_path.open("rb") as stream,
    ):
        return [str(config["config_name"]) for config in next(yaml.safe_load_all(stream))["configs"]]
    return []
