"""Write and read records: `run.json` and `result.json`. Free of torch."""

import json
import re
import zlib
from pathlib import Path
from typing import Any

from noisyprompt._internal.errors import UserError
from noisyprompt._internal.files import write_bytes
from noisyprompt.runs.migrations import migrate_record

FORMAT_VERSION = 2
# A record's first field is the CRC-32 of all the bytes after it.
_CHECKSUM_PATTERN = re.compile(rb'\{\n "checksum": "([0-9a-f]{8})",')


def write_record(path: Path, fields: dict[str, Any]) -> dict[str, Any]:
    """Write `fields` to `path` with a checksum and the format version. Return the record as `read_record` would."""
    body = json.dumps({"format_version": FORMAT_VERSION, **fields}, indent=1).encode()[1:] + b"\n"
    content = b'{\n "checksum": "%08x",' % zlib.crc32(body) + body
    write_bytes(path, content)
    return json.loads(content)


def read_record(path: Path) -> dict[str, Any]:
    """Return the record at `path`, migrated to the current format. Raise `UserError` for a corrupt or foreign file."""
    content = path.read_bytes().replace(b"\r\n", b"\n")  # Git may have converted the line endings.
    try:
        record = json.loads(content)
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON ({error}). Repair it, or restore it from a copy.") from error
    checksum_match = _CHECKSUM_PATTERN.match(content)
    if checksum_match and int(checksum_match[1], 16) != zlib.crc32(content[checksum_match.end() :]):
        raise UserError(
            f"{path} has changed since it was written. Restore it from a copy, or delete its `checksum` line if you "
            "changed it yourself."
        )
    if (
        not isinstance(record, dict)
        or not isinstance(record.get("format_version"), int)
        or not isinstance(record.get("config"), dict)
    ):
        raise UserError(f"{path} was not written by noisyprompt. Move it, or choose another directory.")
    if record["format_version"] > FORMAT_VERSION:
        raise UserError(f"{path} was written by a newer noisyprompt. Upgrade to read it.")
    return migrate_record(record)
