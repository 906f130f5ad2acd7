"""`noisyprompt table`: tabulate finished runs."""

import argparse
from pathlib import Path

from noisyprompt.tables.cells import SPREADS
from noisyprompt.tables.formats import RENDERERS, TableStyle
from noisyprompt.tables.layout import SHORT_AXES, Layout
from noisyprompt.tables.results import read_runs
from noisyprompt.tables.table import METRICS, build_tables

AXES_HELP = f"{', '.join(SHORT_AXES)} or any config key; several with commas"


def parse_axis_names(text: str) -> list[str]:
    """Return the axis names in the comma-separated `text`."""
    return [name.strip() for name in text.split(",")]


def add_layout_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags that `table` and `plot accuracy` share to `parser`."""
    parser.add_argument(
        "--metric",
        choices=METRICS,
        default="accuracy",
        help="f1, precision and recall are of finding wrong labels; seconds and train_seconds are a run's cost",
    )
    parser.add_argument(
        "--row",
        action="append",
        default=[],
        metavar="NAME[=NEW]",
        help="show this row, under a new name if one is given; repeat it for each row, in order",
    )
    parser.add_argument(
        "--merge",
        type=parse_axis_names,
        default=[],
        metavar="AXES",
        help=f"make rows, not separate tables, of: {AXES_HELP}",
    )
    parser.add_argument("--spread", choices=SPREADS, default="std", help="the spread beside each mean (default: std)")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("directory", type=Path, metavar="DIR", help="a directory with runs at any depth")
    parser.add_argument("--format", choices=RENDERERS, default="markdown")
    parser.add_argument(
        "--columns",
        type=parse_axis_names,
        default="noise",
        metavar="AXES",
        help=f"{AXES_HELP} (default: noise). dataset adds the average, and classes the harmonic mean of base and new",
    )
    add_layout_arguments(parser)
    parser.add_argument("--compare", default="", metavar="ROW", help="test each row against this one, paired by seed")
    parser.add_argument("--no-published", action="store_true", help="leave out the published figures")


def run_command(args: argparse.Namespace) -> None:
    tables = build_tables(read_runs(args.directory), args.metric, Layout(args.columns, args.merge, args.row))
    style = TableStyle(args.spread, not args.no_published, args.compare)
    style.validate(tables)
    print(RENDERERS[args.format](tables, style), end="")
