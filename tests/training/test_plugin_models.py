"""What a plugin registers is trained, saved and resumed, and anything else is an error."""

import random
from dataclasses import dataclass

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import noisyprompt
from noisyprompt import UserError
from noisyprompt.config.method_options import PoNDOptions
from noisyprompt.denoise.pond import PoND
from noisyprompt.plugins import add_method, add_noise_type, read_options
from noisyprompt.prompts.coop import CoOp
from noisyprompt.prompts.model import Output, PromptModel, encode_text
from noisyprompt.training.trainer import Trainer
from tests.support.runs import create_tiny_run, have_equal_parameters, train_until_epoch


@pytest.fixture
def create_run(color_dataset, weight_files, reset_plugins):
    """A function that returns a run of two epochs of the method `Mine`."""

    def create(output="run", settings=(), name="Mine"):
        settings = {"OPTIM.MAX_EPOCH": 2, "OPTIM.WARMUP_EPOCH": 0} | dict(settings)
        return create_tiny_run(name, color_dataset, weight_files["vit"], output, settings)

    return create


def train(run):
    run.train()
    return run


def train_with_resume(create_run):
    train_until_epoch(create_run("resumed"), 1)
    return train(create_run("resumed"))


@dataclass(frozen=True)
class WarmupOptions:
    epochs: int = 3


def test_pond_subclass_receives_its_options(create_run):
    received = []

    class Recording(PoND):
        def judge(self, epoch, scores):
            received.append(read_options(WarmupOptions, self.options).epochs)
            return super().judge(epoch, scores)

    add_method("Mine", like="PoND", denoiser=Recording, options=WarmupOptions)
    for value in (0, 5, 20):
        train(create_run(str(value), {"TRAINER.MINE.EPOCHS": value, "OPTIM.MAX_EPOCH": 1}))
    assert received == [0, 0, 5, 5, 20, 20]
    for wrong_node in (create_run().cfg.TRAINER.POND, create_run(name="CoOp").cfg):
        with pytest.raises(UserError, match=r"without TRAINER\.MINE"):
            read_options(WarmupOptions, wrong_node)


def test_option_outside_run_identity_is_rejected(create_run):
    """Without `like="PoND"`, two values of the option would share one run directory."""
    add_method("Mine", denoiser=PoND)
    assert train(create_run("default")).result["steps"]
    with pytest.raises(UserError, match=r"without TRAINER\.POND"):
        create_run(settings={"TRAINER.POND.CLEAN_THRESHOLD": 0.9}).train()


def test_options_that_inherit_built_in_fields_are_rejected(create_run):
    with pytest.raises(UserError, match=r"reads those from TRAINER\.POND"):
        add_method("Mine", like="PoND", options=dataclass(frozen=True)(type("Options", (PoNDOptions,), {})))


def test_method_settings_are_inherited_defaults(create_run):
    add_method("Base", settings={"DATALOADER.K_TRANSFORMS": 2, "INPUT.VIEWS": 3})
    add_method("Mine", like="Base", settings={"INPUT.VIEWS": 4})
    config = create_run().config
    assert (config.dataloader.k_transforms, config.input.views) == (2, 4)
    assert create_run(settings={"INPUT.VIEWS": 5}).config.input.views == 5


class Cache(PromptModel):
    """Adds the labels of similar training images to zero-shot CLIP."""

    def __init__(self, cfg, source, classes):
        super().__init__(cfg, source, classes)
        self.keys, self.values = nn.UninitializedParameter(), nn.UninitializedBuffer()

    def initialize(self, image_features, given_labels):
        self.keys, self.values = nn.Parameter(image_features), F.one_hot(given_labels, len(self.classes)).float()

    def forward(self, images, text):
        return Output(super().forward(images, text).logits + (50 * (images @ self.keys.T - 1)).exp() @ self.values)


class FrozenCache(Cache):
    def initialize(self, image_features, given_labels):
        super().initialize(image_features, given_labels)
        self.requires_grad_(False)


@pytest.mark.parametrize(("model_class", "step_count"), [(Cache, 10), (FrozenCache, 0)])
def test_state_from_training_set_resumes_and_reloads(model_class, step_count, create_run):
    add_method("Mine", model=model_class)
    run = train(create_run())
    assert run.result["steps"] == step_count
    assert torch.equal(run.model.keys, run.train_images.features) == (not step_count)
    assert have_equal_parameters(train_with_resume(create_run), run)
    torch.testing.assert_close(noisyprompt.load("run").predictor.model.state_dict(), run.model.state_dict())


