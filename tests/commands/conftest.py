import pytest

from tests.support.runs import TINY_SETTINGS, to_cli_arguments


@pytest.fixture
def run_train(run_cli, color_dataset, weight_files, tmp_path):
    """A function that runs `noisyprompt train` with PoND on a tiny ViT, into `tmp_path / directory`."""

    def run(*arguments, dataset=color_dataset, directory="run", fails=False):
        flags = "--trainer", "PoND", "--backbone", weight_files["vit"], "--output-dir", tmp_path / directory
        return run_cli("train", dataset, *flags, *to_cli_arguments(TINY_SETTINGS), *arguments, fails=fails)

    return run
