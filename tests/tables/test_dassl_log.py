"""Tables of the logs that a Dassl project's own trainers write."""

from yacs.config import CfgNode

from noisyprompt.config.run_config import build_config
from noisyprompt.config.settings import nest_settings
from tests.support.run_records import read_table_rows, write_run_record

BASE_SETTINGS = {"DATASET.NAME": "eurosat", "TRAINER.NAME": "CoOp", "DATASET.NOISE_RATE": 0.5}


def format_result(correct):
    lines = ["total: 8,100", f"correct: {correct:,}", f"accuracy: {correct / 81:.1f}%", "macro_f1: 55.5%"]
    return "Evaluate on the *test* set\n=> result\n" + "".join(f"* {line}\n" for line in lines)


def format_finished_run(correct):
    return f"{format_result(81)}Finish training\n{format_result(correct)}Elapsed: 1 day, 0:04:48\n"


def write_log(
    directory, body, settings=(), *, arguments="eval_only: False\nmodel_dir: ", name="log.txt", has_plugin=True
):
    """Write a log with the config as yacs prints it, then `body`. `has_plugin`: `noisyprompt.dassl` was imported."""
    config = build_config(BASE_SETTINGS).to_settings()
    config |= {"DATASET.NAME": "EuroSAT", "INPUT.VIEWS": None, "TRAINER.POND.GCE_Q": None, "INPUT.CROP_PADDING": 4}
    if not has_plugin:
        del config["INPUT.VIEWS"]
    printed = CfgNode(nest_settings(config | dict(settings)))
    directory.mkdir(parents=True, exist_ok=True)
    header = "************\n** Config **\n************"
    (directory / name).write_text(f"** Arguments **\n{arguments}\n{header}\n{printed}\nCollecting env info ...\n{body}")


def test_table_lists_dassl_trainer_beside_builtin_trainer(run_cli, tmp_path):
    write_run_record(tmp_path, 60, trainer="CoOp")
    write_log(tmp_path / "host/seed1", format_finished_run(4051))
    write_log(tmp_path / "host/seed2", format_finished_run(4051).replace("Finish ", "Finished "), {"SEED": 2})
    write_log(tmp_path / "host/seed3", format_result(8000), {"SEED": 3})
    write_log(tmp_path / "long", format_finished_run(810), {"OPTIM.MAX_EPOCH": 200})
    (tmp_path / "log.txt").write_text("Some other program's log.\n")
    text = run_cli("table", tmp_path)
    assert text.count("###") == 1
    assert "| CoOp | **60.00** ± 0.00 (1) [56.48] |\n| CoOp (host) | 50.01 ± 0.00 (2) |" in text
    assert "| CoOp (MAX_EPOCH 200, host) | 10.00 ± 0.00 (1) |" in text
    assert "seed3 (not finished)" in text
    assert read_table_rows(run_cli, tmp_path / "long", "--metric", "seconds")[0]["values"] == "86688.00"


def test_dassl_project_keys_separate_rows_and_serve_as_axes(run_cli, tmp_path):
    for seed, alpha in ((1, 0.1), (2, 0.2)):
        settings = {"TRAINER.NAME": "Mine", "TRAINER.MINE.ALPHA": alpha, "TRAINER.MINE.SAME": "a: b", "SEED": seed}
        write_log(tmp_path / str(seed), format_finished_run(810 * seed), settings)
    assert "| Mine (host, MINE.ALPHA 0.1) | 10.00 ± 0.00 (1) |" in run_cli("table", tmp_path)
    assert "| Mine (host) | **10.00** | **20.00** |" in run_cli(
        "table", tmp_path, "--columns", "ALPHA", "--spread", "none"
    )


def test_resumed_dassl_run_has_accuracy_but_no_cost(run_cli, tmp_path):
    write_log(tmp_path, "epoch [1/50]\n")
    resumed = f"Found checkpoint at x (will resume training)\n{format_finished_run(810)}"
    write_log(tmp_path, resumed, name="log.txt-2026-01-02-03-04-05")
    assert "**10.00**" in run_cli("table", tmp_path)
    assert "| CoOp (host) | - |" in run_cli("table", tmp_path, "--metric", "seconds")


def test_dassl_evaluation_resolves_its_training_run(run_cli, tmp_path):
    write_log(tmp_path / "out/base", format_finished_run(6480), {"DATASET.SUBSAMPLE_CLASSES": "base"})
    settings = {"DATASET.SUBSAMPLE_CLASSES": "new", "DATASET.NOISE_RATE": None, "OUTPUT_DIR": "out/new"}
    write_log(
        tmp_path / "out/new",
        format_result(1620),
        settings,
        arguments="eval_only: True\nload_epoch: 50\nmodel_dir: out/base",
    )
    text = run_cli("table", tmp_path, "--columns", "classes", "--spread", "none")
    assert "| CoOp (host) | **80.00** | **20.00** | **32.00** |" in text


def test_dassl_project_noise_gets_separate_column(run_cli, tmp_path):
    write_run_record(tmp_path, 60)
    write_log(tmp_path / "dassl", format_finished_run(810), has_plugin=False)
    assert "| Trainer | sym 0.5 | host's sym 0.5 |" in run_cli("table", tmp_path)
