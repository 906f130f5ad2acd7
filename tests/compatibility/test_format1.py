"""The files in `tests/stored/format1` were written by 0.1.0, and must open in every later release."""

import json

import numpy as np
import pytest

import noisyprompt
from noisyprompt.data.classes import build_classes
from noisyprompt.data.descriptions import Descriptions, load_descriptions
from tests.support.files import CHECKOUT, read_result

STORED = CHECKOUT / "tests/stored/format1"
# Each run's probabilities for sailboat.png when it was stored.
PROBABILITIES = json.loads((STORED / "sailboat.json").read_text())


@pytest.mark.real_weights
@pytest.mark.slow
@pytest.mark.parametrize("name", PROBABILITIES)
def test_load_reproduces_stored_predictions(name):
    classifier = noisyprompt.load(STORED / name)
    expected_result = read_result(STORED / name)
    if name == "KernelEM":
        expected_result["config"]["TRAINER"]["KERNELEM"] = {"MIDDLE_LAYERS": False}
    assert classifier.result == expected_result
    # The tolerance is for a GPU's half-precision image features.
    np.testing.assert_allclose(classifier.predict_proba(STORED / "sailboat.png")[0], PROBABILITIES[name], rtol=0.1)


def test_table_and_plot_read_stored_runs(run_cli, tmp_path):
    table = run_cli("table", STORED)
    assert all(f"{read_result(STORED / name)['accuracy']:.2f}" in table for name in PROBABILITIES)
    run_cli("plot", "experts", STORED, "--output", tmp_path / "experts.png")
    assert (tmp_path / "experts.png").read_bytes().startswith(b"\x89PNG")


def test_load_descriptions_reads_stored_file():
    descriptions = load_descriptions(str(STORED / "descriptions.json"), build_classes(("car", "fish"), "{}"))
    assert descriptions == Descriptions([["four wheels"], ["a forked tail"]], [["automobile"], ["finfish"]])
