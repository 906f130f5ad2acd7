"""A run directory: which run it holds, whether that run is finished, and its lock. Free of torch."""

import secrets
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from noisyprompt._internal.errors import UserError, format_truncated_list
from noisyprompt._internal.files import TEMPORARY_SUFFIX
from noisyprompt._internal.locks import acquire_lock
from noisyprompt.config.effective import get_effective_settings
from noisyprompt.config.schema import Config
from noisyprompt.config.settings import diff_settings
from noisyprompt.data.task import Task
from noisyprompt.runs.code_changes import (
    ACCEPT_HINT,
    ACCEPTED_CODE_FILE,
    INITIAL_CODE_KEY,
    CodeChange,
    CodeIdentity,
    compare_code,
    read_accepted_code,
    write_accepted_code,
)
from noisyprompt.runs.inputs import CODE_INPUTS, INPUT_CHANGE_MESSAGES, InputDigests, compute_listing_digest
from noisyprompt.runs.serialization import read_record, write_record

RUN_FILE = "run.json"
RESULT_FILE = "result.json"
LOG_FILE = "log.txt"
RESUME_FILE = "resume.pt"
LABELS_FILE = "labels.csv"
LOSSES_FILE = "losses.csv"
TEST_PREDICTIONS_FILE = "test_predictions.csv"
CLASS_METRICS_FILE = "class_metrics.csv"
CONFUSION_MATRIX_FILE = "confusion_matrix.csv"
_TABLE_FILES = (LABELS_FILE, LOSSES_FILE, TEST_PREDICTIONS_FILE, CLASS_METRICS_FILE, CONFUSION_MATRIX_FILE)
# The files that hold a run's work, and so are never overwritten by another run.
_OUTPUT_PATTERNS = (RESULT_FILE, *_TABLE_FILES, RESUME_FILE, "*/model*.pth.tar*")


def resolve_seed(config: Config) -> Config:
    """Return `config` with a seed, so that its run can resume: `config.seed`, the seed in `run.json`, or random."""
    if config.seed >= 0:
        return config
    path = Path(config.resume or config.output_dir, RUN_FILE)
    return replace(config, seed=read_record(path)["config"]["SEED"] if path.is_file() else secrets.randbelow(2**31))


def lock_run_directory(path: Path) -> ExitStack:
    """Create and lock the directory `path` until the result is closed. Raise `UserError` if a process runs in it."""
    path.mkdir(parents=True, exist_ok=True)
    try:
        return acquire_lock(path / ".lock", f"running in {path}", timeout=0)
    except TimeoutError as error:
        raise UserError(f"Another process is running in {path}. Wait for it, or choose another directory.") from error


