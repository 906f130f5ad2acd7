"""Selecting a run's images from a dataset."""

import os
import pickle
import sys
import types

import pytest

from noisyprompt import UserError
from noisyprompt.data.dataset import Split
from noisyprompt.data.source import DatasetSource
from noisyprompt.tasks.options import TaskOptions
from noisyprompt.tasks.sampling import sample_dataset
from tests.support.benchmark_layouts import write_benchmark


class Datum:
    __module__ = "upstream_package"


@pytest.fixture
def dtd_options(tmp_path):
    write_benchmark(tmp_path, "dtd")
    return TaskOptions(DatasetSource("dtd", str(tmp_path)), shots=2)


def write_fewshot_pickle(root, items):
    (root / "dtd/split_fewshot").mkdir()
    (root / "dtd/split_fewshot/shot_2-seed_1.pkl").write_bytes(pickle.dumps({"train": items}, pickle.HIGHEST_PROTOCOL))


def test_sample_dataset_uses_fewshot_pickle_from_other_root(dtd_options, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "upstream_package", types.SimpleNamespace(Datum=Datum))
    items = [Datum() for _ in range(3)]
    for label, item in enumerate(items):
        item._impath, item._label = f"/old/root/dtd/images/cars_train/{label}_2.jpg", label
    write_fewshot_pickle(tmp_path, items)
    expected = tuple(f"{tmp_path}/dtd/images/cars_train/{label}_2.jpg" for label in range(3))
    assert sample_dataset(dtd_options).train == Split(expected, (0, 1, 2))


def test_sample_dataset_executes_no_code_from_fewshot_pickle(dtd_options, tmp_path):
    class DirectoryCreator:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "executed"),)

    write_fewshot_pickle(tmp_path, [DirectoryCreator()])
    with pytest.raises(UserError, match="Delete it to sample"):
        sample_dataset(dtd_options)
    assert not (tmp_path / "executed").exists()


def test_sample_dataset_gives_user_data_same_digest_for_every_sample(color_dataset):
    source = DatasetSource(str(color_dataset))
    full, sampled = sample_dataset(TaskOptions(source)), sample_dataset(TaskOptions(source, shots=2, seed=2))
    assert (sampled.is_user_data, sampled.is_benchmark, len(sampled.train)) == (True, False, 8)
    assert sampled.provenance.digest == full.provenance.digest != ""
