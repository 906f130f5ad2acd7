"""The `noisyprompt` entry point."""

import pytest

from tests.support.processes import run_python


@pytest.mark.slow
def test_help_tables_and_argument_errors_do_not_import_torch(tmp_path):
    code = """
import contextlib, sys
from noisyprompt.cli import COMMANDS, main
invalid_commands = ["table", "."], ["train", "demo", "--noise", "50"], ["audit", "."]
for arguments in [*([name, "--help"] for name in COMMANDS), *invalid_commands]:
    with contextlib.suppress(SystemExit):
        main(arguments)
print("torch" in sys.modules, "dassl" in sys.modules)
"""
    assert run_python("-c", code, cwd=tmp_path).stdout.endswith("False False\n")
