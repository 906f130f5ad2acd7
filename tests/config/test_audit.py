"""The options of an audit."""

import pytest

from noisyprompt import KernelEMOptions, UserError
from noisyprompt.config.audit import resolve_audit_options
from noisyprompt.config.options import get_precision, get_task_options
from noisyprompt.config.run_config import build_config


def test_audit_shares_cached_features_with_default_run(color_dataset):
    settings = {"DATASET.NAME": color_dataset}
    options, config = resolve_audit_options(settings), build_config(settings)
    expected = ("ViT-B/32+dinov2_s", "amp", "bicubic")
    assert (options.backbone, options.precision, options.interpolation) == expected
    assert (config.model.backbone.name, get_precision(config), config.input.interpolation) == expected
    assert options.task == get_task_options(config)


def test_audit_takes_all_images_of_benchmark_and_kernel_em_options():
    options = resolve_audit_options({"DATASET.NAME": "DescribableTextures", "TRAINER.KERNELEM.ROUNDS": "3"})
    assert (options.dataset_name, options.task.shots, options.kernel_em) == ("dtd", -1, KernelEMOptions(rounds=3))


@pytest.mark.parametrize("key", ["OPTIM.LR", "TRAINER.NAME", "TRAINER.COOP.N_CTX", "INPUT.VIEWS", "OUTPUT_DIR"])
def test_audit_rejects_key_that_it_does_not_use(key):
    with pytest.raises(UserError, match=f"An audit does not use {key}"):
        resolve_audit_options({"DATASET.NAME": "demo", key: 1})


def test_audit_suggests_nearest_key():
    with pytest.raises(UserError, match=r"Did you mean 'TRAINER\.KERNELEM\.ROUNDS'"):
        resolve_audit_options({"DATASET.NAME": "demo", "TRAINER.KERNELEM.ROUND": 1})
