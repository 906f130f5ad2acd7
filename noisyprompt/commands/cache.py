"""`noisyprompt cache`: show the size of the feature cache, or clear it."""

import argparse
import os
import shutil

from noisyprompt._internal import file_metadata_cache
from noisyprompt._internal.cache_directory import (
    SHARD_SUFFIX,
    get_features_directory,
    get_size_limit_bytes,
    get_slurm_log_directory,
    list_cache_files,
    trim_cache,
)
from noisyprompt._internal.errors import UserError, format_truncated_list


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=("info", "clear"), nargs="?", default="info")


def run_command(args: argparse.Namespace) -> None:
    if args.action == "clear":
        _clear_cache()
    cache_files = list_cache_files()
    size_gb, limit_gb = sum(file.size for file in cache_files) / 10**9, get_size_limit_bytes() / 10**9
    print(f"{get_features_directory()}: {size_gb:.3f} GB in {len(cache_files):,} files, limit {limit_gb:g} GB")


def _clear_cache() -> None:
    """Delete the features, this user's file metadata and the Slurm logs. Raise `UserError` if any remain."""
    trim_cache(0)
    file_metadata_cache.clear_cache()
    shutil.rmtree(get_slurm_log_directory(), ignore_errors=True)
    undeleted_paths = [file.path for file in list_cache_files() if file.path.suffix == SHARD_SUFFIX]
    undeleted_paths += [
        path for path in (file_metadata_cache.get_database_path(), get_slurm_log_directory()) if path.exists()
    ]
    # Another user's private directory hides its shards.
    directories = [get_features_directory(), *get_features_directory().glob("*/")]
    undeleted_paths += [path for path in directories if path.exists() and not os.access(path, os.R_OK)]
    if undeleted_paths:
        raise UserError(
            f"Could not delete {format_truncated_list(undeleted_paths, 3)}. Check the permissions, and that no other "
            "process is writing to the cache."
        )
