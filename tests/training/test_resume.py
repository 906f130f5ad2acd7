"""An interrupted run resumes with the result of an uninterrupted one."""

import pytest

from noisyprompt.config.methods import METHODS
from noisyprompt.training.trainer import Trainer
from tests.support.files import read_csv_rows, read_result
from tests.support.runs import have_equal_parameters, train_tiny_run

INTERRUPTED_EPOCH = 2


class InterruptedTrainer(Trainer):
    def forward_backward(self, batch):
        if self.epoch == INTERRUPTED_EPOCH:
            raise KeyboardInterrupt
        return super().forward_backward(batch)


def train_until_interrupt(run_arguments):
    with pytest.raises(KeyboardInterrupt):
        train_tiny_run(*run_arguments, run_class=InterruptedTrainer)


@pytest.mark.parametrize("name", [name for name, method in METHODS.items() if method.learns_prompts])
def test_resume_matches_uninterrupted_run(name, get_run_arguments, get_reference_run, tmp_path):
    train_until_interrupt(get_run_arguments(name, tmp_path))
    assert not (tmp_path / "result.json").exists()
    resumed, reference = train_tiny_run(*get_run_arguments(name, tmp_path)), get_reference_run(name)
    assert resumed.start_epoch == INTERRUPTED_EPOCH
    assert have_equal_parameters(resumed, reference)
    for key in ("accuracy", "epochs", "steps", "detection"):
        assert read_result(tmp_path)[key] == read_result(reference.output_dir)[key]
    assert read_csv_rows(tmp_path / "labels.csv") == read_csv_rows(reference.output_dir / "labels.csv")


def test_resume_restarts_after_truncated_state_file(get_run_arguments, get_reference_run, tmp_path):
    train_until_interrupt(get_run_arguments("PoND", tmp_path))
    (tmp_path / "resume.pt").write_bytes((tmp_path / "resume.pt").read_bytes()[:500])
    assert have_equal_parameters(train_tiny_run(*get_run_arguments("PoND", tmp_path)), get_reference_run("PoND"))
    assert "is corrupt, so training restarts" in (tmp_path / "log.txt").read_text()


def test_resume_from_another_directory(get_run_arguments, get_reference_run, tmp_path):
    train_until_interrupt(get_run_arguments("CoOp", tmp_path / "old"))
    resumed = train_tiny_run(*get_run_arguments("CoOp", tmp_path / "new"), {"RESUME": tmp_path / "old"})
    assert resumed.start_epoch == INTERRUPTED_EPOCH
    assert have_equal_parameters(resumed, get_reference_run("CoOp"))
