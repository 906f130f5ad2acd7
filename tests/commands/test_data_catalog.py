"""The commands `data list` and `data get`."""

import re

from tests.support.benchmark_layouts import write_benchmark


def test_data_list_shows_ready_and_missing_datasets(run_cli, tmp_path):
    write_benchmark(tmp_path, "food101n")
    lines = run_cli("data", "list", "--root", tmp_path).splitlines()
    assert [line.split()[0] for line in lines if line.endswith("ready")] == ["food101", "food101n", "demo"]
    (tmp_path / "food-101/split_zhou_Food101.json").unlink()
    assert re.search("food101n +101  missing, can be fetched", run_cli("data", "list", "--root", tmp_path))


def test_data_get_reports_ready_dataset_or_manual_steps(run_cli, tmp_path):
    write_benchmark(tmp_path, "food101n")
    assert "ready in" in run_cli("data", "get", "food101n", "--root", tmp_path)
    message = run_cli("data", "get", "imagenet", "--root", tmp_path, fails=True)
    assert f"{tmp_path}/imagenet/images/train: register at" in message
