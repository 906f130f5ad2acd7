"""The `noisyprompt` command: dispatches to a module of `commands/`."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module

from noisyprompt._internal.version import __version__
from noisyprompt.commands.process import install_interrupt_handler, run_with_error_reporting

COMMANDS = {
    "train": "train and test one method on one dataset",
    "audit": "find the wrong labels in a directory or label file",
    "correct": "write a copy of your data with a review's decisions",
    "predict": "classify images with a finished run",
    "encode": "fill the feature cache ahead of time, on several processes, GPUs or Slurm",
    "export": "write a finished run for onnxruntime or open_clip",
    "sweep": "run a grid of experiments",
    "table": "tabulate finished runs",
    "plot": "plot finished runs",
    "describe": "write descriptions and synonyms of classes with a language model",
    "data": "list, download and check datasets, and write noisy splits or an example",
    "cache": "inspect or clear the feature cache",
}
PLUGIN_COMMANDS = ("train", "predict", "encode", "export", "sweep", "table", "plot", "data")
# These can be killed at any moment without losing data, and resume when repeated.
RESUMABLE_COMMANDS = ("train", "sweep")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv` (default: `sys.argv`), and return its exit status.

    Only without `argv` may Ctrl-C terminate the process instead of returning.
    """
    return run_with_error_reporting(lambda: _run_command(argv))


def _parse_command_name(arguments: Sequence[str]) -> str:
    parser = argparse.ArgumentParser(
        prog="noisyprompt",
        description="Adapt CLIP to few, wrongly labelled images, and find the wrong labels.",
        epilog="commands:\n" + "\n".join(f"  {name:<10}{summary}" for name, summary in COMMANDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=__version__)
    parser.add_argument("command", choices=COMMANDS, metavar="COMMAND", help="see below; each has its own --help")
    return parser.parse_args(arguments[:1] or ["--help"]).command


def _run_command(argv: Sequence[str] | None) -> int | None:
    arguments = list(sys.argv[1:] if argv is None else argv)
    name = _parse_command_name(arguments)
    if argv is None and name in RESUMABLE_COMMANDS:
        install_interrupt_handler()
    command = import_module(f"noisyprompt.commands.{name}")
    # Not a subparser, because those cannot mix flags with KEY VALUE pairs.
    parser = argparse.ArgumentParser(prog=f"noisyprompt {name}", description=f"{COMMANDS[name].capitalize()}.")
    command.add_arguments(parser)
    if name not in PLUGIN_COMMANDS:
        return command.run_command(parser.parse_intermixed_args(arguments[1:]))
    from noisyprompt.commands.arguments import add_plugin_argument
    from noisyprompt.plugins import load_plugins

    add_plugin_argument(parser)
    args = parser.parse_intermixed_args(arguments[1:])
    load_plugins(args.plugin)
    return command.run_command(args)