class RunDirectory:
    """The directory `path`, for the run that `config` and the digests `inputs` identify.

    Only the keys in `inputs` are compared, so if `inputs` is empty, only `config` identifies the run.
    """

    def __init__(self, path: str | Path, config: Config, inputs: InputDigests) -> None:
        self.path, self.config, self.inputs = Path(path), config, inputs
        self._lock = ExitStack()

    def has_same_run(self) -> bool:
        """Return True if `path` holds this run, and False if it holds no run. Raise `UserError` for a different run.

        A run made by another release counts as this run. A run made with since-edited code counts only if the user
        accepts the change.
        """
        if not (self.path / RUN_FILE).is_file():
            return False
        record = read_record(self.path / RUN_FILE)
        changes = diff_settings(get_effective_settings(record["config"]), get_effective_settings(self.config))
        # An input that was not recorded cannot be compared.
        changes = changes or sorted(
            INPUT_CHANGE_MESSAGES[key]
            for key, digest in record["inputs"].items()
            if key not in CODE_INPUTS and digest and digest != self.inputs.get(key, digest)
        )
        if changes:
            raise UserError(
                f"{self.path} holds another run ({format_truncated_list(changes, 3)}). Choose another output "
                "directory, or delete it."
            )
        code_change = self._compare_code(record)
        if code_change is not CodeChange.NONE and not self._find_files(*_OUTPUT_PATTERNS):
            return False  # The run failed before it saved anything, and the code may have been fixed since.
        if code_change is CodeChange.EDIT and not self.config.accept_code_change:
            stored = (read_accepted_code(self.path) or CodeIdentity.from_record(record)).digests
            keys = [key for key, digest in self.code.digests.items() if stored.get(key, digest) != digest]
            edited_code = " and ".join(INPUT_CHANGE_MESSAGES[key] for key in keys)
            raise UserError(
                f"{self.path} holds a run that was made with {edited_code}. To run the current code, choose another "
                f"output directory. {ACCEPT_HINT}"
            )
        return True

    @property
    def code(self) -> CodeIdentity:
        """The identity of the current code."""
        return CodeIdentity.from_inputs(self.inputs)

    def reconcile_code(self) -> bool:
        """Return whether this run, which the directory must hold, counts as made by the current code.

        With `ACCEPT_CODE_CHANGE`, first record the current code as accepted.
        """
        record = read_record(self.path / RUN_FILE)
        if not self.config.accept_code_change:
            return self._compare_code(record) is CodeChange.NONE
        if (read_accepted_code(self.path) or CodeIdentity.from_record(record)) != self.code:
            write_accepted_code(self.path, self.code)
        return True

    def get_code_field(self) -> dict[str, Any]:
        """Return `code` for `result.json`: the current digests, and the run's initial digests if they differ."""
        initial_digests = CodeIdentity.from_record(read_record(self.path / RUN_FILE)).digests
        return self.code.digests | ({} if initial_digests == self.code.digests else {INITIAL_CODE_KEY: initial_digests})

    def _compare_code(self, record: dict[str, Any]) -> CodeChange:
        change = compare_code(CodeIdentity.from_record(record), self.code)
        accepted = None if change is CodeChange.NONE else read_accepted_code(self.path)
        return compare_code(accepted, self.code) if accepted else change

    def read_finished_result(self) -> dict[str, Any] | None:
        """Return the content of `result.json`, or None unless this run is finished and its checkpoint still exists."""
        path = self.path / RESULT_FILE
        if not self.has_same_run() or not path.is_file():
            return None
        result = read_record(path)
        checkpoint_directory = result.get("checkpoint_folder")
        if checkpoint_directory and not any((self.path / checkpoint_directory).glob("model*.pth.tar*")):
            return None
        return result

    def acquire(self, task: Task, *, needs_new_log: bool, checkpoint: Path | None) -> None:
        """Lock the directory until `release`. If it holds no run, record this run, with `task` and `checkpoint`.

        Raises `UserError` rather than overwrite files that no noisyprompt run wrote. With `needs_new_log`, an existing
        `log.txt` counts as such a file.
        """
        self._lock = lock_run_directory(self.path)
        try:
            if not self.has_same_run():
                self._check_no_foreign_files(needs_new_log)
                self._write_run_record(task, checkpoint)
            elif not (self.path / RESUME_FILE).is_file() and not self.read_finished_result():
                self._write_run_record(task, checkpoint)  # The run restarts, so no output of the old code remains.
        except BaseException:
            self.release()
            raise
        # A killed process may have left temporary files.
        for temporary_path in self._find_files(f".*{TEMPORARY_SUFFIX}", f"*/.*{TEMPORARY_SUFFIX}"):
            if temporary_path.is_file():
                temporary_path.unlink()

    def release(self) -> None:
        """Unlock the directory, if this object has locked it."""
        self._lock.close()

    def _find_files(self, *patterns: str) -> list[Path]:
        return [path for pattern in patterns for path in self.path.glob(pattern)]

    def _check_no_foreign_files(self, needs_new_log: bool) -> None:
        is_log_foreign = needs_new_log and not (self.path / RUN_FILE).is_file()
        patterns = (*_OUTPUT_PATTERNS, LOG_FILE) if is_log_foreign else _OUTPUT_PATTERNS
        if foreign_files := [path.relative_to(self.path) for path in self._find_files(*patterns)]:
            raise UserError(
                f"{self.path} holds {format_truncated_list(foreign_files, 3)} from elsewhere. Choose another output "
                "directory."
            )

    def _write_run_record(self, task: Task, checkpoint: Path | None) -> None:
        record = {
            "config": self.config.to_dict(),
            "inputs": self.inputs,
            "version": self.code.version,
            "listing_digest": compute_listing_digest(self.config),
            "classes": task.classes.to_dict(),
            "evaluated_checkpoint": checkpoint and str(checkpoint.absolute()),
        }
        write_record(self.path / RUN_FILE, record)
        (self.path / ACCEPTED_CODE_FILE).unlink(missing_ok=True)
