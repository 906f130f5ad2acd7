"""Find and read the runs under a directory: noisyprompt's and Dassl's, finished or only planned."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from noisyprompt._internal.errors import UserError, describe_error
from noisyprompt._internal.hashing import compute_digest
from noisyprompt.config.effective import RUNTIME_KEYS, get_effective_settings
from noisyprompt.config.keys import KEYS
from noisyprompt.config.run_config import get_preset_settings
from noisyprompt.config.schema import SEED_PLACEHOLDER, is_plugin_key
from noisyprompt.config.settings import Settings
from noisyprompt.plugins.code_digest import BUILT_IN_DIGEST
from noisyprompt.runs.code_changes import INITIAL_CODE_KEY, read_accepted_code
from noisyprompt.runs.dassl_log import read_dassl_log
from noisyprompt.runs.inputs import DATA_INPUT, METHOD_CODE_INPUT, NOISE_CODE_INPUT, PACKAGE_CODE_INPUT, WEIGHTS_INPUT
from noisyprompt.runs.run_directory import LOG_FILE, RESULT_FILE, RUN_FILE
from noisyprompt.runs.serialization import read_record
from noisyprompt.runs.sweep_plans import PLANS_DIRECTORY, read_plan

DETECTION_METRICS = ("f1", "precision", "recall")
NOT_FINISHED = "not finished"
# The exceptions from reading a corrupt record, or another program's file of the same name.
READ_ERRORS = (OSError, ValueError, TypeError, LookupError, AttributeError, ArithmeticError)
# The settings that tables sort and compute with, and so must have the right type.
SETTING_TYPES: dict[str, Any] = {
    "TRAINER.NAME": str,
    "DATASET.NAME": str,
    "MODEL.BACKBONE.NAME": str,
    "DATASET.NOISE_TYPE": str,
    "DATASET.NOISE_RATE": int | float,
    "DATASET.NUM_SHOTS": int,
    "SEED": int,
}


@dataclass(frozen=True)
class RunResult:
    """The fields of one run that tables use."""

    directory: Path
    settings: Settings
    # Why the run has no metrics, such as "not finished". Empty for a finished run.
    missing_reason: str = ""
    # Rates are in percent.
    metrics: dict[str, float] = field(default_factory=dict)
    # Fields not determined by `settings`: "version", "device", "features", "test set", "data", "weights",
    # "held-out classes", "noise file", "method code" (built-in code included), "noise code" and "accepted code".
    metadata: dict[str, str] = field(default_factory=dict)
    accuracy_note: str = ""
    trainer_class: str = ""
    # For a subclass in a Dassl project, the keys that only the project defines.
    project_settings: Settings = field(default_factory=dict)
    # For a Dassl project's own trainer, the keys that it printed beyond `settings`. Otherwise None.
    dassl_settings: Settings | None = None
    # For an evaluation, the file that it loaded, and the run that wrote that file, if known.
    checkpoint: Path | None = None
    training_run: RunResult | None = None

    def __post_init__(self) -> None:
        for key, expected_type in SETTING_TYPES.items():
            if not isinstance(self.settings[key], expected_type):
                raise TypeError(f"{key} is {self.settings[key]!r}")
        for metric, value in self.metrics.items():
            if not isinstance(value, int | float) or not math.isfinite(value):
                raise TypeError(f"{metric} is {value!r}")


def read_run(directory: Path) -> RunResult:
    """Return the finished noisyprompt run in `directory`."""
    return _attach_training_run(_read_run_file(directory / RESULT_FILE))


def read_runs(root: Path) -> list[RunResult]:
    """Return every run at any depth under `root`. An unreadable file is skipped, with a warning on standard error."""
    runs: list[RunResult] = []
    plan_paths: list[Path] = []
    for parent, subdirectories, filenames in os.walk(root):
        if run := _read_directory(Path(parent), filenames):
            runs.append(run)
        if PLANS_DIRECTORY in subdirectories:
            plan_paths += sorted(Path(parent, PLANS_DIRECTORY).glob("*.json"))
        subdirectories[:] = sorted(
            name for name in subdirectories if not name.startswith(".") and name != "tensorboard"
        )
    for path in plan_paths:
        with _skip_if_unreadable(path):
            unstarted = read_plan(path, {run.directory for run in runs})
            runs += [RunResult(directory, unstarted[directory], NOT_FINISHED) for directory in sorted(unstarted)]
    if not runs:
        raise UserError(f"There is no run under {root}. Give the --output-dir of a sweep or of `noisyprompt train`.")
    return runs


@contextmanager
def _skip_if_unreadable(path: Path) -> Iterator[None]:
    try:
        yield
    except READ_ERRORS as error:
        reason = describe_error(error)
        message = reason if str(path) in reason else f"{path} is corrupt ({reason})."
        print(f"warning: {message} It is skipped.", file=sys.stderr)


def _read_directory(directory: Path, filenames: list[str]) -> RunResult | None:
    if RESULT_FILE in filenames:
        with _skip_if_unreadable(directory / RESULT_FILE):
            return read_run(directory)
    if RUN_FILE in filenames:
        with _skip_if_unreadable(directory / RUN_FILE):
            run = _attach_training_run(_read_run_file(directory / RUN_FILE))
            return replace(run, missing_reason=f"unreadable {RESULT_FILE}") if RESULT_FILE in filenames else run
    elif LOG_FILE in filenames:
        with _skip_if_unreadable(directory / LOG_FILE):
            dassl_run = _read_dassl_run(directory)
            return dassl_run and _attach_training_run(dassl_run)
    return None


def _read_run_file(path: Path) -> RunResult:
    """Read `path`, which is a `result.json`, or the `run.json` of an unfinished run."""
    record = read_record(path)
    settings = get_effective_settings(record["config"])
    checkpoint = Path(record["evaluated_checkpoint"]) if record.get("evaluated_checkpoint") else None
    training_run = None
    if checkpoint and record.get("trained_with"):
        training_run = RunResult(checkpoint.parent.parent, get_effective_settings(record["trained_with"]))
    is_finished = path.name == RESULT_FILE
    return RunResult(
        path.parent,
        settings,
        missing_reason="" if is_finished else NOT_FINISHED,
        metrics=_extract_metrics(record),
        metadata=_extract_metadata(record, settings, path.parent) if is_finished else {},
        accuracy_note=str(record.get("accuracy_note") or ""),
        trainer_class=str(record.get("trainer_class") or ""),
        project_settings=dict(record.get("project_settings") or {}),
        checkpoint=checkpoint,
        training_run=training_run,
    )


def _extract_metrics(result: dict[str, Any]) -> dict[str, float]:
    metrics = {name: result.get(name) for name in ("accuracy", "zero_shot_accuracy", "macro_f1")}
    detection = result.get("detection") or {}
    metrics |= {name: 100 * detection[name] for name in DETECTION_METRICS if detection.get(name) is not None}
    if detection.get("wrong") is not None and detection.get("samples"):
        metrics["actual_noise_rate"] = 100 * detection["wrong"] / detection["samples"]
    if not result.get("evaluated_checkpoint"):
        seconds = result.get("seconds") or {}
        metrics |= {"seconds": seconds.get("total"), "train_seconds": seconds.get("train")}
    return {name: value for name, value in metrics.items() if value is not None}


def _extract_metadata(result: dict[str, Any], settings: Settings, directory: Path) -> dict[str, str]:
    features = result.get("features") or {}
    metadata = {
        "device": result.get("device"),
        "features": " and ".join(f"{encoder} {'+'.join(layers)}" for encoder, layers in features.items()),
        "test set": result.get("test_digest"),
        "data": result.get("data_digest"),
        "held-out classes": result.get("held_out_classes"),
        "noise file": None if SEED_PLACEHOLDER in settings["DATASET.NOISE_FILE"] else result.get("noise_digest"),
        **_extract_code_metadata(result, directory),
    }
    has_user_data, has_user_weights = (os.path.isabs(settings[key]) for key in ("DATASET.NAME", "MODEL.BACKBONE.NAME"))
    if (has_user_data or has_user_weights) and (directory / RUN_FILE).is_file():
        input_digests = read_record(directory / RUN_FILE)["inputs"]
        metadata["weights"] = input_digests.get(WEIGHTS_INPUT)
        # This digest covers the sampled shots, so it is equal for all seeds only if nothing was sampled.
        if has_user_data and not metadata["data"] and settings["DATASET.NUM_SHOTS"] < 1:
            metadata["data"] = input_digests.get(DATA_INPUT)
    return {name: str(value) for name, value in metadata.items() if value}


def _extract_code_metadata(result: dict[str, Any], directory: Path) -> dict[str, str | None]:
    """Return the version and the code digests of the run in `directory`, overridden by any accepted code."""
    accepted = read_accepted_code(directory)
    version, code = accepted or ((result.get("versions") or {}).get("noisyprompt"), result.get("code") or {})
    method_digests = [code.get(key) for key in (METHOD_CODE_INPUT, PACKAGE_CODE_INPUT, INITIAL_CODE_KEY)]
    is_recorded = PACKAGE_CODE_INPUT in code or code.get(METHOD_CODE_INPUT, BUILT_IN_DIGEST) != BUILT_IN_DIGEST
    return {
        "version": version,
        METHOD_CODE_INPUT: compute_digest(method_digests).hex() if is_recorded else None,
        NOISE_CODE_INPUT: code.get(NOISE_CODE_INPUT),
        "accepted code": "yes" if accepted else None,
    }


def _read_dassl_run(directory: Path) -> RunResult | None:
    log = read_dassl_log(directory)
    if log is None:
        return None
    # The keys that noisyprompt adds to a Dassl config are None unless they were set.
    logged = {key: value for key, value in log.settings.items() if value is not None}
    if "INPUT.VIEWS" not in log.settings and logged.get("DATASET.NOISE_RATE"):
        # The project never imported `noisyprompt.dassl`, so it defines the key itself, and its `sym` may differ.
        logged["DATASET.NOISE_TYPE"] = f"host's {logged.get('DATASET.NOISE_TYPE', 'noise')}"
    logged["INPUT.VIEWS"] = get_preset_settings(logged["TRAINER.NAME"]).get("INPUT.VIEWS")  # Dassl ignores this key.
    settings = get_effective_settings({key: logged[key] for key in logged if key in KEYS and not is_plugin_key(key)})
    dassl_settings = {key: value for key, value in logged.items() if key not in settings and key not in RUNTIME_KEYS}
    # The trainer names the checkpoint's parent directory. Only the path's depth matters here.
    checkpoint = log.model_directory / "model" / log.checkpoint_name if log.model_directory else None
    missing_reason = "" if log.metrics else NOT_FINISHED
    return RunResult(
        directory, settings, missing_reason, log.metrics, dassl_settings=dassl_settings, checkpoint=checkpoint
    )


def _attach_training_run(run: RunResult) -> RunResult:
    """If `run` is an evaluation, set its `training_run` from the checkpoint's directory, unless overwritten."""
    if run.checkpoint is None:
        return run
    directory, training_run = run.checkpoint.parent.parent, None
    with suppress(*READ_ERRORS):
        paths = [directory / name for name in (RESULT_FILE, RUN_FILE) if (directory / name).is_file()]
        training_run = _read_run_file(paths[0]) if paths else _read_dassl_run(directory)
    # Another run may have been written to the directory since the evaluation.
    if training_run is None or (run.training_run and run.training_run.settings != training_run.settings):
        return run
    return replace(run, training_run=training_run)
