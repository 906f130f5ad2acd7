"""`noisyprompt describe`: generate class descriptions and synonyms with a language model."""

import argparse
from pathlib import Path

from noisyprompt._internal.errors import UserError
from noisyprompt.commands import arguments
from noisyprompt.commands.dataset_loading import get_source_from_arguments
from noisyprompt.data.classes import build_classes
from noisyprompt.data.summary import format_summary
from noisyprompt.descriptions.generate import DescriptionGenerator, write_descriptions
from noisyprompt.tasks.loading import load_dataset


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", help="a name from `noisyprompt data list`, or the path of a directory or label file")
    parser.add_argument("--model", required=True, help="the model's name at the endpoint")
    parser.add_argument("--base-url", help="the endpoint (default: $OPENAI_BASE_URL, or else OpenAI's)")
    parser.add_argument("--output", type=Path, default=Path("descriptions.json"), help="completed if it exists")
    parser.add_argument("--subject", default="photos", help='what the images are, such as "satellite photos"')
    parser.add_argument("--class-names", default="", metavar="FILE", help="a JSON object from label to a better name")
    parser.add_argument("--workers", type=int, default=4, help="concurrent requests (default: 4)")
    arguments.add_root_argument(parser)
    arguments.add_reader_arguments(parser)


def run_command(args: argparse.Namespace) -> None:
    if args.workers < 1:
        raise UserError(f"--workers is {args.workers}, but must be at least 1.")
    dataset = load_dataset(get_source_from_arguments(args.dataset, args))
    print(format_summary(dataset))
    classes = build_classes(dataset.class_names, dataset.template, args.class_names)
    described_count = write_descriptions(
        classes.prompt_names, args.output, DescriptionGenerator(args.model, args.base_url, args.subject), args.workers
    )
    print(
        f"Described {described_count} of {len(classes)} classes. To use them, add: DATASET.DESCRIPTIONS {args.output}"
    )
