"""Synthetic run directories, for tests of tables and plots."""

import csv
import io

from noisyprompt._internal.files import write_json
from noisyprompt.config.run_config import SHORTCUTS, build_config
from tests.support.files import read_result


def write_run_record(root, accuracy, *, fields=(), inputs=(), settings=(), directory=None, **shortcuts):
    """Write a finished run under `root`, by default of PoND on EuroSAT at sym 0.5, and return its directory.

    `fields` go into result.json, and `inputs` are the input digests. `settings` and `shortcuts` override the config.
    """
    shortcuts = {"dataset": "eurosat", "trainer": "PoND", "noise": 0.5} | shortcuts
    config = build_config({SHORTCUTS[name]: value for name, value in shortcuts.items()} | dict(settings), root)
    directory = root / (directory or config.output_dir)
    record = {"format_version": 1, "config": config.to_dict(), "inputs": dict(inputs)}
    write_json(directory / "run.json", record)
    result = {"accuracy": accuracy, "zero_shot_accuracy": 36.0, "detection": {"f1": 0.5}}
    write_json(directory / "result.json", record | result | {"versions": {"noisyprompt": "0.2.0"}} | dict(fields))
    return directory


def write_evaluation_record(root, accuracy, training_directory, directory, *, epoch=50, fields=(), **options):
    """Write the output of `--eval-only` on the run in `training_directory`, without that run's noise settings."""
    checkpoint = {"evaluated_checkpoint": str(training_directory / f"prompt_learner/model.pth.tar-{epoch}")}
    return write_run_record(root, accuracy, directory=directory, noise=0, fields=checkpoint | dict(fields), **options)


def edit_result(run_directory, modify):
    """Rewrite the result.json in `run_directory` after `modify` has changed its content in place."""
    result = read_result(run_directory)
    modify(result)
    write_json(run_directory / "result.json", result)


def read_table_rows(run_cli, *arguments):
    """Run `noisyprompt table` with `arguments`, and return its CSV rows."""
    return list(csv.DictReader(io.StringIO(run_cli("table", *arguments, "--format", "csv"))))
