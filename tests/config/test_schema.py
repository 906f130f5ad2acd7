"""The typed config, and its conversions."""

import json
import pickle
from dataclasses import FrozenInstanceError, replace
from pathlib import Path

import pytest

from noisyprompt.config.run_config import build_config
from noisyprompt.config.schema import Config


@pytest.fixture
def config():
    return build_config({"DATASET.NAME": "demo", "TRAINER.NAME": "PoND", "TRAINER.POND.PROMPTS": "[human, learned]"})


def test_config_keeps_stored_keys_defaults_and_order():
    """Run directories are named and compared by these, so a renamed field or a changed default breaks them."""
    expected = json.loads(Path(__file__).with_name("default_settings.json").read_text())
    assert len(expected) == 136
    # As JSON, so that 0, 0.0 and False differ.
    actual = {key: value for key, value in Config().to_settings().items() if key in expected}
    assert json.dumps(actual, indent=1) == json.dumps(expected, indent=1)


def test_config_round_trips_through_every_form(config):
    config = replace(config, evaluated_run="/runs/seed1")
    assert config.trainer.pond.prompts == ("human", "learned")
    stored = json.loads(json.dumps(config.to_dict()))
    for representation in (config.to_node(), config.to_settings(), stored):
        assert Config.from_node(representation) == config
    assert hash(pickle.loads(pickle.dumps(config))) == hash(config)


def test_config_and_its_node_are_frozen(config):
    with pytest.raises(FrozenInstanceError):
        config.optim.lr = 1.0
    with pytest.raises(AttributeError, match="immutable"):
        config.to_node().OPTIM.LR = 1.0


def test_from_node_fills_defaults_and_accepts_unloaded_plugin():
    config = Config.from_node({"DATASET": {"NOISE_TYPE": "shift", "SHIFT": {"BY": [2]}}})
    assert config.optim == Config().optim
    assert (config.dataset.noise_type, config.plugin_settings) == ("shift", (("DATASET.SHIFT.BY", (2,)),))


def test_with_settings_replaces_values_and_rejects_unknown_key(config):
    assert config.with_settings({"OPTIM.LR": 0.5}) == replace(config, optim=replace(config.optim, lr=0.5))
    with pytest.raises(KeyError, match=r"OPTIM\.RATE"):
        config.with_settings({"OPTIM.RATE": 0.5})
