"""`noisyprompt correct`: write a copy of a dataset with a review's decisions applied."""

import argparse

from noisyprompt._internal.errors import UserError
from noisyprompt.commands import arguments
from noisyprompt.correction import correct
from noisyprompt.data.summary import escape_control_characters


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", metavar="PATH", help="the directory or label file that was audited")
    parser.add_argument(
        "--output", metavar="OUT", required=True, help="a new file or directory; in the format of PATH, an edited copy"
    )
    parser.add_argument(
        "--test-data", metavar="PATH", help="the audit's DATASET.TEST_DATA (default: as --decisions records)"
    )
    arguments.add_reader_arguments(parser)


def run_command(args: argparse.Namespace) -> None:
    if not args.decisions:
        raise UserError("Give --decisions FILE: the file that `Save decisions` on the audit's review page wrote.")
    changes = correct(
        args.dataset,
        decisions=args.decisions,
        output=args.output,
        test_data=args.test_data,
        images=args.images,
        path_column=args.path_column,
        label_column=args.label_column,
        verbose=True,
    )
    print(*map(escape_control_characters, changes), f"Wrote {args.output}. {args.dataset} is unchanged.", sep="\n")