class Biased(CoOp):
    def __init__(self, cfg, source, classes):
        super().__init__(cfg, source, classes)
        self.bias = nn.Parameter(torch.zeros(len(classes)))

    def forward(self, images, text):
        return Output(super().forward(images, text).logits + self.bias)


class Scaled(CoOp):
    def __init__(self, cfg, source, classes):
        super().__init__(cfg, source, classes)
        self.scale = nn.Parameter(torch.ones(2))  # As many as there are classes, by coincidence.


@pytest.mark.parametrize("model_class", [Biased, Cache, Scaled])
def test_class_specific_state_is_not_evaluated_on_other_classes(model_class, create_run):
    add_method("Mine", model=model_class)
    train(create_run("base", {"DATASET.SUBSAMPLE_CLASSES": "base", "OPTIM.MAX_EPOCH": 1}))
    evaluation = create_run("new", {"DATASET.SUBSAMPLE_CLASSES": "new"})
    if model_class is Scaled:
        evaluation.load_model("base")
        assert evaluation.test() is not None
    else:
        with pytest.raises(UserError, match="other classes"):
            evaluation.load_model("base")


def test_growing_buffer_resumes(create_run):
    class Queue(CoOp):
        def __init__(self, cfg, source, classes):
            super().__init__(cfg, source, classes)
            self.register_buffer("queue", None, persistent=False)

        def after_step(self):
            self.queue = torch.cat([*([] if self.queue is None else [self.queue]), self.context[0, :1]])

    add_method("Mine", model=Queue)
    assert torch.equal(train_with_resume(create_run).model.queue, train(create_run()).model.queue)


def test_module_and_optimizer_of_trainer_resume(create_run):
    class WithHead(Trainer):
        def before_train(self):
            is_unfinished = super().before_train()
            self.heads = [nn.Linear(4, 4).to(self.model.device)]
            self.head_optimizer = torch.optim.Adam(self.heads[0].parameters(), 0.1)
            return is_unfinished

        def forward_backward(self, batch):
            logits = self.model(batch.images, encode_text([self.model])[0]).logits
            loss = F.cross_entropy(self.heads[0](logits), batch.labels.target)
            loss.backward()
            for optimizer in (self.optimizer, self.head_optimizer):
                optimizer.step()
                optimizer.zero_grad()
            return {"loss": loss.detach()}

    add_method("Mine", like="CoOp", run=WithHead)
    assert have_equal_parameters(train_with_resume(create_run), train(create_run()))


def test_schedule_scales_each_parameter_group(create_run):
    class Grouped(Biased):
        def get_parameter_groups(self):
            return [{"params": [self.context]}, {"params": [self.bias], "lr": 0.5}]

    add_method("Mine", model=Grouped)
    # The second of two epochs has half the rate under a cosine schedule.
    assert [group["lr"] for group in train_with_resume(create_run).optimizer.param_groups] == pytest.approx(
        [0.01, 0.25]
    )


class InList(CoOp):
    def __init__(self, cfg, source, classes):
        super().__init__(cfg, source, classes)
        self.layers = [nn.Linear(2, 2)]


class OutsideGroups(Biased):
    def get_parameter_groups(self):
        return [{"params": [self.context]}]


class HoldingTrainer(Trainer):
    def before_train(self):
        self.weights = {"first": torch.ones(3, requires_grad=True)}
        return super().before_train()


class UnregisteredAverage(CoOp):
    def after_epoch(self, epoch):
        self.average = 0.5 * self.context.detach()

    def get_text_prompts(self):
        return ((self.context if self.training else getattr(self, "average", self.context))[None],)


class AlwaysDropping(CoOp):
    def forward(self, images, text):
        return super().forward(F.dropout(images), text)


class ReplacingTrainer(Trainer):
    def build_model(self):
        return Biased(self.cfg, self.backbone.get_clip_source(), self.task.classes)


class ForgetfulTrainer(Trainer):
    def before_train(self):
        super().before_train()


