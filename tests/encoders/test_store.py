"""The feature cache: hits, invalidation, corruption, eviction and sharing."""

import os
import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from noisyprompt._internal.cache_directory import list_cache_files, trim_cache
from noisyprompt.data.images import ImageDecodeError
from noisyprompt.data.samples import ImageSamples
from noisyprompt.encoders.decoding import get_decoder_versions
from noisyprompt.encoders.prompted import ClipFeatureSource
from noisyprompt.encoders.views import View
from tests.support.images import make_noisy_image
from tests.support.models import load_clip_features


class CountingSource(ClipFeatureSource):
    """A source with no index in memory, as in a new process, that records the images it decodes."""

    def __init__(self, backbone):
        super().__init__(load_clip_features(backbone, "fp16", use_cuda=True).encoder)
        self.decoded_indices = []

    def encode_paths(self, paths, view=None):
        decoded_indices = self.decoded_indices

        class RecordingSamples(ImageSamples):
            def open(self, index, min_side=None):
                decoded_indices.append(index)
                return super().open(index, min_side)

        return self.get_view_features(RecordingSamples(paths), view or View())


def encode_paths(backbone, paths, view=None):
    return CountingSource(backbone).encode_paths(paths, view)


def count_cache_misses(backbone, paths, view=None):
    source = CountingSource(backbone)
    source.encode_paths(paths, view)
    return len(source.decoded_indices)


@pytest.fixture
def paths(color_dataset, tmp_path, monkeypatch):
    """Twenty images that a test may modify, with an empty cache."""
    monkeypatch.setenv("NOISYPROMPT_CACHE", str(tmp_path / "cache"))
    return sorted(map(str, shutil.copytree(color_dataset / "test", tmp_path / "images").glob("*/*")))


def test_features_depend_on_content_only_and_are_encoded_once(weight_files, paths, tmp_path):
    first_source, second_source = CountingSource(weight_files["resnet"]), CountingSource(weight_files["resnet"])
    features = first_source.encode_paths(paths)
    reordered = second_source.encode_paths([shutil.copy(paths[3], tmp_path / "renamed.png"), *paths[::-1]])
    assert (len(first_source.decoded_indices), second_source.decoded_indices) == (len(paths), [])
    assert torch.equal(reordered, torch.cat([features[3:4], features.flip(0)]))
    trim_cache(0)
    assert torch.equal(encode_paths(weight_files["resnet"], paths[13:10:-1]), features[11:14].flip(0))


def test_cache_misses_after_change_of_image_view_or_weights(weight_files, paths, tmp_path):
    weights_path = shutil.copy(weight_files["resnet"], str(tmp_path / "clip.safetensors"))
    backbone = f"openai:{weights_path}"
    source = CountingSource(backbone)
    features, status = source.encode_paths(paths), os.stat(paths[0])
    make_noisy_image((0, 0, 0), random.Random(0)).save(paths[0])
    os.utime(paths[0], ns=(status.st_atime_ns, status.st_mtime_ns))
    new_features = source.encode_paths(paths)
    assert (new_features != features).any(1).tolist() == [True] + [False] * 19
    for view in (
        View("bilinear"),
        View(mirrored=True),
        View(squashed=True),
        View(random_flip=True),
        View(crop_scale=(0.1, 0.5)),
        View(crop_scale=(0.1, 0.5), seed=(1,)),
    ):
        assert count_cache_misses(backbone, paths, view) == len(paths)
    os.replace(shutil.copy(weight_files["vit"], tmp_path / "other"), weights_path)
    assert not torch.allclose(encode_paths(backbone, paths), new_features)


def test_cache_misses_after_change_of_decoder(weight_files, paths, monkeypatch):
    assert any(str(entry).startswith("jpg ") for entry in get_decoder_versions())
    encode_paths(weight_files["vit"], paths)
    monkeypatch.setattr("noisyprompt.encoders.features.get_decoder_versions", lambda: ["jpg 9e"])
    assert count_cache_misses(weight_files["vit"], paths) == len(paths)


