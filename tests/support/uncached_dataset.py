"""A dataset of which neither the cache nor this process has any record."""

import shutil

from noisyprompt._internal import hashing


def create_uncached_dataset(color_dataset, directory, monkeypatch):
    """Copy `color_dataset` under `directory` with one duplicate (61 files, 60 images), and select an empty cache."""
    monkeypatch.setenv("NOISYPROMPT_CACHE", str(directory / "cache"))
    monkeypatch.setattr(hashing, "MIN_FILE_AGE_NANOSECONDS", -1)  # Cache the digests of files that were just written.
    monkeypatch.setattr(hashing, "_digests_by_stat_key", {})
    dataset = shutil.copytree(color_dataset, directory / "data")
    shutil.copy(dataset / "train/red/0.png", dataset / "test/red/copy.png")
    return dataset
