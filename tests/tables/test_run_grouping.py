"""Which runs a table pools, and which it separates."""

import shutil

import pytest

from tests.support.files import read_result
from tests.support.run_records import edit_result, read_table_rows, write_evaluation_record, write_run_record

DATA_INPUT_KEY = "images, labels or class names"


def test_table_pools_only_seeds_of_one_setting(run_cli, tmp_path):
    first_directory = write_run_record(tmp_path, 60, seed=1)
    write_run_record(tmp_path, 70, seed=2)
    write_run_record(tmp_path, 50, noise_type="pairflip")
    write_run_record(tmp_path, 10, settings={"OPTIM.MAX_EPOCH": 200})
    write_run_record(tmp_path, 99, settings={"TEST.FINAL_MODEL": "best_val"})
    write_run_record(tmp_path, 98, shots=4)
    shutil.copytree(first_directory, tmp_path / "z copy")
    text = run_cli("table", tmp_path)
    assert "| ZeroshotCLIP | 36.00 [37.56] | 36.00 [37.56] |" in text
    assert "| PoND | **65.00** ± 5.00 (2) [67.86] | **50.00** ± 0.00 (1) |" in text
    assert "| PoND (MAX_EPOCH 200) | 10.00 ± 0.00 (1) | - |" in text
    assert "PoND at pairflip 0.5 (no run with the seeds 2)" in text
    assert "z copy (repeats a seed)" in text
    assert text.count("### eurosat") == 3
    assert r"PoND & \textbf{65.00} $\pm$ 5.00 (2) [67.86]" in run_cli("table", tmp_path, "--format", "latex")
    assert {row["mean"] for row in read_table_rows(run_cli, tmp_path, "--metric", "f1") if not row["missing"]} == {
        "50.0"
    }


def test_table_separates_runs_with_different_test_digests(run_cli, tmp_path):
    for seed in (1, 2):
        write_run_record(tmp_path, 60, seed=seed, fields={"test_digest": f"{seed}abc"})
    assert run_cli("table", tmp_path).count("± 0.00 (1)") == 2


@pytest.mark.slow
def test_real_evaluation_is_listed_under_training_noise(run_cli, color_dataset, weight_files, tmp_path):
    arguments = "train", color_dataset, "--trainer", "KernelEM", "--backbone", weight_files["vit"]
    expected = {}
    for seed, rate in ((1, "0.2"), (2, "0.6")):
        training_directory, evaluation_directory = tmp_path / f"runs/{rate}", tmp_path / f"tests/{rate}"
        run_cli(*arguments, "--seed", seed, "--noise", rate, "--output-dir", training_directory)
        run_cli(
            *arguments,
            "--seed",
            seed,
            "--eval-only",
            "--model-dir",
            training_directory,
            "--output-dir",
            evaluation_directory,
        )
        expected[rate] = read_result(evaluation_directory)["accuracy"]
    rows = [row for row in read_table_rows(run_cli, tmp_path / "tests") if row["trainer"] == "KernelEM"]
    assert {row["noise_rate"]: float(row["mean"]) for row in rows} == expected


def test_evaluation_inherits_training_seed_and_settings(run_cli, tmp_path):
    for seed in (1, 2):
        training_directory = write_run_record(tmp_path / "runs", 0, seed=seed, settings={"OPTIM.LR": 0.01})
        write_evaluation_record(tmp_path, 10 * seed, training_directory, f"tests/dtd{seed}", dataset="dtd")
    write_evaluation_record(tmp_path, 5, training_directory, "tests/early", dataset="dtd", epoch=10)
    text = run_cli("table", tmp_path / "tests")
    assert "| Trainer | sym 0.5 |" in text
    assert "| PoND (LR 0.01, trained on eurosat) | 15.00 ± 5.00 (2) |" in text
    assert "| PoND (LR 0.01, trained on eurosat, epoch 10) | 5.00 ± 0.00 (1) |" in text


def test_trained_with_field_overrides_replaced_training_directory(run_cli, tmp_path):
    training_directory = write_run_record(tmp_path, 0, directory="run", noise=0.25)
    write_evaluation_record(
        tmp_path, 70, training_directory, "test", fields={"trained_with": read_result(training_directory)["config"]}
    )
    write_run_record(tmp_path, 0, directory="run", noise=0.75)
    assert "| Trainer | sym 0.25 |" in run_cli("table", tmp_path / "test")


