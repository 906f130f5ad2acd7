"""Checks before a sweep: which runs are finished, and whether the others have valid inputs. Does not import torch."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from noisyprompt._internal.errors import UserError
from noisyprompt.catalog.download import find_missing_resources
from noisyprompt.config.effective import get_effective_settings
from noisyprompt.config.options import get_dataset_source, get_task_options
from noisyprompt.config.schema import Config
from noisyprompt.data.dataset import Dataset
from noisyprompt.data.source import DatasetSource
from noisyprompt.noise.synthetic import MissingFeatureExtractorError
from noisyprompt.runs.inputs import (
    PROMPTS_INPUT,
    InputDigests,
    compute_code_digests,
    compute_content_digests,
    compute_listing_digest,
    compute_prompts_digest,
    compute_weights_digest,
)
from noisyprompt.runs.run_directory import RUN_FILE, RunDirectory
from noisyprompt.runs.serialization import read_record
from noisyprompt.sweep.host_runs import HostConfig, is_host_run_finished
from noisyprompt.tasks.building import build_task, make_noisy_labels
from noisyprompt.tasks.loading import load_dataset
from noisyprompt.tasks.options import TaskOptions
from noisyprompt.tasks.sampling import sample_dataset

type DatasetLoader = Callable[[DatasetSource], Dataset]


def find_unfinished_runs(configs: Iterable[Config]) -> list[Config]:
    """Return the entries of `configs` whose output directory has no result for the current inputs."""
    dataset_loader, open_directory = cache(load_dataset), _create_directory_opener()

    def is_finished(config: Config) -> bool:
        if isinstance(config, HostConfig):
            return is_host_run_finished(config)
        return _is_finished(open_directory(config), dataset_loader)

    return [config for config in configs if not is_finished(config)]


def reconcile_finished_runs(configs: Iterable[Config]) -> int:
    """Record the code changes that the finished runs `configs` accept. Return the count from other releases."""
    open_directory = _create_directory_opener()
    return sum(not open_directory(config).reconcile_code() for config in configs if not isinstance(config, HostConfig))


def _create_directory_opener() -> Callable[[Config], RunDirectory]:
    """Return a function that opens a config's `RunDirectory` with only code digests, computed once for each method."""
    digests_by_code: dict[tuple[str, str], InputDigests] = {}

    def open_directory(config: Config) -> RunDirectory:
        key = config.trainer.name, config.dataset.noise_type if config.dataset.noise_rate else ""
        if key not in digests_by_code:
            digests_by_code[key] = compute_code_digests(config)
        return RunDirectory(config.output_dir, config, digests_by_code[key])

    return open_directory


def _is_finished(directory: RunDirectory, dataset_loader: DatasetLoader) -> bool:
    config = directory.config
    try:
        result = directory.read_finished_result()
        if result is None:
            return False
        checkpoint = None
        # Each `has_same_run` below raises a `UserError` if a digest differs from the stored one.
        if config.evaluated_run and result["evaluated_checkpoint"]:
            # Relative to the training run's current directory, since the output may have been moved.
            checkpoint = Path(config.evaluated_run, *Path(result["evaluated_checkpoint"]).parts[-2:])
            digests = {PROMPTS_INPUT: compute_prompts_digest(config, checkpoint)}
            RunDirectory(config.output_dir, config, digests).has_same_run()
        if _can_input_files_differ(config):
            options = get_task_options(config)
            dataset = sample_dataset(options, dataset_loader(options.source))
            task = build_task(options, dataset, for_training=result["sample_hash"] is not None)
            RunDirectory(config.output_dir, config, compute_content_digests(config, task, checkpoint)).has_same_run()
    except UserError, OSError:
        return False  # The run reports the error itself, and the other runs continue.
    return True


def _can_input_files_differ(config: Config) -> bool:
    """Return whether the input files of `config` may have changed since its run.

    A benchmark is identified by its root and its split files. A user's files must be read to be compared.
    """
    has_user_files = any(os.path.isabs(str(value)) for value in get_effective_settings(config).values())
    if has_user_files or compute_weights_digest(config):
        return True
    record = read_record(Path(config.output_dir, RUN_FILE))
    has_changed_listing = compute_listing_digest(config) not in (None, record.get("listing_digest"))
    return has_changed_listing or record["config"]["DATASET"]["ROOT"] != config.dataset.root


def validate_inputs(configs: Sequence[Config], *, download: bool) -> None:
    """Raise a `UserError` if a dataset, shot count, noise setting or class-names file of `configs` would fail later.

    Without `download`, a benchmark that is not on disk is reported and skipped.
    """
    for source in dict.fromkeys(map(get_dataset_source, configs)):
        if not download and find_missing_resources(source.name, Path(source.root)):
            print(f"{source.name} is not in {source.root} yet; see `noisyprompt data list`")
            continue
        full_dataset = load_dataset(source)
        task_options = [_get_applied_options(config) for config in configs if get_dataset_source(config) == source]
        for clean_options, noisy_variants in _group_by_sampling(task_options).items():
            dataset = sample_dataset(clean_options, full_dataset)
            build_task(clean_options, dataset, for_training=False)
            for options in noisy_variants:
                # Noise that needs features is skipped, since this may be a cluster's login node.
                with suppress(MissingFeatureExtractorError):
                    sampled_dataset = sample_dataset(options, full_dataset) if options.is_open_set else dataset
                    make_noisy_labels(options, sampled_dataset)


def _get_applied_options(config: Config) -> TaskOptions:
    """Return the task options of `config`. An evaluation inherits its run's noise settings, but never applies them."""
    options = get_task_options(config)
    return replace(options, noise_rate=0.0, noise_file="") if config.evaluated_run else options


def _group_by_sampling(task_options: Iterable[TaskOptions]) -> dict[TaskOptions, set[TaskOptions]]:
    """Map each distinct set of options without noise to its noisy variants. Seed 1 represents all seeds."""
    variants: dict[TaskOptions, set[TaskOptions]] = {}
    for options in task_options:
        noisy_options = replace(options, seed=1, feature_extractor=None)
        clean_options = replace(noisy_options, noise_type="sym", noise_rate=0.0, noise_options=None)
        variants.setdefault(clean_options, set()).add(noisy_options)
    return variants
