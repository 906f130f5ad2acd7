"""The audit and the feature cache on the emulated CUDA device."""

import copy
import json
from pathlib import Path

import numpy as np
import pytest

import noisyprompt
from noisyprompt._internal.cache_directory import list_cache_files
from noisyprompt.encoders import store
from tests.support.models import save_open_clip
from tests.support.runs import create_tiny_run, train_tiny_run


@pytest.fixture(scope="module")
def audit_colors(color_dataset, weight_files, tmp_path_factory):
    def audit(*, use_cuda):
        settings = {"USE_CUDA": use_cuda, "TRAINER.COOP.PREC": "fp32", "TRAINER.KERNELEM.ROUNDS": 2}
        output_directory = tmp_path_factory.mktemp("audit")
        return noisyprompt.audit(
            color_dataset, backbone=weight_files["resnet"], output_dir=output_directory, settings=settings
        )

    return audit


@pytest.fixture(scope="module")
def cpu_audit(audit_colors):
    """Its scope makes it run before the emulation starts."""
    return audit_colors(use_cuda=False)


@pytest.mark.slow
def test_audit_matches_cpu(audit_colors, cpu_audit, event_counts):
    np.testing.assert_allclose(audit_colors(use_cuda=True).probabilities, cpu_audit.probabilities, atol=1e-3)
    assert any("kernel_em" in source_line for _, _, source_line in event_counts)


@pytest.fixture
def overflowing_weights(stock_clips, weight_files, tmp_path, monkeypatch):
    """A CLIP whose image activations exceed fp16's maximum of 65,504. The cache is empty."""
    monkeypatch.setenv("NOISYPROMPT_CACHE", str(tmp_path / "cache"))
    model = copy.deepcopy(stock_clips["vit"])
    model.visual.transformer.resblocks[0].mlp.c_proj.bias[0] = 1e5
    architecture = json.loads(Path(weight_files["vit"]).with_name("open_clip_config.json").read_text())["model_cfg"]
    return str(save_open_clip(model, architecture, tmp_path))


def test_fp16_overflow_raises_and_is_never_served(overflowing_weights, color_dataset, tmp_path, monkeypatch):
    def train(directory_name, precision):
        arguments = "ZeroshotCLIP", color_dataset, overflowing_weights, tmp_path / directory_name
        return train_tiny_run(*arguments, {"TRAINER.COOP.PREC": precision})

    with pytest.raises(noisyprompt.UserError, match=r"not finite.*TRAINER.COOP.PREC"):
        train("empty cache", "fp16")
    assert not list_cache_files()
    with monkeypatch.context() as patch:
        patch.setattr(store, "check_finite_outputs", lambda tensors: None)
        with pytest.raises(ZeroDivisionError):
            patch.setattr(store, "trim_cache", lambda limit_bytes: 1 / 0)  # Stops once a shard is written.
            train("as in 0.3.0", "fp16")
    assert list_cache_files()
    with pytest.raises(noisyprompt.UserError, match="not finite"):
        train("cached NaN", "fp16")
    assert train("fp32", "fp32").result["accuracy"] is not None


@pytest.mark.parametrize("name", ["ZeroshotCLIP", "MaPLe"])
def test_fp16_overflow_raises_in_uncached_prediction(name, overflowing_weights, color_dataset, tmp_path):
    run = create_tiny_run(name, color_dataset, overflowing_weights, tmp_path / "run")
    with pytest.raises(noisyprompt.UserError, match="not finite"):
        run.predictor().predict(run.dataset.get_samples(run.dataset.test.paths[:1]), use_cache=False)
