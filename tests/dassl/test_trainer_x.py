"""Subclasses of `DasslTrainer` that are written as upstream's trainers are."""

import importlib
import re
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

from noisyprompt import UserError
from noisyprompt.plugins import add_method
from tests.support.files import CHECKOUT, read_result

SETTINGS = {"OPTIM.MAX_EPOCH": 3, "INPUT.VIEWS": 2}


@pytest.fixture
def add_subclass(project):
    """A function that registers the subclass `name` of `DasslTrainer` with `attributes`, by default of CoOp."""

    def add(name, **attributes):
        base = importlib.import_module("noisyprompt.dassl").DasslTrainer
        attributes = {"method_name": "CoOp", "__module__": __name__} | attributes
        project.trainers.register(subclass := type(name, (base,), attributes))
        return subclass

    return add


def train(trainer):
    trainer.train()
    return trainer


def assert_same_parameters(first, second, tolerance=1e-5):
    torch.testing.assert_close(first.model.state_dict(), second.model.state_dict(), atol=tolerance, rtol=0)


def step_like_coop(self, batch):
    image, label = self.parse_batch_train(batch)
    assert image.shape == (8, 3, 64, 64)
    loss = F.cross_entropy(self.model(image), label)
    self.model_backward_and_update(loss)
    if self.batch_idx + 1 == self.num_batches:
        self.update_lr()
    return {"loss": loss.item()}


def step_like_maple(self, batch):
    # The copy has no cached features, so the pixels themselves must be those of the epoch's view.
    loss = self.model(batch["img"].clone().to(self.device), batch["label"].to(self.device))
    self.optim.zero_grad()
    loss.backward()
    self.optim.step()
    return {"loss": loss.item()}


@pytest.mark.parametrize(
    ("method_name", "step"), [("CoOp", step_like_coop), ("CoOp", step_like_maple), ("MaPLe", step_like_maple)]
)
def test_upstream_step_learns_same_prompts_as_built_in_step(method_name, step, add_subclass, build_trainer):
    add_subclass("Mine", method_name=method_name, forward_backward=step)
    settings = SETTINGS | {"INPUT.VIEWS": 2 if step is step_like_coop else "fresh"}
    actual, expected = (train(build_trainer(name, settings)) for name in ("Mine", f"Noisy{method_name}"))
    assert_same_parameters(actual, expected, 1e-4)
    assert actual.result["steps"] == 9


@pytest.mark.parametrize("name", ["PoND", "KernelEM"])
def test_trainer_has_data_attributes_of_trainer_x(name, project, build_trainer):
    trainer = build_trainer(name)
    assert isinstance(trainer, project.components.TrainerX)
    expected = list(zip(trainer.task.dataset.train.paths, trainer.task.given_labels, strict=True))
    assert [(item.impath, item.label) for item in trainer.dm.dataset.train_x] == expected
    batch = next(iter(trainer.train_loader_x))
    assert batch["label"].tolist() == [expected[index][1] for index in batch["index"]]
    assert (trainer.num_classes, trainer.lab2cname) == (4, trainer.dm.lab2cname)
    assert len(trainer.test_loader.dataset) == 20
    assert trainer.device == trainer.backbone.device


def test_batch_has_dassl_keys_and_our_fields(add_subclass, build_trainer):
    def check_batch(self, batch):
        images, labels = batch
        assert images is batch.images and images.shape == (8, 32)
        indices = batch["index"].tolist()
        assert set(dict(batch)) == {"img", "label", "domain", "impath", "index"}
        assert batch["impath"] == [self.task.dataset.train.paths[index] for index in indices]
        assert torch.equal(batch["label"], self.verdict.target_label[indices]) and self.verdict.keep[indices].all()
        return super(subclass, self).forward_backward(batch._replace(labels=labels))

    subclass = add_subclass("Mine", method_name="PoND", forward_backward=check_batch)
    assert_same_parameters(train(build_trainer("Mine")), train(build_trainer("PoND")))


