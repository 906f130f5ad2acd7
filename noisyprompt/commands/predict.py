"""`noisyprompt predict`: classify images with a finished run, and print CSV."""

import argparse
import sys
from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from noisyprompt._internal.errors import UserError
from noisyprompt._internal.files import print_csv
from noisyprompt.commands import arguments
from noisyprompt.data.image_validation import find_unreadable_images
from noisyprompt.data.images import ImageDecodeError
from noisyprompt.data.samples import ImageSamples
from noisyprompt.data.source import DatasetSource
from noisyprompt.data.summary import escape_control_characters
from noisyprompt.readers.image_list import list_image_records
from noisyprompt.readers.records import LabelRecord, ReaderContext
from noisyprompt.runs.trained_run import read_finished_run

if TYPE_CHECKING:
    from noisyprompt.api import Classifier

IMAGES_PER_CHUNK = 1024


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run_dir", type=Path, metavar="RUN_DIR", help="the directory of a finished run")
    parser.add_argument("inputs", nargs="+", metavar="PATH", help="an image, a directory or a label file")
    parser.add_argument("--probabilities", action="store_true", help="add a column for each class")
    arguments.add_label_file_arguments(parser)


def run_command(args: argparse.Namespace) -> None:
    read_finished_run(args.run_dir)
    options = {name: vars(args)[name] or "" for name in ("images", "path_column", "label_column")}
    context = ReaderContext()
    image_records = [
        record for path in args.inputs for record in list_image_records(DatasetSource(path, **options), context)
    ]
    for note in context.notes:
        print(f"Warning: {escape_control_characters(note)}", file=sys.stderr)

    from noisyprompt.api import load

    classifier = load(args.run_dir)
    has_labels = any(record.label for record in image_records)
    rows = (
        [*row, record.label] if has_labels else row
        for record, row in _predict_rows(
            classifier, image_records, context.embedded, with_probabilities=args.probabilities
        )
    )
    first_row = next(rows, None)
    if first_row is None:
        raise UserError(
            f"There is no readable image in {', '.join(args.inputs)}. Give image files, their directories, or a "
            "label file with --images."
        )
    header = ["filepath", "predicted_label", "confidence", *(classifier.classes if args.probabilities else ())]
    header += ["is_unknown", "outlier_score", *["given_label"] * has_labels]
    print_csv(sys.stdout, header, chain([first_row], rows))


def _predict_rows(
    classifier: Classifier, records: list[LabelRecord], embedded: Mapping[str, bytes], *, with_probabilities: bool
) -> Iterator[tuple[LabelRecord, list[object]]]:
    """Yield each of `records` with its output row, chunk by chunk. Unreadable images are skipped with a warning.

    `embedded` has the images that are not files.
    """
    for start in range(0, len(records), IMAGES_PER_CHUNK):
        readable_records, prediction = records[start : start + IMAGES_PER_CHUNK], None
        while readable_records and prediction is None:
            paths = [record.path for record in readable_records]
            try:
                prediction = classifier.classify(ImageSamples(paths, embedded))
            except ImageDecodeError as error:
                unreadable = {error.path: error.reason} | find_unreadable_images(paths, embedded)
                for path, reason in unreadable.items():
                    print(f"Warning: left out {path}: {reason}", file=sys.stderr)
                readable_records = [record for record in readable_records if record.path not in unreadable]
        if prediction is None:
            continue
        is_unknown = [""] * len(readable_records) if prediction.is_unknown is None else prediction.is_unknown.tolist()
        scores = prediction.outlier_scores
        outlier_scores = [""] * len(readable_records) if scores is None else scores.double().round(decimals=6).tolist()
        for record, probabilities, unknown_flag, outlier_score in zip(
            readable_records, prediction.probabilities.numpy(), is_unknown, outlier_scores, strict=True
        ):
            rounded_probabilities = probabilities.astype(float).round(6)
            yield (
                record,
                [
                    record.path,
                    classifier.classes[probabilities.argmax()],
                    rounded_probabilities.max(),
                    *(rounded_probabilities if with_probabilities else ()),
                    unknown_flag,
                    outlier_score,
                ],
            )
        sys.stdout.flush()
