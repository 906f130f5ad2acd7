"""The digests of a method's code, as part of a run's identity."""

import importlib
import sys
from pathlib import Path

from noisyprompt.config.methods import METHODS
from noisyprompt.plugins import load_plugins
from noisyprompt.plugins.code_digest import compute_code_digest
from tests.support.plugin_examples import BETTER_HALF_SOURCE, PLUGIN_IMPORTS
from tests.support.runs import to_cli_arguments


def test_code_digest_covers_imported_modules_only(reset_plugins):
    Path("lab").mkdir()
    sources = {
        "lab/__init__.py": "",
        "lab/method.py": f"{PLUGIN_IMPORTS}from .sizes import SIZE\nadd_method('Mine')\n",
        "lab/sizes.py": "from shared import SIZE\n",
        "lab/unused.py": "",
        "shared.py": "SIZE = 1\n",
    }

    def compute_digest_with(changes):
        reset_plugins()
        for name, source in (sources | changes).items():
            Path(name).write_text(source)
        load_plugins(["lab.method"])
        Path("shared.py").write_text("SIZE = 'edited after the import'\n")
        return compute_code_digest(METHODS["Mine"])

    original_digest = compute_digest_with({})
    assert compute_digest_with({"lab/unused.py": "A = 1\n"}) == original_digest
    assert compute_digest_with({"shared.py": "SIZE = 2\n"}) != original_digest


def test_code_digest_follows_reloaded_module():
    Path("mine.py").write_text(f"{PLUGIN_IMPORTS}add_method('Mine')\n")
    load_plugins(["mine"])
    original_digest = compute_code_digest(METHODS["Mine"])
    Path("mine.py").write_text(f"{PLUGIN_IMPORTS}add_method('Mine', like='PTNL')\n")
    assert compute_code_digest(METHODS["Mine"]) == original_digest
    importlib.reload(sys.modules["mine"])
    assert compute_code_digest(METHODS["Mine"]) != original_digest


def test_code_digest_of_built_in_methods_is_stored_constant():
    assert {compute_code_digest(method) for method in METHODS.values()} == {"built in"}


def test_fixed_plugin_reuses_directory_without_saved_work(tiny_settings, run_cli, color_dataset, reset_plugins):
    command = ["train", color_dataset, "--plugin", "better_half", "--trainer", "BetterHalf"]
    command += to_cli_arguments(tiny_settings)
    Path("better_half.py").write_text(BETTER_HALF_SOURCE.replace("= score\n", "= score.numpy()\n"))
    assert "state holds a ndarray" in run_cli(*command, fails=True)
    reset_plugins()
    Path("better_half.py").write_text(BETTER_HALF_SOURCE)
    assert "BetterHalf accuracy" in run_cli(*command)
    assert "holds this run, finished" in run_cli(*command)
