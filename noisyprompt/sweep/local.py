"""Run a sweep on this machine, with one worker process for each GPU."""

import math
import os
from collections.abc import Generator, Sequence
from contextlib import closing
from functools import lru_cache, partial

from noisyprompt._internal.errors import UserError
from noisyprompt._internal.process_pool import UnusableGpuError, WorkerExit, map_in_processes
from noisyprompt.config.schema import Config
from noisyprompt.plugins.loading import LOADED_PLUGINS, Plugin, import_plugins
from noisyprompt.sweep.groups import (
    RUNS_PER_GROUP,
    Failures,
    GroupOutcome,
    collect_failures,
    group_runs,
    report_group_failure,
    train_group,
)
from noisyprompt.tasks.loading import load_dataset

RUNS_PER_GPU_GROUP = 40
# A group that kills two workers would kill a third.
MAX_ATTEMPTS = 2

# Groups are sorted by dataset, and listing a large dataset is slower than many runs.
_load_dataset_cached = lru_cache(maxsize=1)(load_dataset)


def get_visible_gpus() -> list[str]:
    """Return, for each GPU that this process can see, the value of `CUDA_VISIBLE_DEVICES` that selects it."""
    import torch

    device_list = os.environ.get("CUDA_VISIBLE_DEVICES")
    return [device_list.split(",")[index] if device_list else str(index) for index in range(torch.cuda.device_count())]


def run_locally(configs: Sequence[Config]) -> Failures:
    """Execute the runs of `configs`, and return the failures. With fewer than two GPUs, no worker is started."""
    if not configs:
        return {}
    from noisyprompt._internal.devices import select_device

    _load_dataset_cached.cache_clear()
    run_count, use_cuda = len(configs), any(config.use_cuda for config in configs)
    gpus = get_visible_gpus() if use_cuda else []
    # Large groups saturate a GPU, but each GPU should get at least one group.
    groups = group_runs(configs, min(RUNS_PER_GPU_GROUP, math.ceil(run_count / len(gpus))) if gpus else RUNS_PER_GROUP)
    if len(gpus) < 2:
        select_device(use_cuda)  # An unusable GPU then gives one error, not one for each run.
        outcomes = (GroupOutcome(group, train_group(group, dataset_loader=_load_dataset_cached)) for group in groups)
    else:
        outcomes = _train_on_gpus(groups, gpus)
    with closing(outcomes):
        return collect_failures(outcomes, run_count)


def _train_on_gpus(groups: Sequence[list[Config]], gpus: Sequence[str]) -> Generator[GroupOutcome]:
    """Yield each group's outcome as it ends. Closing the generator kills the workers, which corrupts no file."""
    results = map_in_processes(partial(_train_in_worker, LOADED_PLUGINS), groups, gpus, max_attempts=MAX_ATTEMPTS)
    with closing(results):
        for index, result in results:
            if isinstance(result, WorkerExit):
                error = UserError(
                    f"Its worker died {MAX_ATTEMPTS} times, last {result}. If it ran out of memory, lower the batch "
                    "sizes, or use fewer GPUs with CUDA_VISIBLE_DEVICES."
                )
                result = report_group_failure(groups[index], error)
            yield GroupOutcome(groups[index], result)


def _train_in_worker(plugins: list[Plugin], group: list[Config]) -> Failures:
    from noisyprompt._internal.devices import select_device

    try:
        select_device(group[0].use_cuda)
    except UserError as error:
        raise UnusableGpuError(str(error)) from None
    try:
        import_plugins(plugins)
        return train_group(group, dataset_loader=_load_dataset_cached)
    except (Exception, SystemExit) as error:  # The pool would re-raise `error` and stop the other groups.
        return report_group_failure(group, error)
