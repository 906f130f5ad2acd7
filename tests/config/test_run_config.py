"""Building a run's config, and naming its directory."""

from pathlib import Path

import pytest

from noisyprompt import UserError
from noisyprompt.config.run_config import build_config


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, "KernelEM/rn50_16shots/clean"),
        ({"TRAINER.NAME": "PoND", "DATASET.NOISE_RATE": 0.5}, "PoND/rn50_16shots/sym_0.5"),
        ({"TRAINER.NAME": "NAMVP", "TRAINER.COOP.N_CTX": 4}, "NAMVP/rn50_16shots/clean-ca9a5e2d"),
        (
            {"TRAINER.NAME": "PoNDMaPLe", "OPTIM.LR": 1, "DATASET.NUM_SHOTS": -1},
            "PoNDMaPLe/vit_b16_allshots/clean-ccb11c3a",
        ),
        (
            {"TRAINER.KERNELEM.RIDGE": 0.5, "OPTIM.LR": 1, "MODEL.BACKBONE.NAME": "vit_b32+dinov2_s"},
            "KernelEM/vit_b32+dinov2_s_16shots/clean-0d2cf1fb",
        ),
        (
            {"TRAINER.NAME": "PoND", "TRAINER.POND.PROMPTS": "[human, learned]", "INPUT.VIEWS": "fresh"},
            "PoND/rn50_16shots/clean-de08ea07",
        ),
    ],
)
def test_default_output_directory_matches_release_0_3_0(settings, expected):
    assert Path(build_config({"DATASET.NAME": "dtd"} | settings).output_dir) == Path("output/dtd", expected, "seed1")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"DATASET.NOISE_FILE": "noisy.csv", "DATASET.NOISE_RATE": 0.5}, "holds the noisy labels already"),
        ({"OPTIM.SGD_NESTEROV": True, "OPTIM.MOMENTUM": 0}, "SGD_NESTEROV needs"),
        ({"TRAINER.NAME": "MaPLe", "MODEL.BACKBONE.NAME": "rn50"}, "is a ResNet"),
        ({"TRAINER.NAME": "CoOp", "MODEL.BACKBONE.NAME": "dinov2_s"}, "Prompts cannot be learned"),
        ({"DATASET.NOISE_MODEL": "rn50+vit_b32"}, "must be one encoder"),
        ({"TRAINER.KERNELEM.ROUNDS": 0}, "TRAINER.KERNELEM: .*ROUNDS is 0"),
    ],
)
def test_build_config_rejects_invalid_combination(settings, message):
    with pytest.raises(UserError, match=message):
        build_config({"DATASET.NAME": "demo"} | settings)
