"""Reading run directories that contain corrupt files."""

import pytest

from noisyprompt._internal.files import write_json
from noisyprompt.cli import main
from tests.support.run_records import edit_result, write_run_record


@pytest.mark.parametrize(
    "corruption",
    [
        b"",
        b"[]",
        b'{"accuracy": 3}',
        b"\xff\xfe\x00",
        lambda result: result.update(format_version=99),
        lambda result: result.update(format_version="1"),
        lambda result: result.update(config={}),
        lambda result: result.update(config=None),
        lambda result: result.update(accuracy="high"),
        lambda result: result.update(accuracy=float("nan")),
        lambda result: result.update(detection=[1]),
        lambda result: result.update(features=["RN50"]),
        lambda result: result["config"].update(SEED="two"),
    ],
)
def test_read_runs_skips_corrupt_result_with_warning(corruption, capsys, tmp_path):
    write_run_record(tmp_path, 60, seed=1)
    corrupt_directory = write_run_record(tmp_path, 70, seed=2)
    if callable(corruption):
        edit_result(corrupt_directory, corruption)
    else:
        (corrupt_directory / "result.json").write_bytes(corruption)
    assert main(["table", str(tmp_path)]) == 0
    table, warning = capsys.readouterr()
    assert "**60.00** ± 0.00 (1)" in table
    assert "seed2 (unreadable result.json)" in table
    assert str(corrupt_directory / "result.json") in warning


def test_read_runs_skips_corrupt_plan(run_cli, tmp_path):
    write_run_record(tmp_path, 60)
    write_json(tmp_path / ".sweeps/plan.json", {"somewhere": {}})
    assert "**60.00**" in run_cli("table", tmp_path)
