"""Which cells show a published accuracy."""

from tests.support.run_records import read_table_rows, write_run_record


def test_published_asymmetric_accuracy_applies_to_asym_global_only(run_cli, tmp_path):
    write_run_record(tmp_path, 80, noise=0.3, noise_type="asym")
    write_run_record(tmp_path, 55, noise=0.3, noise_type="asym_global")
    assert "| PoND | **80.00** ± 0.00 (1) | **55.00** ± 0.00 (1) [53.05] |" in run_cli("table", tmp_path)


def test_open_set_run_has_no_published_accuracy(run_cli, tmp_path):
    write_run_record(tmp_path, 70.0, noise_type="open_set")
    assert {row["published"] for row in read_table_rows(run_cli, tmp_path)} == {""}
    write_run_record(tmp_path, 60.0)
    assert {row["published"] for row in read_table_rows(run_cli, tmp_path)} == {"", "37.56", "67.86"}
