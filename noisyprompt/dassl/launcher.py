"""`python -m noisyprompt.dassl SCRIPT [ARGS]`: run a script of an unedited Dassl project."""

import argparse
import multiprocessing
import runpy
import sys
from collections.abc import Sequence
from pathlib import Path

from noisyprompt._internal.errors import UserError
from noisyprompt.dassl.compatibility import apply_compatibility_patches
from noisyprompt.dassl.importing import skip_bytecode_cache
from noisyprompt.dassl.registration import register_new_methods
from noisyprompt.plugins import load_plugins


def main(argv: Sequence[str] | None = None) -> int:
    """Run the script that `argv` (default: `sys.argv`) names, as `python SCRIPT` would, and return the exit status."""
    parser = argparse.ArgumentParser(
        prog="python -m noisyprompt.dassl",
        description="Run a script of an unedited CoOp, MaPLe or PromptSRC checkout on current Python and torch, with "
        "noisyprompt's trainers, config keys and label noise.",
    )
    parser.add_argument("--plugin", action="append", default=[], help="a module or .py file to import; repeatable")
    parser.add_argument("script", metavar="SCRIPT", type=Path, help="such as train.py or parse_test_res.py")
    parser.add_argument("arguments", metavar="ARGS", nargs=argparse.REMAINDER, help="the script's arguments")
    args = parser.parse_args(argv)
    try:
        _run_script(args.script, args.arguments, args.plugin)
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0


def _run_script(script: Path, arguments: Sequence[str], plugin_names: Sequence[str]) -> None:
    if not script.is_file():
        raise UserError(f"SCRIPT is {script}, which is not a file. Give the path of a checkout's train.py.")
    project_directory = script.resolve().parent
    sys.path.insert(0, str(project_directory))
    sys.argv = [str(script), *arguments]
    if sys.platform == "linux":
        # The default before Python 3.14. With any other method, each DataLoader worker imports the project again
        # in every epoch, and without our patches.
        multiprocessing.set_start_method("fork", force=True)
    project_packages = _list_project_packages(project_directory)
    with skip_bytecode_cache(project_packages):
        apply_compatibility_patches(project_directory, project_packages)
        load_plugins(plugin_names)
        register_new_methods()
        runpy.run_path(str(script), run_name="__main__")


def _list_project_packages(project_directory: Path) -> set[str]:
    """Return the top-level names of Dassl's and the project's modules. A package needs no `__init__.py`."""
    names = {path.stem for path in project_directory.iterdir() if path.suffix == ".py" or any(path.glob("*.py"))}
    return (names | {"__main__", "dassl"}) - {"noisyprompt"}
