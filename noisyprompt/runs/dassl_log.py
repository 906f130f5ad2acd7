"""Parse the `log.txt` of a Dassl project's own trainer: its arguments, its printed config and its result."""

import ast
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from noisyprompt.catalog.specs import CATALOG, OWN_DATA
from noisyprompt.config.keys import KEYS
from noisyprompt.config.settings import Settings
from noisyprompt.runs.run_directory import LOG_FILE

CONFIG_HEADER = "** Config **\n************\n"
CONFIG_LINE = re.compile(r"( *)(\w+):(?: (.*))?")
END_OF_TRAINING = re.compile(r"^Finish(?:ed)? training$", re.MULTILINE)


@dataclass(frozen=True)
class DasslLog:
    """The contents of one log."""

    # Every key that was printed, including those that only the Dassl project defines.
    settings: Settings
    # Empty while the run is not finished.
    metrics: dict[str, float]
    # For an evaluation, the directory of the run that it loaded, and the checkpoint's file name.
    model_directory: Path | None
    checkpoint_name: str


def read_dassl_log(directory: Path) -> DasslLog | None:
    """Return the newest log in `directory` that has a result, or else the newest log. None without a Dassl log."""
    # Dassl writes to `log.txt-<time>` whenever `log.txt` exists.
    paths = sorted([*directory.glob(LOG_FILE), *directory.glob(f"{LOG_FILE}-*")], reverse=True)
    texts = [path.read_text(encoding="utf-8", errors="replace") for path in paths]
    logs = [_parse_log(text, directory) for text in texts if CONFIG_HEADER in text]
    return next((log for log in logs if log.metrics), logs[0] if logs else None)


def _parse_log(text: str, directory: Path) -> DasslLog:
    # The launcher appends a resumed run to its log, so only the last config and what follows it count.
    preamble, _, body = text.rpartition(CONFIG_HEADER)
    arguments = dict(re.findall(r"^(\w+): (.*)$", preamble, re.MULTILINE))
    settings = _parse_settings(body)
    working_directory = _infer_working_directory(directory, settings["OUTPUT_DIR"])
    if settings["DATASET.NAME"] == OWN_DATA:  # Our runs name a user's dataset by its path.
        settings["DATASET.NAME"] = os.path.abspath(working_directory / os.path.expanduser(settings["DATASET.ROOT"]))
    epoch = arguments.get("load_epoch", "None")
    checkpoint_name = "model-best.pth.tar" if epoch == "None" else f"model.pth.tar-{epoch}"
    if arguments.get("eval_only") == "True":
        model_dir = arguments.get("model_dir")
        model_directory = working_directory / model_dir if model_dir else None
        return DasslLog(settings, _parse_metrics(body), model_directory, checkpoint_name)

    # Results before the end of training are validation results.
    *training_output, final_output = END_OF_TRAINING.split(body)
    metrics = _parse_metrics(final_output) if training_output else {}
    elapsed = re.search(r"^Elapsed: (?:(\d+) days?, )?(\d+):(\d+):(\d+)$", final_output, re.MULTILINE)
    if metrics and elapsed and "(will resume training)" not in body:
        days, hours, minutes, seconds = (int(number or 0) for number in elapsed.groups())
        metrics["seconds"] = ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    return DasslLog(settings, metrics, None, checkpoint_name)


def _parse_settings(text: str) -> Settings:
    """Parse a config as yacs prints it: two spaces for each level, and strings without quotes."""
    settings: Settings = {}
    key_parts: list[str] = []
    for line in filter(str.strip, text.splitlines()):
        match = CONFIG_LINE.fullmatch(line)
        if not match:
            break
        indent, name, value = match.groups()
        key_parts[len(indent) // 2 :] = [name]
        key = ".".join(key_parts)
        if value is not None:
            settings[key] = _parse_value(key, value)
    catalog_names = {spec.registry_name: spec.name for spec in CATALOG.values()}
    settings["DATASET.NAME"] = catalog_names.get(settings["DATASET.NAME"], settings["DATASET.NAME"])
    return settings


def _parse_value(key: str, text: str) -> Any:
    if key in KEYS and isinstance(KEYS[key].default, str):
        return text
    try:
        return ast.literal_eval(text)
    except SyntaxError, ValueError:
        return text


def _parse_metrics(text: str) -> dict[str, float]:
    _, header, result = text.rpartition("=> result\n")
    printed = dict(re.findall(r"^\* (\w+): ([\d,.]+)%?\n", result, re.MULTILINE))
    if not header or "accuracy" not in printed:
        return {}
    values = {name: float(number.replace(",", "")) for name, number in printed.items()}
    if values.get("total") and "correct" in values:  # The printed accuracy has only one decimal.
        values["accuracy"] = 100 * values["correct"] / values["total"]
    return {name: values[name] for name in ("accuracy", "macro_f1") if name in values}


def _infer_working_directory(run_directory: Path, output_dir: str) -> Path:
    """Return the directory from which the relative `output_dir` leads to `run_directory`, or else the current one."""
    parts, suffix = run_directory.absolute().parts, Path(output_dir).parts
    return Path(*parts[: -len(suffix)]) if suffix and parts[-len(suffix) :] == suffix else Path()
