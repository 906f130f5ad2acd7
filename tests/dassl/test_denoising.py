"""`TRAINER.DENOISER` on a trainer of the fake CoOp."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch

from noisyprompt import UserError
from noisyprompt.denoise.verdict import Denoiser
from noisyprompt.plugins import add_method
from tests.support.files import read_csv_rows


class ScriptedDenoiser(Denoiser):
    """In its n-th call, it drops sample n, flags sample 10, and moves samples 20 and up to the next class."""

    def judge(self, epoch, scores):
        ScriptedDenoiser.logits = scores().logits
        self.state["call_count"] = call_count = self.state.get("call_count", 0) + 1
        indices = torch.arange(24, device=self.given_labels.device)
        target = (self.given_labels + (indices >= 20)) % 4
        return replace(super().judge(epoch, scores), keep=indices != call_count, target=target, suspect=indices == 10)


class EmptyDenoiser(Denoiser):
    def judge(self, epoch, scores):
        verdict = super().judge(epoch, scores)
        return replace(verdict, keep=~verdict.keep)


def get_trained_labels(trainer, epoch):
    """Return the label by sample index of each sample that `trainer` saw in `epoch`."""
    steps = [step[2:] for step in trainer.steps if step[0] == epoch]
    return {index: label for indices, labels in steps for index, label in zip(indices, labels, strict=True)}


def test_trainer_gets_selection_and_labels_in_each_epoch_and_after_resume(build_trainer):
    add_method("Scripted", denoiser=ScriptedDenoiser)
    settings = {"TRAINER.DENOISER": "Scripted", "DATALOADER.TRAIN_X.BATCH_SIZE": 11, "TRAIN.CHECKPOINT_FREQ": 1}
    (trainer := build_trainer("Linear", settings | {"OPTIM.MAX_EPOCH": 2})).train()
    (resumed := build_trainer("Linear", settings | {"OPTIM.MAX_EPOCH": 3})).train()
    items = trainer.dm.dataset.train_x
    for epoch, source in enumerate((trainer, trainer, resumed)):
        expected = {index: (item.label + (index >= 20)) % 4 for index, item in enumerate(items)}
        del expected[epoch + 1], expected[10]
        assert get_trained_labels(source, epoch) == expected

    dataset = resumed.test_loader.dataset
    dataset.data_source = items
    images = torch.stack([dataset[index]["img"] for index in range(24)]).to(resumed.device)
    torch.testing.assert_close(ScriptedDenoiser.logits, resumed.model(images))
    rows = read_csv_rows("Linear/labels.csv")
    assert [row["filepath"] for row in rows if row["is_label_issue"] == "True"] == [items[10].impath]


def test_kernel_em_corrects_labels_of_project_trainer(build_trainer):
    settings = {"TRAINER.DENOISER": "KernelEM", "DATASET.NOISE_RATE": 0.17, "DATALOADER.TRAIN_X.BATCH_SIZE": 1}
    # The text features of a random CLIP are misleading.
    (trainer := build_trainer("Linear", settings | {"TRAINER.KERNELEM.TEXT": False})).train()
    items, class_names = trainer.dm.dataset.train_x, trainer.dm.dataset.classnames
    true_labels = [class_names.index(Path(item.impath).parent.name) for item in items]
    assert sum(item.label != label for item, label in zip(items, true_labels, strict=True)) == 4
    assert get_trained_labels(trainer, 0) == dict(enumerate(true_labels))


def test_pond_selects_what_it_selects_for_our_trainer(build_trainer):
    settings = {"TRAINER.POND.PROMPTS": ["human"], "TRAINER.POND.RELABEL": False, "INPUT.INTERPOLATION": "bicubic"}
    (pond := build_trainer("PoND", settings)).train()
    (
        trainer := build_trainer("Linear", settings | {"TRAINER.DENOISER": "PoND", "DATALOADER.TRAIN_X.BATCH_SIZE": 1})
    ).train()
    assert sorted(get_trained_labels(trainer, 0)) == pond.verdict.keep.nonzero()[:, 0].tolist() != list(range(24))


@pytest.mark.parametrize("name", ["NLPrompt", "TecoPrompt", "JoAPR", "Empty"])
def test_every_denoiser_leaves_steps_in_each_epoch(name, build_trainer):
    add_method("Empty", denoiser=EmptyDenoiser)
    (trainer := build_trainer("Linear", {"TRAINER.DENOISER": name, "OPTIM.MAX_EPOCH": 2})).train()
    assert {step[0] for step in trainer.steps} == {0, 1}


def test_denoiser_that_would_have_no_effect_is_rejected(project, build_trainer):
    def train_without_hooks(trainer):
        trainer.run_epoch()

    def build_other_loader(trainer):
        project.components.Linear.build_data_loader(trainer)
        trainer.train_loader_x = trainer.test_loader

    project.add_trainer("OwnLoop", train=train_without_hooks)
    project.add_trainer("OwnLoader", build_data_loader=build_other_loader)
    for trainer_name, denoiser_name, message in (
        ("OwnLoop", "PoND", "does not call `before_epoch`"),
        ("OwnLoader", "PoND", "does not hold the dataset's images"),
        ("NoisyCoOp", "PoND", "applies only to the project's own trainers"),
        ("Linear", "PTNL", "Unknown TRAINER.DENOISER"),
    ):
        with pytest.raises(UserError, match=message):
            build_trainer(trainer_name, {"TRAINER.DENOISER": denoiser_name}).train()
