"""What `noisyprompt encode` puts into the feature cache."""

import random
from collections import Counter

import pytest

from noisyprompt._internal.cache_directory import list_cache_files
from noisyprompt._internal.hashing import compute_file_digest
from noisyprompt.encoders.backbone import _load_backbone
from noisyprompt.encoders.shards import read_keys
from tests.support.images import make_noisy_image
from tests.support.runs import TINY_SETTINGS, to_cli_arguments
from tests.support.uncached_dataset import create_uncached_dataset


@pytest.fixture
def dataset(color_dataset, tmp_path, monkeypatch):
    _load_backbone.cache_clear()
    yield create_uncached_dataset(color_dataset, tmp_path, monkeypatch)
    _load_backbone.cache_clear()


def count_cached_rows():
    """Return how often each key is stored, by cache namespace and key."""
    return Counter((file.path.parent.name, key) for file in list_cache_files() for key in read_keys(file.path))


@pytest.mark.parametrize(("trainer", "pass_count"), [("KernelEM", 60), ("PoND", 100), ("NAMVP", 160)])
def test_encode_caches_all_features_of_run(trainer, pass_count, dataset, weight_files, run_cli, tmp_path):
    arguments = dataset, "--backbone", weight_files["resnet"], "--trainer", trainer
    assert f"took {pass_count} passes" in run_cli("encode", *arguments)
    rows = count_cached_rows()
    assert "took 0 passes" in run_cli("encode", *arguments)
    run_cli("train", *arguments, "--output-dir", tmp_path / "run", *to_cli_arguments(TINY_SETTINGS))
    if trainer == "KernelEM":
        run_cli("audit", dataset, "--backbone", weight_files["resnet"], "--output-dir", tmp_path / "audit")
    assert count_cached_rows() == rows


@pytest.mark.slow
def test_encode_with_workers_stores_each_image_once_and_resumes(dataset, weight_files, run_cli):
    command = "encode", dataset, "--backbone", weight_files["vit"], "INPUT.RESIZE_MODE", "crop"  # Keys are digests.
    assert "of 60 different images" in run_cli(*command, "--workers", 2)
    rows = count_cached_rows()
    assert set(rows.values()) == {1}
    digests = {compute_file_digest(str(path)) for path in dataset.rglob("*.png")}
    assert sum(key in digests for _, key in rows) == 60

    image_shards = [file for file in list_cache_files() if read_keys(file.path)[0] in digests]
    max(image_shards, key=lambda file: file.size).path.unlink()
    make_noisy_image((9, 9, 9), random.Random(0)).save(dataset / "train/red/new.png")
    run_cli(*command)
    assert set(count_cached_rows().values()) == {1}
    assert len(count_cached_rows()) == len(rows) + 1


def test_encode_rejects_invalid_options_and_small_cache(dataset, weight_files, run_cli, monkeypatch):
    command = "encode", dataset, "--backbone", weight_files["vit"]
    assert "from 1 to 256" in run_cli(*command, "--workers", 0, fails=True)
    assert "requires --slurm" in run_cli(*command, "--sbatch", "partition=gpu", fails=True)
    monkeypatch.setenv("NOISYPROMPT_CACHE_GB", "0.00002")
    assert "Set NOISYPROMPT_CACHE_GB higher" in run_cli(*command, fails=True)
