"""Arguments that several commands share."""

import argparse

from noisyprompt.encoders.names import DEFAULT_BACKBONE
from noisyprompt.noise.synthetic import NOISE_TYPES

BACKBONE_HELP = (
    "rn50, vit_b32, vit_b16, vit_l14, dinov2_s, siglip2_b16, a model's directory or others (docs/encoders.md), alone "
    f"or joined by +. The default for your own images is {DEFAULT_BACKBONE}"
)


def add_root_argument(parser: argparse.ArgumentParser) -> None:
    """Add `--root` to `parser`."""
    parser.add_argument("--root", metavar="DIR", help="the directory of the datasets (default: $DATA, or else ./data)")


def add_noise_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags for few-shot sampling and synthetic noise to `parser`."""
    parser.add_argument("--shots", help="training images in each class; -1 for all (default: 16, or all of your own)")
    parser.add_argument("--noise", metavar="RATE", help="the fraction of labels to corrupt, from 0 to 1 (default: 0)")
    parser.add_argument("--noise-type", help=f"{', '.join(NOISE_TYPES)} (default: sym)")


def add_label_file_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags that say how to read a label file to `parser`."""
    parser.add_argument("--images", metavar="DIR", help="the base directory of a label file's paths")
    parser.add_argument("--path-column", metavar="NAME", help="the label file's image column")
    parser.add_argument("--label-column", metavar="NAME", help="the label file's label column")


def add_reader_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags that say how to read a user's dataset, and which review to apply, to `parser`."""
    add_label_file_arguments(parser)
    parser.add_argument("--decisions", metavar="FILE", help="the decisions saved from an audit's review page")


def add_evaluation_arguments(parser: argparse.ArgumentParser) -> None:
    """Add `--eval-only` and the flags that select its checkpoint to `parser`."""
    parser.add_argument("--eval-only", action="store_true", help="test a checkpoint without training")
    parser.add_argument("--model-dir", metavar="DIR", help="the run directory or checkpoint file for --eval-only")
    parser.add_argument(
        "--load-epoch", type=int, help="the checkpoint's epoch (default: the best model, or else the newest)"
    )


def add_plugin_argument(parser: argparse.ArgumentParser) -> None:
    """Add `--plugin` to `parser`."""
    parser.add_argument(
        "--plugin",
        action="append",
        default=[],
        metavar="MODULE",
        help="a module or .py file that adds methods or noise types (docs/extending.md); may be repeated",
    )


def add_code_change_argument(parser: argparse.ArgumentParser) -> None:
    """Add `--accept-code-change` to `parser`."""
    parser.add_argument(
        "--accept-code-change",
        action="store_const",
        const=True,
        help="count this command's existing runs as made by the current code, so that tables pool them with new runs",
    )


def add_settings_argument(parser: argparse.ArgumentParser) -> None:
    """Add the trailing `KEY VALUE` pairs to `parser`, as `args.pairs`."""
    parser.add_argument("pairs", nargs="*", default=[], metavar="KEY VALUE", help="config keys (docs/config.md)")