def test_built_in_step_uses_changed_batch(add_subclass, build_trainer):
    def change_in_place(self, batch):
        batch["img"].neg_()
        batch["label"] = 3 - batch["label"]
        return super(subclass, self).forward_backward(batch)

    def parse_changed_batch(self, batch):
        return -batch["img"], 3 - batch["label"]

    subclass = add_subclass("InPlace", forward_backward=change_in_place)
    add_subclass("Parser", parse_batch_train=parse_changed_batch)
    add_subclass("Explicit", parse_batch_train=parse_changed_batch, forward_backward=step_like_coop)
    expected = train(build_trainer("Explicit"))
    for name in ("InPlace", "Parser"):
        assert_same_parameters(train(build_trainer(name)), expected)


def test_own_optimizers_and_schedulers_are_stepped_and_resumed(add_subclass, build_trainer):
    def build_model(self):
        super(subclass, self).build_model()
        self.optim = torch.optim.Adam(self.model.parameters(), 0.01)
        self.register_model("prompt_learner", self.model, self.optim, torch.optim.lr_scheduler.StepLR(self.optim, 2))
        self.noise_layer = torch.nn.Linear(4, 4).to(self.device)
        self.register_model("noise", self.noise_layer, torch.optim.SGD(self.noise_layer.parameters(), 0.1, 0.9))

    def before_train(self):
        super(subclass, self).before_train()

    def forward_backward(self, batch):
        if self.epoch == getattr(self, "interrupted_epoch", None):
            raise InterruptedError
        image, label = self.parse_batch_train(batch)
        self.model_backward_and_update(loss := F.cross_entropy(self.noise_layer(self.model(image)), label))
        if self.batch_idx + 1 == self.num_batches:
            self.update_lr()
        return {"loss": loss.item()}

    subclass = add_subclass(
        "Mine", build_model=build_model, before_train=before_train, forward_backward=forward_backward
    )
    expected = train(build_trainer("Mine", SETTINGS | {"OUTPUT_DIR": "expected"}))
    assert [epoch["lr"] for epoch in expected.result["epochs"]] == pytest.approx([0.01, 0.01, 0.001])
    (interrupted := build_trainer("Mine", SETTINGS)).interrupted_epoch = 1
    with pytest.raises(InterruptedError):
        interrupted.train()
    resumed = train(build_trainer("Mine", SETTINGS))
    assert resumed.start_epoch == 1
    assert_same_parameters(resumed, expected, 0)
    assert torch.equal(resumed.noise_layer.weight, expected.noise_layer.weight)
    assert not torch.equal(resumed.noise_layer.weight, interrupted.noise_layer.weight)


def test_project_keys_reach_subclass_and_separate_its_runs(add_subclass, build_trainer, run_cli):
    add_subclass("Mine")
    for scale in (1, 2):
        trainer = train(build_trainer("Mine", {"TRAINER.LINEAR.SCALE": scale, "OUTPUT_DIR": f"scale{scale}"}))
        assert scale == trainer.cfg.TRAINER.LINEAR.SCALE
    assert re.findall(r"LINEAR.SCALE (\d)", run_cli("table", ".")) == ["1", "2"]
    with pytest.raises(UserError, match="other values of the Dassl project's keys"):
        build_trainer("Mine", {"OUTPUT_DIR": "scale2"}).train()


def test_method_defaults_replace_dassl_defaults(build_trainer):
    add_method("TwoViews", settings={"DATALOADER.K_TRANSFORMS": 2})
    assert build_trainer("TwoViews").config.dataloader.k_transforms == 2
    assert build_trainer("TwoViews", {"DATALOADER.K_TRANSFORMS": 3}).config.dataloader.k_transforms == 3


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"model_inference": lambda self, images: images}, "overrides model_inference, which"),
        ({"build_model": lambda self: setattr(self, "model", torch.nn.Linear(1, 1))}, "made a Linear"),
        ({"parse_batch_train": lambda self, batch: (batch["img"].requires_grad_(), batch["label"])}, "passes none"),
    ],
)
def test_override_that_would_have_no_effect_is_rejected(attributes, message, add_subclass, build_trainer):
    add_subclass("Mine", **attributes)
    with pytest.raises(UserError, match=message):
        build_trainer("Mine").train()


def test_manual_example_trains_under_launcher(launch):
    Path("smooth.py").write_text(
        re.search(r"```python\n(.*?)```", (CHECKOUT / "docs/coop.md").read_text(), re.DOTALL)[1]
    )
    assert launch("--trainer", "SmoothPoND", "--output-dir", "run", launcher_flags=["--plugin", "smooth.py"]) == 0
    assert read_result("run")["trainer_class"] == "SmoothPoND"
