"""`noisyprompt plot`: plot finished runs."""

import argparse
from pathlib import Path

from noisyprompt._internal.errors import UserError
from noisyprompt.commands.table import AXES_HELP, add_layout_arguments, parse_axis_names
from noisyprompt.tables.layout import Layout

KINDS = {
    "accuracy": "accuracy or another --metric against the noise rate or any --x, for a directory of runs",
    "losses": "each prompt's losses on right and wrong labels, for one PoND run",
    "gaps": "how far each prompt separates right from wrong labels in each class, for one PoND run",
    "experts": "each prompt's fraction of the classes by epoch, for PoND runs",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kind", choices=KINDS, help="; ".join(f"{kind}: {summary}" for kind, summary in KINDS.items()))
    parser.add_argument("directory", type=Path, metavar="DIR")
    parser.add_argument("--output", type=Path, metavar="FILE", help="a .png, .pdf or .svg file (default: KIND.png)")
    parser.add_argument(
        "--x",
        type=parse_axis_names,
        default=[],
        metavar="AXES",
        help=f"{AXES_HELP} (default: noise, or else what the runs vary)",
    )
    add_layout_arguments(parser)


def run_command(args: argparse.Namespace) -> None:
    has_layout_flags = args.x or args.row or args.merge or args.metric != "accuracy" or args.spread != "std"
    if has_layout_flags and args.kind != "accuracy":
        raise UserError("--x, --metric, --row, --merge and --spread apply only to `plot accuracy`. Leave them out.")

    from noisyprompt.tables import figures, plots, pond_plots  # Matplotlib is slow to import.

    if args.kind == "accuracy":
        figure = plots.plot_metric(args.directory, args.metric, Layout(args.x, args.merge, args.row), args.spread)
    else:
        plot_functions = {
            "losses": pond_plots.plot_loss_histograms,
            "gaps": pond_plots.plot_loss_gaps,
            "experts": pond_plots.plot_expert_fractions,
        }
        figure = plot_functions[args.kind](args.directory)
    path = args.output or Path(f"{args.kind}.png")
    figures.save_figure(figure, path)
    print(path)
