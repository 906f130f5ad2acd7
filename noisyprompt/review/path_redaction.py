"""Remove absolute paths and e-mail addresses from a report, which may be sent to other people."""

import os
import re
from pathlib import Path, PurePath
from urllib.parse import quote

from PIL import Image

from noisyprompt.data.dataset import Dataset

# An absolute path does not start inside a word, a relative path or a URL.
PATH_START_PATTERN = r"(?<![\w.…/\\:])"
DIRECTORY_PREFIX_PATTERN = re.compile(rf"{PATH_START_PATTERN}(?:[A-Za-z]:)?[/\\](?:[^\s/\\]+[/\\])+")
EMAIL_PATTERN = re.compile(r"(?<![\w.%+-])[\w.%+-]+@(?:[^\W_](?:[^\W_]|-)*\.)+(?P<suffix>[^\W\d_]{2,})")


class PathRedactor:
    """Redacts the absolute paths and e-mail addresses in the file names and messages of one dataset."""

    def __init__(self, dataset: Dataset) -> None:
        self._root_prefix = os.path.join(dataset.image_root, "")
        # The ancestors of these paths are matched literally, since `DIRECTORY_PREFIX_PATTERN` stops at a space.
        paths = [dataset.image_root / "image", Path(dataset.name), Path.cwd() / "file", Path.home() / "file"]
        directories = {str(parent) for path in paths if path.is_absolute() for parent in list(path.parents)[:-1]}
        prefixes = sorted((directory + os.sep for directory in directories), key=len, reverse=True)
        self._known_prefix_pattern = re.compile(PATH_START_PATTERN + f"(?:{'|'.join(map(re.escape, prefixes))})")
        self._pseudonyms: dict[str, str] = {}

    def redact_image_path(self, path: str) -> str:
        """Return `path` relative to the dataset's image root, or its last two components if it is outside."""
        if path.startswith(self._root_prefix) or not os.path.isabs(path):
            return self.redact_email_addresses(path.removeprefix(self._root_prefix))
        return self.redact_email_addresses(os.path.join("…", PurePath(path).parent.name, PurePath(path).name))

    def redact_text(self, text: str) -> str:
        """Return `text` without e-mail addresses and the directories of its absolute paths."""
        text = DIRECTORY_PREFIX_PATTERN.sub("", self._known_prefix_pattern.sub("", text))
        return self.redact_email_addresses(text)

    def redact_email_addresses(self, text: str) -> str:
        """Return `text` with each e-mail address replaced by its first two characters and a number that is its own."""

        def replace_address(match: re.Match[str]) -> str:
            address, extension = match[0], f".{match['suffix']}"
            if extension.lower() not in Image.registered_extensions():
                extension = ""
            elif "." not in (address := address.removesuffix(extension)).partition("@")[2]:
                return match[0]  # A file name such as icon@2x.png.
            return self._pseudonyms.setdefault(address, f"{address[:2]}…{len(self._pseudonyms) + 1}") + extension

        return EMAIL_PATTERN.sub(replace_address, text) if "@" in text else text

    def make_directory_url(self, directory: str, page_directory: Path) -> str | None:
        """Return the URL of `directory` relative to `page_directory`, or None if it would disclose too much."""
        try:
            common_directory = os.path.commonpath([directory, os.path.abspath(page_directory)])
        except ValueError:  # They are on different drives.
            return None
        path = os.path.relpath(directory, page_directory).replace(os.sep, "/")
        # The file system's root and its children, such as /home, hold the directories of different users.
        is_nearby = len(PurePath(common_directory).parts) > 2 or self._root_prefix == os.path.join(common_directory, "")
        return quote(os.fsencode(path)) if is_nearby and self.redact_email_addresses(path) == path else None


def redact_name(name: str) -> str:
    """Return the last component of a dataset's or model's `name` if it is an absolute path, or else `name`."""
    return PurePath(name).name if os.path.isabs(name) else name
