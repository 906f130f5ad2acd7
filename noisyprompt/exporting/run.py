"""Export a run: validate the request, load the predictor and write the files. Torch is imported after validation."""

import os
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple

from noisyprompt._internal.errors import UserError, make_unknown_name_error
from noisyprompt._internal.files import move_atomically, reserve_temporary_path
from noisyprompt._internal.version import __version__
from noisyprompt.config.methods import COOP_MODEL, METHODS
from noisyprompt.config.schema import Config
from noisyprompt.runs.trained_run import load_prediction_config, read_classes, read_finished_run

PathLike = str | os.PathLike[str]
ONNX_PACKAGES = ("onnx", "onnx_ir", "onnxruntime", "onnxscript")


class ExportFormat(NamedTuple):
    """A value of `--format`."""

    default_filename: str
    # The `module:name` of a function `(predictor, metadata, path)` that writes the model and returns all its metadata.
    writer: str


FORMATS = {
    "onnx": ExportFormat("model.onnx", "noisyprompt.exporting.to_onnx:write_onnx"),
    "open_clip": ExportFormat("classifier.safetensors", "noisyprompt.exporting.to_open_clip:write_open_clip"),
}


class ExportResult(NamedTuple):
    """The result of `export`."""

    # The model file, then its external weights file if it has one.
    files: list[Path]
    # The model file's metadata. The file stores each value as JSON.
    metadata: dict[str, Any]


def export(run_dir: PathLike, format: str = "onnx", *, output: PathLike | None = None) -> ExportResult:
    """Write a finished run as a model that needs no noisyprompt, as `noisyprompt export` does.

    Args:
        run_dir: The run directory.
        format: `onnx` for onnxruntime, or `open_clip` for a learned prompt's text features.
        output: The file to write. By default, one in the run directory.

    Returns:
        The `files` that were written, and the model's `metadata`.

    Raises:
        UserError: The format cannot hold this run's model, its packages are missing, or `output` exists.
    """
    if format not in FORMATS:
        raise make_unknown_name_error("format", format, FORMATS)
    run_directory = Path(run_dir).expanduser()
    run_record, _ = read_finished_run(run_directory)
    output_path = Path(output).expanduser() if output else run_directory / FORMATS[format].default_filename
    _check_path_is_unused(output_path)
    config = _force_cpu_fp32(load_prediction_config(run_record))
    _check_format_is_supported(format, config.trainer.name)

    from noisyprompt.training.run import load_run_predictor

    classes = read_classes(run_record)
    predictor = load_run_predictor(config, classes, Path(run_record["evaluated_checkpoint"] or run_directory))
    metadata = {"classes": list(classes.labels), "trainer": config.trainer.name, "noisyprompt": __version__}
    write_model = resolve_name(FORMATS[format].writer)
    return _write_model_files(lambda temporary_path: write_model(predictor, metadata, temporary_path), output_path)


def _check_path_is_unused(path: Path) -> None:
    if os.path.lexists(path):
        raise UserError(f"{path} exists already, and is never overwritten. Name a new file with --output.")


def _check_format_is_supported(format: str, trainer_name: str) -> None:
    if format == "onnx" and (missing_packages := [name for name in ONNX_PACKAGES if not find_spec(name)]):
        raise UserError(f'ONNX needs the package {missing_packages[0]}. In the checkout, run: pip install ".[export]"')
    if format == "open_clip" and METHODS[trainer_name].model != COOP_MODEL:
        supported_trainers = ", ".join(name for name, method in METHODS.items() if method.model == COOP_MODEL)
        raise UserError(
            f"The open_clip format holds only one learned text feature for each class, as from {supported_trainers}. "
            f"This run's trainer is {trainer_name}. Use --format onnx, or train one of those."
        )


def _force_cpu_fp32(config: Config) -> Config:
    precision_node = METHODS[config.trainer.name].nodes[0]
    return config.with_settings({"USE_CUDA": False, f"TRAINER.{precision_node}.PREC": "fp32"})


def _write_model_files(write_model: Callable[[Path], dict[str, Any]], output_path: Path) -> ExportResult:
    """Call `write_model` in a staging directory, and move its files beside `output_path`.

    A large model refers to its weights file by name, so both must be written under their final names.
    """
    with reserve_temporary_path(output_path.parent) as staging_directory:
        staging_directory.mkdir()
        metadata = write_model(staging_directory / output_path.name)
        files = [output_path.with_name(name) for name in sorted(os.listdir(staging_directory), key=len)]
        for file in files:
            _check_path_is_unused(file)
        for file in reversed(files):  # The model file must not appear before its weights.
            move_atomically(staging_directory / file.name, file)
    return ExportResult(files, metadata)
