"""`add_method` and `add_noise_type`, with their options."""

import pickle
from pathlib import Path

import pytest

import noisyprompt
from noisyprompt import UserError
from noisyprompt.commands import coop_train
from noisyprompt.config.run_config import build_config
from noisyprompt.config.schema import Config
from noisyprompt.plugins import load_plugins
from tests.support.files import read_csv_rows, read_result
from tests.support.plugin_examples import PLUGIN_IMPORTS
from tests.support.runs import to_cli_arguments

PARTS_SOURCE = """
from noisyprompt.prompts.coop import CoOp
from noisyprompt.training.trainer import Trainer
from noisyprompt.training.training_free import ZeroShotRun
@dataclass(frozen=True)
class Shift:
    by: tuple = (1,)
class Biased(CoOp):
    def __init__(self, cfg, source, classes):
        super().__init__(cfg, source, classes)
        self.bias = self.learn("bias", self.sample_initial_vectors(len(classes)))
    def __call__(self, images, text):
        output = super().__call__(images, text)
        return output._replace(logits=output.logits + self.bias)
class Counting(Trainer):
    def forward_backward(self, batch):
        self.history.steps += 100
        return super().forward_backward(batch)
class CustomRun(ZeroShotRun):
    def get_result_fields(self):
        return {"custom_field": 7}
def shift_labels(request):
    return [(label + request.options.by[0]) % request.class_count for label in request.labels]
add_method("Biased", model=Biased)
add_method("Counting", like="CoOp", run=Counting)
add_method("CustomRun", run=CustomRun)
add_noise_type("shift", shift_labels, options=Shift)
"""


def test_add_method_accepts_model_trainer_and_run(tiny_settings, run_cli, tmp_path):
    Path("parts.py").write_text(PLUGIN_IMPORTS + PARTS_SOURCE)
    Path("grid.yaml").write_text("{trainers: [Biased, Counting, CustomRun], seeds: [1, 2], noise: {shift: 1}}")
    pairs = to_cli_arguments(tiny_settings | {"DATASET.SHIFT.BY": 2})
    run_cli("sweep", "grid.yaml", "--plugin", tmp_path / "parts.py", *pairs)
    runs = {name: next(Path("output").glob(f"*/{name}/**/seed1")) for name in ("Biased", "Counting", "CustomRun")}
    assert "bias" in noisyprompt.load(runs["Biased"]).predictor.model.state_dict()
    assert read_result(runs["Counting"])["steps"] == 101 * read_result(runs["Biased"])["steps"]
    assert read_result(runs["CustomRun"])["custom_field"] == 7
    rows = read_csv_rows(runs["CustomRun"] / "labels.csv")
    assert {row["given_label"] for row in rows if row["true_label"] == "red"} == {"blue sky"}


def test_train_py_parses_and_validates_plugin_options(tiny_settings):
    def build_config_with(value):
        pairs = to_cli_arguments(tiny_settings | {"TRAINER.SCE.REVERSE_WEIGHT": value})
        return coop_train.build_config_from_arguments(
            coop_train.parse_arguments(["--plugin", "symmetric", "--trainer", "SCE", *pairs])
        )

    assert build_config_with("3").to_node().TRAINER.SCE.REVERSE_WEIGHT == 3.0
    for value, message in [("-1", "TRAINER.SCE: REVERSE_WEIGHT must be"), ("much", "must be a number")]:
        with pytest.raises(UserError, match=message):
            build_config_with(value)


def test_config_keeps_options_of_used_plugins_only():
    load_plugins(["symmetric"])
    config = build_config({"DATASET.NAME": "demo", "TRAINER.NAME": "SCE", "TRAINER.SCE.REVERSE_WEIGHT": 3})
    assert config.plugin_settings == (("TRAINER.SCE.REVERSE_WEIGHT", 3.0),)
    assert Config.from_node(config.to_node()) == pickle.loads(pickle.dumps(config)) == config
    assert build_config({"DATASET.NAME": "demo", "TRAINER.NAME": "CoOp"}).plugin_settings == ()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("add_method('pond')", "has added 'PoND'"),
        ("add_method('a/b')", "A name must be"),
        ("add_noise_type('sym', list)", "has added 'sym'"),
        ("add_method('A', like='KernelEM', loss=sum)", "nothing would use"),
        ("add_method('A', options=dict)", "frozen=True"),
        ("@dataclass(frozen=True)\nclass O: a: int\nadd_method('A', options=O)", "O.a needs a default"),
        ("@dataclass(frozen=True)\nclass O: pass\nadd_noise_type('root', list, options=O)", "taken by built-in keys"),
        ("add_noise_type('mine', lambda request: [9] * 40)", "40 integers from 0 to 3"),
    ],
)
def test_invalid_plugin_is_rejected_with_cause(source, message, color_dataset, run_cli):
    Path("invalid.py").write_text(PLUGIN_IMPORTS + source)
    flags = "--plugin", "invalid.py", "--noise", 0.5, "--noise-type", "mine"
    assert message in run_cli("train", color_dataset, *flags, fails=True)
