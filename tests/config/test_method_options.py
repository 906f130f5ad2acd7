"""The built-in methods' options and their checks."""

import pytest

from noisyprompt import UserError
from noisyprompt.config.method_options import PoNDOptions
from noisyprompt.config.resolve import get_config_warnings
from noisyprompt.config.run_config import build_config
from noisyprompt.plugins import read_options


def build_demo_config(trainer, settings):
    return build_config({"DATASET.NAME": "demo", "TRAINER.NAME": trainer} | settings)


def test_options_are_validated_on_construction():
    with pytest.raises(UserError, match="GCE_Q is 0, but must be above 0"):
        PoNDOptions(gce_q=0)


def test_read_options_takes_whole_node_or_trainer_node():
    node = build_demo_config("PoND", {"TRAINER.POND.GCE_Q": 0.7}).to_node()
    assert read_options(PoNDOptions, node) == read_options(PoNDOptions, node.TRAINER) == PoNDOptions(gce_q=0.7)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("TRAINER.COOP.CSC", True),
        ("TRAINER.COOP.CLASS_TOKEN_POSITION", "middle"),
        ("TRAINER.COOP.CTX_INIT", "a photo"),
        ("TRAINER.COOP.N_CTX", 3),
        ("TRAINER.NAMVP.NEGATIVES", "none"),
    ],
)
def test_only_namvp_rejects_its_conflicting_settings(key, value):
    settings = {"TRAINER.NAMVP.N_CTX": 8, key: value}
    build_demo_config("PoND", settings)
    with pytest.raises(UserError, match=key):
        build_demo_config("NAMVP", settings)


@pytest.mark.parametrize(("coop_length", "namvp_length", "expected"), [(16, 16, 16), (3, 16, 3), (16, 8, 8), (8, 8, 8)])
def test_namvp_context_length_comes_from_either_key(coop_length, namvp_length, expected):
    config = build_demo_config("NAMVP", {"TRAINER.COOP.N_CTX": coop_length, "TRAINER.NAMVP.N_CTX": namvp_length})
    assert config.trainer.namvp.n_ctx == expected


@pytest.mark.parametrize(("trainer", "key"), [("NAMVP", "SUPERVISED_EPOCHS"), ("PoNDPromptSRC", "GPA_MEAN")])
def test_short_training_warns_about_method_option(trainer, key):
    assert get_config_warnings(build_demo_config(trainer, {})) == []
    (warning,) = get_config_warnings(build_demo_config(trainer, {"OPTIM.MAX_EPOCH": 10}))
    assert key in warning
