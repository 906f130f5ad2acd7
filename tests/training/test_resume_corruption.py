"""A resume file whose tensors are corrupt is detected by its checksums."""

import pytest

from noisyprompt.training.trainer import Trainer
from tests.support.runs import create_tiny_run, have_equal_parameters, train_tiny_run


class InterruptedTrainer(Trainer):
    def after_epoch(self):
        super().after_epoch()
        raise KeyboardInterrupt


def test_train_restarts_if_resume_file_has_corrupt_tensor(color_dataset, weight_files, tmp_path):
    arguments = "CoOp", color_dataset, weight_files["vit"]
    run = create_tiny_run(*arguments, tmp_path / "interrupted", run_class=InterruptedTrainer)
    with pytest.raises(KeyboardInterrupt):
        run.train()
    path, context = tmp_path / "interrupted/resume.pt", run.model.context.detach().numpy().tobytes()
    assert context in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(context, bytes(64) + context[64:]))
    runs = [train_tiny_run(*arguments, tmp_path / name) for name in ("interrupted", "uninterrupted")]
    assert have_equal_parameters(*runs)