def truncate_file(path):
    os.truncate(path, path.stat().st_size - 9)


@pytest.mark.parametrize("break_shard", [truncate_file, os.remove])
def test_truncated_or_deleted_shard_is_encoded_again(break_shard, weight_files, paths):
    source = CountingSource(weight_files["vit"])
    features = source.encode_paths(paths)
    source.encode_paths(paths)  # Indexes the shard.
    break_shard(list_cache_files()[0].path)
    assert torch.equal(source.encode_paths(paths), features)
    assert count_cache_misses(weight_files["vit"], paths) == 0


def test_corrupt_shard_never_changes_features(weight_files, paths):
    features, generator = encode_paths(weight_files["vit"], paths), random.Random(0)
    for _ in range(60):
        path = list_cache_files()[-1].path
        content = bytearray(path.read_bytes())
        start, length = generator.randrange(len(content) // generator.choice([1, 20])), generator.choice([1, 8, 2000])
        content[start : start + length] = generator.choice([bytes, generator.randbytes])(length)[: len(content) - start]
        path.write_bytes(content)
        assert torch.equal(encode_paths(weight_files["vit"], paths), features)


def test_concurrent_sources_write_one_shard(weight_files, paths):
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda _: encode_paths(weight_files["vit"], paths), range(3)))
    assert all(torch.equal(features, results[0]) for features in results)
    assert len(list_cache_files()) == 1


def test_size_limit_evicts_least_recently_used_shard(weight_files, paths, monkeypatch, run_cli):
    for timestamp, shard_paths in ((800, paths[:5]), (900, paths[5:10])):
        encode_paths(weight_files["vit"], shard_paths)
        os.utime(list_cache_files()[-1].path, (timestamp, timestamp))
    encode_paths(weight_files["vit"], paths[:5])
    monkeypatch.setenv("NOISYPROMPT_CACHE_GB", f"{2.5 * list_cache_files()[0].size / 10**9:.9f}")
    encode_paths(weight_files["vit"], paths[10:15])
    assert count_cache_misses(weight_files["vit"], paths[:5]) == 0
    assert "in 2 files" in run_cli("cache")
    assert "in 0 files" in run_cli("cache", "clear")


def test_image_replaced_during_encoding_is_not_cached_under_old_key(weight_files, paths):
    samples, original = ImageSamples(paths), Path(paths[0]).read_bytes()
    samples.get_digest(0)
    shutil.copy(paths[-1], paths[0])
    with pytest.raises(ImageDecodeError, match="changed while"):
        CountingSource(weight_files["vit"]).get_image_features(samples)
    assert count_cache_misses(weight_files["vit"], paths[:1]) == 1
    Path(paths[0]).write_bytes(original)
    assert count_cache_misses(weight_files["vit"], paths[:1]) == 1


@pytest.mark.parametrize("mode", [0o2770, 0o700])
def test_cache_files_inherit_permissions_of_cache_directory(mode, weight_files, paths, tmp_path):
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache").chmod(mode)
    encode_paths(weight_files["vit"], paths)
    modes = {
        (path.is_dir(), path.stat().st_mode & 0o7777)
        for path in (tmp_path / "cache").rglob("*")
        if path.suffix != ".sqlite"
    }
    assert modes == {(True, mode), (False, mode & 0o666)}


def test_read_only_cache_serves_existing_features(weight_files, paths, monkeypatch):
    cached_features = encode_paths(weight_files["vit"], paths[:5])

    def raise_permission_error(directory):
        raise PermissionError(13, "Permission denied")

    for module in ("_internal.cache_directory", "_internal.file_metadata_cache", "encoders.store"):
        monkeypatch.setattr(f"noisyprompt.{module}.create_cache_directory", raise_permission_error)
    source = CountingSource(weight_files["vit"])
    assert torch.equal(source.encode_paths(paths)[:5], cached_features)
    assert (len(source.decoded_indices), len(list_cache_files())) == (len(paths) - 5, 1)
