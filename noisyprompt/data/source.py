"""The location of a dataset, and the options for reading it."""

from typing import NamedTuple


class DatasetSource(NamedTuple):
    """What `load_dataset` reads. The reader infers the fields that are empty."""

    # A name in the catalog, or the absolute path of a user's directory or label file.
    name: str
    # The directory that contains the catalog's datasets.
    root: str = ""
    # A directory or label file that replaces the test split.
    test_data: str = ""
    # The base directory of a label file's paths.
    images: str = ""
    path_column: str = ""
    label_column: str = ""
    # The path of a review's decisions file.
    decisions: str = ""
