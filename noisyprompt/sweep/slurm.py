"""Submit work as one Slurm job array."""

import math
import re
import shlex
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from noisyprompt._internal.errors import UserError
from noisyprompt.config.schema import Config
from noisyprompt.plugins.loading import LOADED_PLUGINS, import_plugins
from noisyprompt.sweep.groups import (
    Failures,
    GroupOutcome,
    collect_failures,
    merge_failures,
    report_group_failure,
    train_group,
)

DEFAULT_PARAMETERS = {"job_name": "noisyprompt", "time": 240}
MAX_TIMEOUTS = 20
# Slurm's default MaxArraySize is 1001.
MAX_JOBS = 1000


class _RequeueableJob:
    """Calls `function` with this process's plugins. On preemption or timeout, submitit requeues it and it resumes."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.function, self.plugins = function, list(LOADED_PLUGINS)

    def __call__(self, item: Any) -> Any:
        import_plugins(self.plugins)
        return self.function(item)

    def checkpoint(self, item: Any) -> Any:
        """Return the submission that continues the job for `item`. submitit calls this method by its name."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self, item)


def parse_time_limit(time_limit: object) -> int:
    """Return `time_limit`, in any format of sbatch, as minutes, rounded up as sbatch does. 0 means no limit."""
    text = str(time_limit).strip()
    if text.lower() in ("unlimited", "infinite"):
        return 0
    match = re.fullmatch(r"(?:([0-9]{1,9})-)?([0-9]{1,9}(?::[0-9]{1,9}){0,2})", text)
    if not match:
        raise UserError(
            f"The Slurm `time` is '{text}'. Give minutes, HOURS:MINUTES:SECONDS or DAYS-HOURS, such as 240, "
            "04:00:00 or 1-12."
        )
    days, fields = match[1], [int(field) for field in match[2].split(":")]
    starts_with_hours = days is not None or len(fields) == 3
    unit_seconds = (3600, 60, 1) if starts_with_hours else (60, 1)
    seconds = int(days or 0) * 86400 + sum(field * unit for field, unit in zip(fields, unit_seconds, strict=False))
    return math.ceil(seconds / 60)


def parse_slurm_options(options: dict[str, Any]) -> dict[str, Any]:
    """Return the parameters of submitit's executor for `options`, which are named as in sbatch or in submitit."""
    parameters = DEFAULT_PARAMETERS | _replace_hyphens(options)
    additional = parameters.get("additional_parameters") or {}
    if not isinstance(additional, dict):
        raise UserError("The grid's `additional_parameters` must map options of sbatch to their values.")
    parameters["additional_parameters"] = additional = _replace_hyphens(additional)
    # submitit computes with the time limit when it requeues a job, so it needs the effective limit, as a number.
    parameters["time"] = parse_time_limit(additional.pop("time", parameters["time"]))
    if all((parameters | additional).get(name) for name in ("cpus_per_task", "cpus_per_gpu")):
        raise UserError("Slurm takes `cpus_per_task` or `cpus_per_gpu`, not both. Remove one.")
    # `setup` and `teardown` are lists of the script's lines. Any other option must be a single line.
    for name, value in (*parameters.items(), *additional.items()):
        if name not in ("setup", "teardown", "additional_parameters"):
            _check_single_line(f"The Slurm option {name!r}", name, *(value if isinstance(value, list) else [value]))
    if cpu_count := (parameters | additional).get("cpus_per_task"):
        # From Slurm 22.05 to 23.02, srun does not inherit `cpus_per_task` from sbatch. `srun_args` can override it.
        srun_arguments: Any = parameters.get("srun_args") or []
        srun_arguments = shlex.split(srun_arguments) if isinstance(srun_arguments, str) else srun_arguments
        parameters["srun_args"] = [f"--cpus-per-task={cpu_count}", *srun_arguments]
    return parameters


def _check_single_line(description: str, *values: object) -> None:
    if any(re.search(r"[\r\n\0]", str(value)) for value in values):
        raise UserError(f"{description} contains a line break, which would start a command in the job's script.")


def _replace_hyphens(options: dict[str, Any]) -> dict[str, Any]:
    return {str(name).replace("-", "_"): value for name, value in options.items()}


def submit_jobs(
    function: Callable[[Any], Any], items: Sequence[Any], log_directory: Path, parameters: dict[str, Any]
) -> list[Any]:
    """Submit `function(item)` for each of `items`, and return submitit's jobs, which log to `log_directory`.

    `parameters` is a result of `parse_slurm_options`.
    """
    try:
        import submitit
    except ImportError as error:
        raise UserError('--slurm needs submitit. In the checkout, run: pip install ".[slurm]"') from error
    if not shutil.which("sbatch") or not shutil.which("srun"):
        raise UserError("sbatch or srun is not on the PATH. Run this on the cluster's login node, or omit --slurm.")
    if not items:
        return []
    _check_single_line(f"The directory {str(log_directory)!r}", log_directory)
    executor = submitit.SlurmExecutor(log_directory, max_num_timeout=MAX_TIMEOUTS)
    try:
        executor.update_parameters(**parameters)
        jobs = executor.map_array(_RequeueableJob(function), items)
    except (TypeError, ValueError, submitit.core.utils.FailedJobError) as error:
        raise UserError(f"Slurm rejected the jobs. Check the Slurm options. {error}") from error
    array_id = jobs[0].job_id.partition("_")[0]
    print(
        f"Submitted {len(jobs)} job(s). They continue if this command is stopped; `scancel {array_id}` cancels them.",
        flush=True,
    )
    return jobs


def run_on_slurm(groups: Sequence[list[Config]], output_root: Path, parameters: dict[str, Any]) -> Failures:
    """Submit `groups` with the executor's `parameters`, wait, and return the failures. Logs go under `output_root`."""
    groups_by_job = [list(groups[start::MAX_JOBS]) for start in range(min(len(groups), MAX_JOBS))]
    jobs = submit_jobs(_train_groups, groups_by_job, output_root / ".slurm", parameters)
    return collect_failures(map(_wait_for_job, jobs, groups_by_job, strict=True), sum(map(len, groups)))


def _train_groups(groups: list[list[Config]]) -> Failures:
    return merge_failures(train_group(group, "summary") for group in groups)


def _wait_for_job(job: Any, groups: list[list[Config]]) -> GroupOutcome:
    configs = [config for group in groups for config in group]
    try:
        return GroupOutcome(configs, job.result())
    except Exception as error:  # A job that was canceled or lost its node must not stop the sweep.
        return GroupOutcome(configs, report_group_failure(configs, error))
