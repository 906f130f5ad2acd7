"""Parsing and validating one setting."""

import re
from pathlib import Path

import numpy as np
import pytest

from noisyprompt import UserError
from noisyprompt.config.keys import KEYS, validate_setting


def test_every_default_is_valid():
    for name, key in KEYS.items():
        assert validate_setting(name, key.default) == key.default


@pytest.mark.parametrize(
    ("key", "value", "expected"),
    [
        ("OPTIM.LR", "1", 1.0),
        ("OPTIM.MAX_EPOCH", np.int64(3), 3),
        ("USE_CUDA", "false", False),
        ("OUTPUT_DIR", Path("run"), "run"),
        ("DATASET.NAME", "101", "101"),
        ("INPUT.VIEWS", "4", 4),
        ("INPUT.VIEWS", "fresh", "fresh"),
        ("OPTIM.STEPSIZE", 5, (5,)),
        ("INPUT.TRANSFORMS", "[random_flip, normalize]", ("random_flip", "normalize")),
    ],
)
def test_validate_setting_converts_to_key_type(key, value, expected):
    actual = validate_setting(key, value)
    assert (actual, type(actual)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("OPTIM.MAX_EPOCHS", 1, "Did you mean 'OPTIM.MAX_EPOCH'?"),
        ("OPTIM.MAX_EPOCH", 1.5, "OPTIM.MAX_EPOCH is 1.5, but must be an integer."),
        ("OPTIM.LR", float("inf"), "must be a number"),
        ("OPTIM.LR", 0, "must be above 0"),
        ("OPTIM.NAME", "sdg", "Choices: adam, amsgrad"),
        ("DATASET.NOISE_RATE", 50, "between 0 and 1"),
        ("INPUT.VIEWS", True, "'fresh' or a number"),
        ("INPUT.SIZE", "[a, b]", "two numbers"),
        ("TRAINER.POND.PROMPTS", ["humans"], "Did you mean 'human'?"),
        ("OPTIM.STAGED_LR", True, "must be False, as no other value is supported"),
    ],
)
def test_validate_setting_rejects_invalid_value(key, value, message):
    with pytest.raises(UserError, match=re.escape(message)):
        validate_setting(key, value)
