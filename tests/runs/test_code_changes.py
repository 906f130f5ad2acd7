"""What an edit or an upgrade of the code does to existing runs, and to their tables."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from noisyprompt.commands import coop_train
from noisyprompt.config.methods import METHODS
from noisyprompt.plugins import code_digest
from noisyprompt.training.trainer import Trainer
from tests.support.files import CHECKOUT, read_directory_contents, read_result
from tests.support.run_records import read_table_rows, write_run_record
from tests.support.runs import TINY_SETTINGS, to_cli_arguments

PLUGIN_SOURCE = """\
from noisyprompt.plugins import add_method

def compute_loss(options, scores, labels):
    return -scores.logits.log_softmax(1).gather(1, labels.target[:, None]).mean()

add_method("Mine", loss=compute_loss)
"""


@pytest.fixture
def settings(reset_plugins, color_dataset, weight_files):
    Path("mine.py").write_text(PLUGIN_SOURCE)
    inputs = {"DATASET.NAME": color_dataset, "MODEL.BACKBONE.NAME": weight_files["vit"]}
    return TINY_SETTINGS | inputs | {"OPTIM.MAX_EPOCH": 2, "INPUT.VIEWS": 1}


@pytest.fixture
def run_sweep(settings, run_cli, reset_plugins):
    """A function that sweeps `trainer` over `seeds`, as a new process would."""

    def run(trainer, seeds, *flags, fails=False):
        reset_plugins()
        Path("grid.yaml").write_text(json.dumps({"plugins": "mine", "trainers": trainer, "seeds": seeds}))
        return run_cli("sweep", "grid.yaml", *flags, *to_cli_arguments(settings), fails=fails)

    return run


@pytest.fixture
def edit_package(tmp_path, monkeypatch):
    """Point the digests at a copy of the package, and return a function that replaces text in one of its files."""
    root = tmp_path / "checkout"
    shutil.copytree(CHECKOUT / "noisyprompt", root / "noisyprompt", ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr(code_digest, "_PACKAGE_IMPORT_ROOT", str(root))

    def edit(name, old, new):
        path = root / "noisyprompt" / name
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))
        code_digest._snapshots.clear()

    return edit


@pytest.fixture
def interrupt_training(monkeypatch):
    """A function that calls its argument, and kills the training in it after the first epoch."""

    def interrupt(train):
        before_epoch = Trainer.before_epoch
        with monkeypatch.context() as patch:
            patch.setattr(Trainer, "before_epoch", lambda run: sys.exit() if run.epoch else before_epoch(run))
            with pytest.raises(SystemExit):
                train()

    return interrupt


def read_seed_counts(run_cli):
    """Return the number of seeds in each row of the table, in ascending order."""
    return sorted(
        int(row["seeds"]) for row in read_table_rows(run_cli, "output") if row["trainer"].startswith(("Mine", "PoND"))
    )


def rewrite_records(modify):
    for path in Path("output").glob("**/seed*/r*.json"):
        record = json.loads(path.read_text())
        del record["checksum"]
        modify(record, record.get("inputs") or record["code"])
        path.write_text(json.dumps(record))


def test_package_digest_covers_only_code_that_method_runs(edit_package):
    def find_affected_methods(*edit):
        before = {name: code_digest.compute_package_digest(METHODS[name]) for name in ("CoOp", "PoND", "KernelEM")}
        edit_package(*edit)
        return {name for name in before if code_digest.compute_package_digest(METHODS[name]) != before[name]}

    assert find_affected_methods("denoise/pond.py", "> options.clean", ">= options.clean") == {"PoND"}
    assert find_affected_methods("denoise/pond.py", "\nclass ", "\n# A comment.\nclass ") == set()
    assert find_affected_methods("training/schedule.py", "\nimport ", "\nimport os, ") == {"CoOp", "PoND"}
    assert find_affected_methods("_internal/random_state.py", "\nimport ", "\nimport os, ") >= {"CoOp", "PoND"}
    assert len(find_affected_methods("noise/instance_dependent.py", "\nimport ", "\nimport os, ")) == 3
    for name in ("config/methods.py", "runs/log.py", "tables/cells.py"):
        assert find_affected_methods(name, "\nfrom ", "\nimport os\nfrom ") == set()


def test_edited_built_in_selection_gets_separate_rows_until_accepted(run_sweep, run_cli, edit_package):
    run_sweep("PoND", [1, 2])
    edit_package("denoise/pond.py", "> options.clean", ">= options.clean")
    run_sweep("PoND", [3])
    assert read_seed_counts(run_cli) == [1, 2]

    seed_directory = next(Path("output").glob("**/seed1"))
    contents = read_directory_contents(seed_directory)
    error = run_sweep("PoND", [1, 2, 3], fails=True)
    assert "other built-in code" in error
    assert "--accept-code-change" in error
    assert "delete" not in error
    assert "3 finished, 0 to do" in run_sweep("PoND", [1, 2, 3], "--accept-code-change", "--dry-run")
    assert read_directory_contents(seed_directory) == contents

    assert "3 finished, 0 to do" in run_sweep("PoND", [1, 2, 3], "--accept-code-change")
    assert "3 finished, 0 to do" in run_sweep("PoND", [1, 2, 3])
    assert read_seed_counts(run_cli) == [3]
    (seed_directory / "accepted_code.json").unlink()
    assert read_directory_contents(seed_directory) == contents
    assert read_seed_counts(run_cli) == [1, 2]
    assert "code change that was accepted" in run_cli("table", "output")


def test_comment_in_plugin_keeps_runs_finished(run_sweep, run_cli):
    run_sweep("Mine", [1, 2])
    Path("mine.py").write_text(f'"""My loss."""\n# A comment.\n{PLUGIN_SOURCE}')
    assert "2 finished, 1 to do" in run_sweep("Mine", [1, 2, 3])
    assert read_seed_counts(run_cli) == [3]


@pytest.mark.parametrize("entry_point", ["train", "train.py"])
def test_edited_plugin_resumes_only_if_accepted(entry_point, settings, run_cli, reset_plugins, interrupt_training):
    def train(*flags, fails=False):
        reset_plugins()
        arguments = ["--plugin", "mine", "--trainer", "Mine", "--output-dir", "run", "--seed", "1", *flags]
        arguments += to_cli_arguments(settings)
        if entry_point == "train":
            run_cli("train", settings["DATASET.NAME"], *arguments, fails=fails)
        else:
            assert coop_train.main(arguments) == fails

    interrupt_training(train)
    Path("mine.py").write_text(PLUGIN_SOURCE.replace("return -", "return -1 * "))
    train(fails=True)
    train("--accept-code-change")
    assert "Resuming after epoch 1" in Path("run/log.txt").read_text()
    code = read_result("run")["code"]
    assert code["started with"]["method code"] != code["method code"]
    train()
    Path("mine.py").write_text(PLUGIN_SOURCE.replace("return -", "return -2 * "))
    train(fails=True)


def convert_to_earlier_release(record, digests):
    record["version"], digests["package code"] = "0.0.1", "0" * 32


def convert_to_byte_digest(record, digests):
    record.pop("version", None)
    del digests["package code"]
    digests["method code"] = "f" * 32


@pytest.mark.parametrize("convert", [convert_to_earlier_release, convert_to_byte_digest])
def test_upgrade_keeps_finished_runs_and_resumes_unfinished_ones(convert, run_sweep, run_cli, interrupt_training):
    run_sweep("Mine", [1])
    interrupt_training(lambda: run_sweep("Mine", [2]))
    rewrite_records(convert)
    output = run_sweep("Mine", [1, 2, 3])
    assert "1 finished, 2 to do" in output
    assert "Another release of noisyprompt made 1" in output
    assert "Resuming after epoch 1" in next(Path("output").glob("**/seed2/log.txt")).read_text()
    assert read_seed_counts(run_cli) == [1, 1, 1]
    run_sweep("Mine", [1, 2, 3], "--accept-code-change")
    assert read_seed_counts(run_cli) == [3]


def test_plugin_edit_is_detected_across_upgrade(run_sweep):
    run_sweep("Mine", [1])
    rewrite_records(convert_to_earlier_release)
    Path("mine.py").write_text(PLUGIN_SOURCE.replace("return -", "return -2 * "))
    assert "other method code" in run_sweep("Mine", [1], fails=True)


def test_table_does_not_average_edited_code_over_datasets(run_cli, tmp_path):
    for dataset, digest in (("eurosat", "a"), ("dtd", "b")):
        code = {"method code": "built in", "package code": digest}
        write_run_record(tmp_path, 50, dataset=dataset, fields={"code": code})
    rows = read_table_rows(run_cli, tmp_path, "--columns", "dataset")
    assert len({row["trainer"] for row in rows if row["trainer"].startswith("PoND (method code")}) == 2
