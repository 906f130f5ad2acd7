"""Loading the benchmarks from CoOp's layouts."""

import os
from collections import Counter
from pathlib import Path

import pytest

from noisyprompt import UserError
from noisyprompt.catalog.specs import CATALOG
from noisyprompt.config.options import get_task_options
from noisyprompt.config.run_config import build_config
from noisyprompt.config.yaml_file import read_yaml
from noisyprompt.data.fingerprint import compute_sample_hash
from noisyprompt.tasks.building import build_task
from noisyprompt.tasks.loading import resolve_dataset_name
from noisyprompt.tasks.sampling import sample_dataset
from tests.support.benchmark_layouts import CLASS_NAMES, SPLIT_FILE_LAYOUTS, write_benchmark, write_blank_image
from tests.support.files import CHECKOUT


def make_options(name, root, shots=2):
    return get_task_options(build_config({"DATASET.NAME": name, "DATASET.ROOT": root, "DATASET.NUM_SHOTS": shots}))


@pytest.mark.parametrize("name", sorted(CATALOG.keys() - {"demo"}))
def test_load_benchmark_reads_layout_and_writes_nothing(name, tmp_path):
    write_benchmark(tmp_path, name)
    paths_before = sorted(tmp_path.rglob("*"))
    options = make_options(name, tmp_path)
    dataset = sample_dataset(options)
    assert dataset.class_names == CLASS_NAMES
    assert (dataset.is_benchmark, dataset.is_user_data, dataset.provenance.digest) == (True, False, "")
    assert Counter(dataset.test.labels) == {0: 3, 1: 3, 2: 3}
    assert Counter(dataset.train.labels) == ({} if CATALOG[name].evaluation_only else {0: 2, 1: 2, 2: 2})
    assert all(map(os.path.isfile, dataset.train.paths + dataset.test.paths))
    task = build_task(options, dataset, for_training=bool(dataset.train))
    assert (task.true_labels is None) == (name == "food101n")
    assert sorted(tmp_path.rglob("*")) == paths_before
    assert resolve_dataset_name(read_yaml(CHECKOUT / f"configs/datasets/{name}.yaml")["DATASET"]["NAME"], "") == name


@pytest.mark.skipif(
    "NOISYPROMPT_TEST_SPLITS" not in os.environ,
    reason="NOISYPROMPT_TEST_SPLITS does not name a directory of CoOp's split files",
)
@pytest.mark.parametrize(
    ("name", "expected"),
    [("caltech101", "e60a836bd33cbba3"), ("eurosat", "ad260707da9107f1"), ("dtd", "daf3b28e531fbc4b")],
)
def test_official_split_gives_pinned_sample_hash(name, expected, tmp_path):
    directory, image_base, registry_name = SPLIT_FILE_LAYOUTS[name]
    write_blank_image(tmp_path / directory / image_base / "any.jpg")
    file_name = f"split_zhou_{registry_name}.json"
    (tmp_path / directory / file_name).symlink_to(Path(os.environ["NOISYPROMPT_TEST_SPLITS"], file_name).absolute())
    assert compute_sample_hash(sample_dataset(make_options(name, tmp_path, shots=16))) == expected


@pytest.mark.parametrize(
    ("edit_text", "message"),
    [
        (lambda text: text.replace("cars_test/0_0", "../../0_0"), "is outside"),
        (lambda text: text.replace('"val"', '"dev"'), "not a split file"),
        (lambda text: text[:-9], "not valid JSON"),
        (lambda text: text.replace("cars_test/0_0", "cars_test/gone"), "1 images that the split lists are missing"),
    ],
)
def test_load_benchmark_rejects_invalid_split_file(edit_text, message, tmp_path):
    write_benchmark(tmp_path, "eurosat")
    path = tmp_path / "eurosat/split_zhou_EuroSAT.json"
    path.write_text(edit_text(path.read_text()))
    options = make_options("eurosat", tmp_path)
    with pytest.raises(UserError, match=message):
        build_task(options, sample_dataset(options))
