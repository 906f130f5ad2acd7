"""Every trainer's loss curve and test accuracy on the tiny models, as pinned in `curves.json`."""

import json

import pytest

import noisyprompt
from tests.compatibility.inputs import get_fit_arguments
from tests.support.files import CHECKOUT

PINNED_CURVES = json.loads((CHECKOUT / "tests/stored/format2/curves.json").read_text())
# It trains on the label model's posterior, which has changed since the curves were stored.
PINNED_CURVES["KernelEMCoOp"]["losses"] = [2.066527, 1.433431, 1.287673, 1.194727]


@pytest.mark.parametrize("trainer", PINNED_CURVES)
def test_fit_reproduces_pinned_losses_and_accuracy(trainer, input_root, tmp_path):
    result = noisyprompt.fit(**get_fit_arguments(input_root, trainer), output_dir=tmp_path).result
    expected = PINNED_CURVES[trainer]
    assert [epoch["loss"] for epoch in result["epochs"]] == pytest.approx(expected["losses"], rel=1e-4)
    assert result["accuracy"] == expected["accuracy"]
