"""List the images to classify, from image files, directories and label files that need not have labels."""

import os
from pathlib import Path

from noisyprompt._internal.errors import UserError
from noisyprompt.data.source import DatasetSource
from noisyprompt.readers.columns import ColumnRoles, detect_column_roles, detect_path_column
from noisyprompt.readers.file_listing import list_files
from noisyprompt.readers.label_file import parse_label_table, read_label_table
from noisyprompt.readers.records import LabelRecord, ReaderContext
from noisyprompt.readers.table import MissingLabelsError
from noisyprompt.readers.user_dataset import LABEL_FILE_EXTENSIONS, resolve_image_directory


def list_image_records(source: DatasetSource, context: ReaderContext) -> list[LabelRecord]:
    """Return a record for the image `source.name`, for each file of that directory, or for each row of that label file.

    Only a label file gives labels. Embedded images are added to `context`, with a note if the labels are invalid.
    """
    if not os.path.exists(source.name):
        raise UserError(f"There is no file or directory {source.name}. Check the path.")
    if os.path.isdir(source.name):
        return [LabelRecord(path, "") for path in list_files(source.name)]
    if not source.name.lower().endswith(LABEL_FILE_EXTENSIONS):
        return [LabelRecord(source.name, "")]

    source = source._replace(images=resolve_image_directory(source.images))
    table = read_label_table(Path(source.name).absolute(), source)
    path_column = detect_path_column(table, source)
    # The reader's other notes are about training.
    table_context = ReaderContext(context.embedded)
    try:
        return parse_label_table(table, detect_column_roles(table, source), source.images, table_context).records
    except UserError as error:
        if source.label_column:
            raise
        path_role = ColumnRoles(path_column, None, (), None, None, None, None)
        records = parse_label_table(table, path_role, source.images, table_context).records
        if not isinstance(error, MissingLabelsError):
            context.notes.append(f"Read only the image paths. {error}")
        return records
