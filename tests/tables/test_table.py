"""The rows, columns and summary columns of a table."""

import pytest

from tests.support.run_records import read_table_rows, write_evaluation_record, write_run_record

BASE, NEW = ({"DATASET.SUBSAMPLE_CLASSES": classes} for classes in ("base", "new"))


def test_dataset_columns_include_average(run_cli, tmp_path):
    for dataset, seed, accuracy in [
        ("eurosat", 1, 60),
        ("eurosat", 2, 70),
        ("caltech101", 1, 92),
        ("caltech101", 2, 90),
    ]:
        write_run_record(tmp_path, accuracy, dataset=dataset, seed=seed)
    write_run_record(tmp_path, 99, trainer="CoOp")
    text = run_cli("table", tmp_path, "--columns", "dataset")
    assert "### RN50, 16 shots, sym 0.5\n\n| Trainer | caltech101 | eurosat | Average |" in text
    assert f"| **78.00** ± 2.00 (2) [{(91.21 + 67.86) / 2:.2f}] |" in text
    assert "| CoOp | - | **99.00** ± 0.00 (1) [56.48] | - |" in text


def test_average_over_unequal_seeds_has_no_spread(run_cli, tmp_path):
    for dataset, seed, accuracy in [("eurosat", 1, 60), ("eurosat", 2, 70), ("dtd", 1, 45)]:
        write_run_record(tmp_path, accuracy, dataset=dataset, seed=seed)
    assert "(2) | **55.00** |" in run_cli("table", tmp_path, "--columns", "dataset", "--no-published")


def test_classes_columns_include_harmonic_mean(run_cli, tmp_path):
    for dataset, base, new in [("dtd", 80, 20), ("eurosat", 60, 60)]:
        training_directory = write_run_record(tmp_path, base, dataset=dataset, settings=BASE)
        write_evaluation_record(tmp_path, new, training_directory, f"new/{dataset}", dataset=dataset, settings=NEW)
    arguments = "table", tmp_path, "--columns", "dataset,classes", "--spread", "none", "--row", "PoND"
    text = run_cli(*arguments).replace("*", "")
    assert "| dtd base | dtd new | dtd H | eurosat base | eurosat new | eurosat H | Average base |" in text
    # The last is the harmonic mean of 70 and 40, not the mean of 32 and 60.
    assert "| PoND | 80.00 | 20.00 | 32.00 | 60.00 | 60.00 | 60.00 | 70.00 | 40.00 | 50.91 |" in text
    assert r" & \multicolumn{3}{c}{dtd} & \multicolumn{3}{c}{eurosat}" in run_cli(*arguments, "--format", "latex")
    assert [(row["dataset"], row["mean"]) for row in read_table_rows(run_cli, *arguments[1:])][-1] == (
        "Average",
        "50.9091",
    )


def test_columns_accept_any_config_key(run_cli, tmp_path):
    for exponent in (0.5, 0.1):
        write_run_record(tmp_path, 100 * exponent, settings={"TRAINER.POND.GCE_Q": exponent})
    write_run_record(tmp_path, 40, trainer="CoOp")
    text = run_cli("table", tmp_path, "--columns", "gce_q", "--spread", "none")
    assert "| Trainer | GCE_Q 0.1 | GCE_Q 0.5 |" in text
    assert "| CoOp | **40.00** [56.48] | 40.00 [56.48] |\n| PoND | 10.00 | **50.00** [67.86] |" in text


def test_row_option_selects_orders_and_renames_rows(run_cli, tmp_path):
    for trainer, accuracy in [("CoOp", 50), ("PoND", 60), ("KernelEM", 80)]:
        write_run_record(tmp_path, accuracy, trainer=trainer)
    text = run_cli(
        "table", tmp_path, "--row", "PoND=Ours (k=0.5)", "--row", "CoOp", "--spread", "none", "--no-published"
    )
    assert "| --- | --- |\n| Ours (k=0.5) | **60.00** |\n| CoOp | 50.00 |\n\n" in text
    assert "KernelEM" not in text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--row", "pond=Ours"], "Did you mean 'PoND'?"),
        (["--row", "PoND=A", "--row", "PTNL=A"], "repeats a row or a name"),
        (["--compare", "Coop"], "Unknown row 'Coop'"),
        (["--columns", "datasets"], "Did you mean 'dataset'?"),
        (["--columns", "GCE_Q"], "TRAINER.POND.GCE_Q or TRAINER.PTNL.GCE_Q"),
        (["--columns", "seed"], "cannot be an axis"),
        (["--merge", "noise"], "given twice"),
    ],
)
def test_table_rejects_invalid_rows_and_axes(arguments, message, run_cli, tmp_path):
    write_run_record(tmp_path, 60)
    write_run_record(tmp_path, 50, trainer="PTNL")
    assert message in run_cli("table", tmp_path, *arguments, fails=True)


def test_cost_table_bolds_minimum_and_separates_devices(run_cli, tmp_path):
    for trainer, seed, seconds, device in [("CoOp", 1, 200, "A"), ("PoND", 1, 300, "A"), ("PoND", 2, 900, "B")]:
        write_run_record(
            tmp_path, 60, trainer=trainer, seed=seed, fields={"seconds": {"total": seconds}, "device": device}
        )
    text = run_cli("table", tmp_path, "--metric", "seconds", "--spread", "none")
    assert "| CoOp | **200.00** |\n| PoND (device A) | 300.00 |\n| PoND (device B) | 900.00 |" in text
    assert "CoOp, PoND (device A): timed on A." in text
