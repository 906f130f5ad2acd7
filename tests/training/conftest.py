from functools import cache

import pytest

from noisyprompt.config.methods import METHODS
from tests.support.runs import train_tiny_run


@pytest.fixture(scope="package")
def get_run_arguments(color_dataset, weight_files):
    """A function of a trainer's name and an output directory that returns the arguments of `create_tiny_run`."""

    def get_arguments(name, output_directory):
        return name, color_dataset, weight_files["vit" if METHODS[name].needs_vit else "resnet"], output_directory

    return get_arguments


@pytest.fixture(scope="package")
def get_reference_run(get_run_arguments, tmp_path_factory):
    """A function of a trainer's name that returns an uninterrupted run with the default settings, trained once."""
    return cache(lambda name: train_tiny_run(*get_run_arguments(name, tmp_path_factory.mktemp(name))))