def test_evaluation_of_unknown_run_is_neither_clean_nor_pooled(run_cli, tmp_path):
    for seed, name in enumerate(["low", "high", "both/seed1", "both/seed2"]):
        write_evaluation_record(tmp_path, 10 * seed, tmp_path / "gone" / name, f"test{seed}", seed=seed)
    assert "| Trainer | unknown noise |" in run_cli("table", tmp_path)
    assert [row["values"] for row in read_table_rows(run_cli, tmp_path)[1:]] == ["0.00", "10.00", "20.00 30.00"]


def test_table_separates_runs_with_different_data_digests(run_cli, tmp_path):
    for seed, digest in enumerate(["aaa", "aaa", "bbb"]):
        options = {"fields": {"data_digest": digest}, "inputs": {DATA_INPUT_KEY: f"shots of {seed}"}}
        write_run_record(tmp_path, 60 + seed, dataset=tmp_path, shots=4, seed=seed, **options)
    text = run_cli("table", tmp_path)
    assert "| PoND (data aaa) | 60.50 ± 0.50 (2) |" in text
    assert "| PoND (data bbb) | **62.00** ± 0.00 (1) |" in text


def test_table_falls_back_to_input_digest_without_data_digest(run_cli, tmp_path):
    for seed, input_digest in enumerate(["aaa", "bbb"]):
        for shots in (-1, 4):
            write_run_record(
                tmp_path / str(shots),
                60,
                dataset=tmp_path,
                shots=shots,
                seed=seed,
                inputs={DATA_INPUT_KEY: input_digest},
            )
    assert "| PoND (data bbb) | **60.00** ± 0.00 (1) |" in run_cli("table", tmp_path / "-1")
    sampled = run_cli("table", tmp_path / "4")
    assert "| PoND | **60.00** ± 0.00 (2) †1 |" in sampled
    assert "their labels may have differed" in sampled


@pytest.mark.parametrize(
    ("fields", "row"),
    [
        ({"versions": {"noisyprompt": "0.3.0"}}, "PoND (version 0.3.0) | **70.00** ± 0.00 (1) [67.86] |"),
        ({"features": {"RN50": ["output", "stage2"]}}, "PoND (features RN50 output+stage2) | **70.00** ± 0.00 (1)"),
        ({"trainer_class": "Mine"}, "Mine (extends PoND) | **70.00** ± 0.00 (1) |"),
    ],
)
def test_table_separates_versions_features_and_subclasses(fields, row, run_cli, tmp_path):
    write_run_record(tmp_path, 60, seed=1)
    write_run_record(tmp_path, 70, seed=2, fields=fields)
    assert row in run_cli("table", tmp_path)


def test_table_names_encoders_and_layers(run_cli, tmp_path):
    write_run_record(tmp_path, 70, backbone="vit_b32")
    write_run_record(tmp_path, 80, trainer="KernelEM", backbone="vit_b32")
    features = {"features": {"ViT-B/32": ["output"], "dinov2_s": ["output", "block9"]}}
    for trainer in ("PoND", "KernelEM"):
        run_directory = write_run_record(
            tmp_path, 90, trainer=trainer, fields=features if trainer == "KernelEM" else {}
        )
        edit_result(
            run_directory, lambda result: result["config"]["MODEL"]["BACKBONE"].update(NAME="ViT-B/32+dinov2_s")
        )
    assert run_cli("table", tmp_path).count("###") == 2
    text = run_cli("table", tmp_path, "--merge", "backbone")
    assert text.count("###") == 1
    assert "| PoND (ViT-B/32) | 70.00 ± 0.00 (1) [69.28] |" in text
    assert "| PoND (ViT-B/32+dinov2_s) | **90.00** ± 0.00 (1) |" in text
    assert "| ZeroshotCLIP (ViT-B/32+dinov2_s) | 36.00 |" in text
    assert "KernelEM (ViT-B/32): a classifier on frozen features (ViT-B/32 output)." in text
    assert "frozen features (ViT-B/32 output and dinov2_s output+block9)." in text


def test_table_marks_caveats_with_footnotes(run_cli, tmp_path):
    write_run_record(tmp_path, 60, noise=0, fields={"accuracy_note": "Copies were left out."})
    write_run_record(tmp_path, 70, noise=0.25, fields={"detection": {"wrong": 0, "samples": 20}})
    text = run_cli("table", tmp_path)
    assert "(1) †1 | **70.00** ± 0.00 (1) [75.17] †2 |" in text
    assert "†1 Copies were left out.\n\n†2 Rounding made 0% of the labels wrong." in text
    assert "Copies" not in run_cli("table", tmp_path, "--metric", "f1")
