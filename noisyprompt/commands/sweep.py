"""`noisyprompt sweep`: run a grid of experiments."""

import argparse
import shlex
import sys
from pathlib import Path

from noisyprompt.commands import arguments
from noisyprompt.config.run_config import DEFAULT_OUTPUT_ROOT, expand_shortcuts
from noisyprompt.config.schema import Config
from noisyprompt.config.settings import parse_pairs
from noisyprompt.runs.code_changes import ACCEPT_HINT
from noisyprompt.runs.sweep_plans import write_plan
from noisyprompt.sweep.checks import find_unfinished_runs, reconcile_finished_runs, validate_inputs
from noisyprompt.sweep.grid import read_grid
from noisyprompt.sweep.groups import Failures, group_runs
from noisyprompt.sweep.local import run_locally
from noisyprompt.sweep.slurm import parse_slurm_options, run_on_slurm


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("grid", help="a YAML file (docs/sweeps.md), or the name of a bundled one, such as pond_table1")
    parser.add_argument("--output-dir", metavar="DIR", default=DEFAULT_OUTPUT_ROOT, help="default: ./output")
    arguments.add_root_argument(parser)
    parser.add_argument("--dry-run", action="store_true", help="check the grid and list its runs, and run nothing")
    parser.add_argument("--slurm", action="store_true", help="submit the runs as a Slurm job array, and wait")
    arguments.add_code_change_argument(parser)
    arguments.add_settings_argument(parser)


def run_command(args: argparse.Namespace) -> int:
    output_root = Path(args.output_dir).absolute()
    overrides = expand_shortcuts({"root": args.root, "accept_code_change": args.accept_code_change})
    grid = read_grid(args.grid, output_root, overrides | parse_pairs(args.pairs))
    slurm_options = parse_slurm_options(grid.slurm_options)
    all_configs = grid.configs + grid.evaluations
    trainings, evaluations = find_unfinished_runs(grid.configs), find_unfinished_runs(grid.evaluations)
    pending = trainings + evaluations
    if args.dry_run:
        for config in pending:
            print(Path(config.output_dir).relative_to(output_root))
    print(f"{len(all_configs):,} runs: {len(all_configs) - len(pending):,} finished, {len(pending):,} to do")
    validate_inputs(pending, download=not args.dry_run)
    if args.dry_run:
        return 0
    write_plan(output_root, args.grid, all_configs)
    pending_directories = {config.output_dir for config in pending}
    if other_release_count := reconcile_finished_runs(
        config for config in all_configs if config.output_dir not in pending_directories
    ):
        print(
            f"Another release of noisyprompt made {other_release_count:,} of them. "
            f"Tables keep those apart. {ACCEPT_HINT}"
        )

    def execute_runs(configs: list[Config]) -> Failures:
        return run_on_slurm(group_runs(configs), output_root, slurm_options) if args.slurm else run_locally(configs)

    failures = execute_runs(trainings)
    blocked = {config.output_dir: "Its training failed." for config in evaluations if config.evaluated_run in failures}
    failures |= blocked | execute_runs([config for config in evaluations if config.output_dir not in blocked])
    for run_directory, reason in failures.items():
        print(f"failed: {run_directory}: {reason}", file=sys.stderr)
    table_command = f"noisyprompt table {shlex.quote(args.output_dir)}"
    print(f"{len(all_configs) - len(failures):,} finished, {len(failures):,} failed. Next: {table_command}")
    return 1 if failures else 0
