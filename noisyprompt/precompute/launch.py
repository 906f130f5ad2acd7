"""Encode each partition in its own process on this machine, or in its own Slurm job."""

from collections.abc import Sequence
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, Any

from noisyprompt._internal.cache_directory import create_cache_directory, get_slurm_log_directory, require_cache_writes
from noisyprompt._internal.errors import UserError, describe_error
from noisyprompt._internal.malloc_tuning import retain_freed_memory
from noisyprompt.plugins.loading import LOADED_PLUGINS, Plugin, import_plugins
from noisyprompt.precompute.partition import EncodingPartition
from noisyprompt.sweep.slurm import submit_jobs

if TYPE_CHECKING:
    from noisyprompt.precompute.fill_cache import EncodingResult

RESUME_HINT = "Repeat the command to resume."


def encode_locally(partitions: Sequence[EncodingPartition], gpus: Sequence[str]) -> list[EncodingResult]:
    """Encode `partitions`, and return their results in order. Workers are assigned `gpus` round-robin.

    The cores are divided among the workers. A single partition is encoded in this process.
    """
    if len(partitions) == 1:
        return _unwrap_results([_encode_or_describe_error(partitions[0])])
    import torch

    from noisyprompt._internal.process_pool import WorkerExit, map_in_processes

    encode = partial(_encode_in_worker, LOADED_PLUGINS, max(1, torch.get_num_threads() // len(partitions)))
    worker_gpus = [gpus[index % len(gpus)] if gpus else None for index in range(len(partitions))]
    outcomes = {}
    with closing(map_in_processes(encode, partitions, worker_gpus)) as results:
        for index, outcome in results:
            if isinstance(outcome, WorkerExit):
                raise UserError(f"A worker died {outcome}. If it ran out of memory, lower --workers. {RESUME_HINT}")
            outcomes[index] = outcome
    return _unwrap_results([outcomes[index] for index in range(len(partitions))])


def encode_on_slurm(partitions: Sequence[EncodingPartition], parameters: dict[str, Any]) -> list[EncodingResult]:
    """Submit a job for each of `partitions` with the executor's `parameters`, wait, and return their results."""
    log_directory, outcomes = get_slurm_log_directory(), []
    create_cache_directory(log_directory)
    for job in submit_jobs(_encode_or_describe_error, partitions, log_directory, parameters):
        try:
            outcomes.append(job.result())
        except Exception:  # submitit has many exception types for a job that crashed, was canceled or lost its node.
            outcomes.append(f"Job {job.job_id} failed; its log is in {log_directory}. {RESUME_HINT}")
    return _unwrap_results(outcomes)


def _encode_in_worker(plugins: list[Plugin], thread_count: int, partition: EncodingPartition) -> EncodingResult | str:
    import torch

    torch.set_num_threads(thread_count)
    import_plugins(plugins)
    return _encode_or_describe_error(partition)


def _encode_or_describe_error(partition: EncodingPartition) -> EncodingResult | str:
    """Return the result of encoding `partition`, or the message of an input, I/O or memory error."""
    from noisyprompt.precompute.fill_cache import encode_partition

    retain_freed_memory()
    try:
        with require_cache_writes():
            return encode_partition(partition)
    except (UserError, OSError, MemoryError) as error:
        return describe_error(error)


def _unwrap_results(outcomes: Sequence[EncodingResult | str]) -> list[EncodingResult]:
    """Return `outcomes` if all are results. Otherwise raise a `UserError` with their distinct error messages."""
    if messages := [outcome for outcome in outcomes if isinstance(outcome, str)]:
        raise UserError("\n".join(dict.fromkeys(messages)))
    return [outcome for outcome in outcomes if not isinstance(outcome, str)]