GLOBAL_WEIGHT = torch.ones((), requires_grad=True)


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"model": InList}, r"no optimizer.*model\.layers\.0\.weight"),
        ({"model": OutsideGroups}, r"shape \[4\] that is not in the optimizer"),
        ({"run": HoldingTrainer}, r"no optimizer.*weights\.first"),
        ({"loss": lambda options, scores, labels: GLOBAL_WEIGHT * scores.logits.mean()}, "not in the optimizer"),
        ({"loss": lambda options, scores, labels: scores.logits}, r"scalar.*\[8, 4\]"),
        ({"loss": lambda options, scores, labels, step: step.log("loss", 1)}, "logs 'loss' itself"),
        ({"model": UnregisteredAverage}, "predicts differently after a reload"),
        ({"model": AlwaysDropping}, "predicts differently after a reload"),
        ({"run": ReplacingTrainer}, "predicts differently after a reload"),
        ({"run": ForgetfulTrainer}, "before_train returned None"),
    ],
)
def test_plugin_mistake_is_an_error_and_writes_no_result(parts, message, create_run, tmp_path):
    add_method("Mine", like="CoOp", **parts)
    with pytest.raises(UserError, match=message):
        create_run(settings={"OPTIM.MAX_EPOCH": 1}).train()
    assert not (tmp_path / "run/result.json").exists()


def test_custom_forward_gets_test_batch_size_and_modes(create_run):
    calls = set()

    class Recording(CoOp):
        def forward(self, images, text):
            calls.add((self.training, len(images)))
            return super().forward(images, text)

    add_method("Mine", like="PoND", model=Recording)
    run = train(create_run(settings={"DATALOADER.TEST.BATCH_SIZE": 4}))
    noisyprompt.load("run").predict(run.task.dataset.train.paths)
    assert calls == {(True, 8), (False, 4)}


def draw_from_global_generators():
    return random.random(), np.random.rand(), torch.rand(()).item()


def seed_global_generators(seed):
    for seed_generator in (random.seed, np.random.seed, torch.manual_seed):
        seed_generator(seed)


def test_run_seeds_global_generators_as_coop_and_restores_callers(create_run):
    draws = []

    def compute_loss(options, scores, labels, step):
        draws.append(draw_from_global_generators())
        return F.cross_entropy(scores.logits, labels.target)

    add_method("Mine", loss=compute_loss)
    seed_global_generators(1)
    expected = [draw_from_global_generators() for _ in range(10)]
    seed_global_generators(7)
    expected_caller_draw = draw_from_global_generators()
    seed_global_generators(7)
    train_with_resume(create_run)
    noisyprompt.load("resumed")
    assert draws == expected
    assert draw_from_global_generators() == expected_caller_draw


def test_noise_type_that_uses_global_generator_follows_seed(create_run):
    add_noise_type("mine", lambda request: np.random.randint(4, size=len(request.labels)))
    labels = create_run(settings={"DATASET.NOISE_TYPE": "mine", "SEED": 5}, name="CoOp").task.given_labels
    assert list(labels) == np.random.RandomState(5).randint(4, size=40).tolist()


@pytest.mark.parametrize("view_source", [3, "fresh"])
def test_step_has_distinct_views_and_plain_loss_averages_them(view_source, create_run):
    def compute_loss(options, scores, labels, step):
        assert not any((step.views[index] == step.views[index - 1]).all(1).any() for index in range(3))
        assert torch.equal(step.output.image_features, step.views[0])
        assert labels.target.tolist() == [run.task.given_labels[index] for index in labels.sample_index]
        step.log("epoch_seen", step.epoch)
        logits = torch.cat([step.model(view, step.text_features).logits for view in step.views])
        return F.cross_entropy(logits, labels.target.repeat(3))

    add_method("Mine", loss=compute_loss)
    settings = {"DATALOADER.K_TRANSFORMS": 3, "INPUT.VIEWS": view_source, "TRAINER.COOP.PREC": "fp32"}
    run = create_run(settings=settings | {"DATASET.NUM_SHOTS": 3})
    run.train()
    assert [epoch["epoch_seen"] for epoch in run.result["epochs"]] == [0, 1]
    plain_run = train(create_run("plain", settings | {"DATASET.NUM_SHOTS": 3}, "CoOp"))
    torch.testing.assert_close(plain_run.model.context, run.model.context)


def test_strong_transforms_change_only_later_views(create_run):
    add_method("Mine", settings={"DATALOADER.K_TRANSFORMS": 2, "DATASET.NUM_SHOTS": 3})
    blackout = {"INPUT.STRONG_TRANSFORMS": ["cutout"], "INPUT.CUTOUT_LEN": 1000}
    run, plain_run = train(create_run(settings=blackout)), train(create_run("plain"))
    (weak, strong), (expected_weak, _) = (next(trainer.iterate_batches()).images for trainer in (run, plain_run))
    assert torch.equal(weak, expected_weak)
    black_pixels = run.model.source.encoder.normalize(torch.zeros(1, 64, 64, 3, dtype=torch.uint8))
    torch.testing.assert_close(
        strong, run.model.source.encode_pixels(black_pixels).expand_as(strong), atol=0.02, rtol=0
    )
