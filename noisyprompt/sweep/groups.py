"""Execute runs in groups that share a model and a dataset, and report their failures."""

import gc
import traceback
from collections.abc import Iterable, Sequence
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from noisyprompt._internal.errors import UserError, describe_error
from noisyprompt._internal.files import write_bytes
from noisyprompt._internal.progress import create_progress_bar, print_warning
from noisyprompt.config.effective import get_effective_settings
from noisyprompt.config.options import get_dataset_source, get_task_options
from noisyprompt.config.schema import Config
from noisyprompt.sweep.checks import DatasetLoader, find_unfinished_runs
from noisyprompt.sweep.host_runs import HostConfig, execute_host_run
from noisyprompt.tasks.loading import load_dataset
from noisyprompt.tasks.sampling import sample_dataset

if TYPE_CHECKING:
    from noisyprompt.runs.log import Verbosity
    from noisyprompt.training.run import Run

RUNS_PER_GROUP = 10
# Runs are batched up to this many text tokens. Above this limit, the matrix multiplications are already efficient.
MAX_BATCHED_TOKENS = {"cpu": 700, "cuda": 16_000}
# The keys in which the runs of one group may differ.
VARYING_KEYS = ("SEED", "DATASET.NOISE_RATE", "DATASET.NOISE_TYPE")
TRACEBACK_FILE = "traceback.txt"

# The error message of each failed run, by its output directory.
type Failures = dict[str, str]


class GroupOutcome(NamedTuple):
    """The `configs` of a group that has ended, and the `failures` among them."""

    configs: list[Config]
    failures: Failures


def group_runs(configs: Iterable[Config], max_size: int = RUNS_PER_GROUP) -> list[list[Config]]:
    """Return `configs` in groups of at most `max_size` that differ only in seed and noise.

    The groups are sorted by backbone and dataset, so that each backbone loads once.
    """
    groups: dict[str, list[Config]] = {}
    for config in sorted(configs, key=lambda config: (config.model.backbone.name, config.dataset.name)):
        shared = {key: value for key, value in get_effective_settings(config).items() if key not in VARYING_KEYS}
        has_held_out_classes = get_task_options(config).is_open_set
        groups.setdefault(repr((shared, has_held_out_classes, config.dataset.root, config.use_cuda)), []).append(config)
    return [list(chunk) for group in groups.values() for chunk in batched(group, max_size)]


def train_group(
    configs: Sequence[Config], echo: Verbosity = "none", dataset_loader: DatasetLoader = load_dataset
) -> Failures:
    """Execute one group's training runs or evaluations, and return the failures. A failure stops no other run.

    `echo` selects which log lines the runs print, and `dataset_loader` loads the dataset that `configs` share.
    """
    if isinstance(configs[0], HostConfig):
        return merge_failures(_execute_host_run(config) for config in configs if isinstance(config, HostConfig))
    from noisyprompt.training.run import create_run, get_run_class

    run_class, is_evaluation = get_run_class(configs[0]), bool(configs[0].evaluated_run)

    def build_run(config: Config) -> Run:
        return create_run(config, sample_dataset(get_task_options(config), full_dataset), echo=echo)

    def execute_runs(batch: Sequence[Config]) -> None:
        runs = [build_run(config) for config in batch]
        if is_evaluation:
            runs[0].load_model(batch[0].evaluated_run)
            runs[0].test()
        else:
            run_class.train_many(runs)

    def execute_with_fallback(batch: Sequence[Config]) -> Failures:
        try:
            execute_runs(batch)
        except Exception as error:  # No error in one run may stop the sweep.
            if len(batch) == 1:
                return {batch[0].output_dir: _report_failure(batch[0], error)}
            print_warning(
                f"Batched training of {len(batch)} {batch[0].trainer.name} runs failed, so they continue one by one, "
                f"which is slower. The cause: {describe_error(error).splitlines()[0]}"
            )
        else:
            for config in batch:
                Path(config.output_dir, TRACEBACK_FILE).unlink(missing_ok=True)
            return {}
        gc.collect()  # The batch may have run out of memory.
        # Resuming each run separately isolates the one that failed.
        return merge_failures(execute_with_fallback([config]) for config in batch)

    try:
        full_dataset = dataset_loader(get_dataset_source(configs[0]))
        batch_size = _get_max_batched_runs(build_run(configs[0])) if len(configs) > 1 and not is_evaluation else 1
    except Exception as error:
        return report_group_failure(configs, error)
    return merge_failures(map(execute_with_fallback, batched(configs, batch_size)))


def _execute_host_run(config: HostConfig) -> Failures:
    try:
        execute_host_run(config)
    except (UserError, OSError) as error:
        return {config.output_dir: _report_failure(config, error)}
    return {}


def _get_max_batched_runs(run: Run) -> int:
    from noisyprompt.training.trainer import Trainer

    if not isinstance(run, Trainer) or run.model.image_input != "features":
        return 1  # There is no text pass to share, or pixels and patches dominate the time or the memory.
    if not run.model.supports_batched_runs:
        return 1
    return max(1, MAX_BATCHED_TOKENS[run.model.clip.device.type] // run.model.token_count)


def _report_failure(config: Config, error: BaseException) -> str:
    """Return the message for a failed run. Unless `error` is a `UserError`, save its traceback in the run directory."""
    if isinstance(error, UserError):
        return str(error)
    path = Path(config.output_dir, TRACEBACK_FILE)
    try:
        write_bytes(path, "".join(traceback.format_exception(error)).encode(errors="backslashreplace"))
    except OSError:
        return describe_error(error)
    return f"{describe_error(error).splitlines()[0]} (see {path})"


def report_group_failure(configs: Sequence[Config], error: BaseException) -> Failures:
    """Return `error`, which stopped a whole group, as the failure of each of `configs` that did not finish."""
    return {config.output_dir: _report_failure(config, error) for config in find_unfinished_runs(configs)}


def merge_failures(parts: Iterable[Failures]) -> Failures:
    """Return the union of the failures in `parts`."""
    return {directory: message for failures in parts for directory, message in failures.items()}


def collect_failures(outcomes: Iterable[GroupOutcome], run_count: int) -> Failures:
    """Consume `outcomes`, which cover `run_count` runs, printing a line for each, and return all their failures."""
    failures: Failures = {}
    with create_progress_bar("Sweep", run_count, "run") as progress_bar:
        for group, group_failures in outcomes:
            failures |= group_failures
            progress_bar.update(len(group))
            label = f"{group[0].trainer.name} on {group[0].dataset.name}"
            progress_bar.write(f"{label}: {len(group) - len(group_failures)} of {len(group)} runs finished")
    return failures
