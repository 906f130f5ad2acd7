"""`noisyprompt audit`: find a dataset's label issues and write the report."""

import argparse
import sys
from contextlib import suppress
from pathlib import Path

from noisyprompt.auditing.baseline import compare_with_baseline, read_baseline
from noisyprompt.auditing.messages import format_audit_summary
from noisyprompt.auditing.summary import format_comparison, list_failed_checks
from noisyprompt.commands import arguments
from noisyprompt.commands.dataset_loading import load_and_summarize_dataset
from noisyprompt.config.audit import resolve_audit_options
from noisyprompt.config.run_config import expand_shortcuts
from noisyprompt.config.settings import parse_pairs
from noisyprompt.data.summary import escape_control_characters
from noisyprompt.review.report_directory import ISSUES_FILE, REPORT_FILE, SUMMARY_FILE, check_report_directory

# 1 is an error, and 2 is argparse's usage error.
FAILED_CHECK_STATUS = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", metavar="PATH", help="a directory of class directories, or a label file")
    parser.add_argument("--output-dir", metavar="DIR", default="audit", help="default: ./audit")
    parser.add_argument("--backbone", help=arguments.BACKBONE_HELP)
    parser.add_argument(
        "--max-error-rate",
        type=_parse_rate,
        metavar="RATE",
        help=f"exit with status {FAILED_CHECK_STATUS} if the estimated error rate is over RATE (from 0 to 1), or a "
        "class issue or a leak is found that --baseline does not have",
    )
    parser.add_argument("--baseline", type=Path, metavar="DIR", help="an earlier audit: list what is new since then")
    arguments.add_reader_arguments(parser)
    arguments.add_settings_argument(parser)


def _parse_rate(text: str) -> float:
    with suppress(ValueError):
        if 0 <= (rate := float(text)) <= 1:
            return rate
    raise argparse.ArgumentTypeError(f"'{text}' is not a fraction from 0 to 1. Write 0.05 for 5%.")


def run_command(args: argparse.Namespace) -> int:
    options = resolve_audit_options(expand_shortcuts(vars(args) | {"output_dir": None}) | parse_pairs(args.pairs))
    output_directory = Path(args.output_dir)
    check_report_directory(output_directory, options.dataset_name)
    # Read the baseline first, since this audit overwrites it if --baseline is also --output-dir.
    baseline = args.baseline and read_baseline(args.baseline / ISSUES_FILE, args.baseline / SUMMARY_FILE)
    dataset = load_and_summarize_dataset(options.task)

    from noisyprompt.api import audit_dataset
    from noisyprompt.review.report import write_report

    audit = audit_dataset(options, dataset)
    comparison = compare_with_baseline(audit, baseline) if baseline else None
    write_report(audit, output_directory, comparison)
    lines = format_audit_summary(audit) + (format_comparison(audit, comparison) if comparison else [])
    print(*map(escape_control_characters, lines), sep="\n", flush=True)
    for warning in audit.warnings:
        print(f"Warning: {escape_control_characters(warning)}", file=sys.stderr)
    report_path, issues_path = output_directory / REPORT_FILE, output_directory / ISSUES_FILE
    print(f"Review them in {report_path}. Every image's scores are in {issues_path}.", flush=True)
    if args.max_error_rate is not None and (failures := list_failed_checks(audit, args.max_error_rate, comparison)):
        print(f"Failed: {'; '.join(failures)}.", file=sys.stderr)
        return FAILED_CHECK_STATUS
    return 0
