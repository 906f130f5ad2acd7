"""Compare the code that made a run with the current code, and store the user's acceptance of a change."""

from collections.abc import Mapping
from enum import Enum, auto
from pathlib import Path
from typing import Any, NamedTuple

from noisyprompt._internal.errors import UserError
from noisyprompt._internal.files import read_json, write_json
from noisyprompt._internal.version import __version__
from noisyprompt.plugins.code_digest import BUILT_IN_DIGEST
from noisyprompt.runs.inputs import CODE_INPUTS, METHOD_CODE_INPUT, NOISE_CODE_INPUT, PACKAGE_CODE_INPUT

# A separate file, so that `run.json` and `result.json` keep the digests of the code that ran. Deleting the file
# revokes the acceptance.
ACCEPTED_CODE_FILE = "accepted_code.json"
# A key of `code` in `result.json`. Its value is a run's initial digests, if the run was resumed with different code.
INITIAL_CODE_KEY = "started with"
ACCEPT_HINT = "If the change cannot affect results, add --accept-code-change (the key ACCEPT_CODE_CHANGE True)."


class CodeChange(Enum):
    """How the current code differs from a run's."""

    NONE = auto()
    # Another release made the run. The run stays finished or resumes, and tables list it separately.
    UPGRADE = auto()
    EDIT = auto()


class CodeIdentity(NamedTuple):
    """The package's `version`, and the `digests` by their keys in `CODE_INPUTS`. Old records may lack either."""

    version: str | None
    digests: dict[str, str]

    @classmethod
    def from_inputs(cls, inputs: Mapping[str, str | None], version: str | None = __version__) -> CodeIdentity:
        """Return the identity with the code digests among `inputs`."""
        return cls(version, {key: digest for key in CODE_INPUTS if (digest := inputs.get(key))})

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> CodeIdentity:
        """Return the identity in `record`, the content of a `run.json` or of `ACCEPTED_CODE_FILE`."""
        return cls.from_inputs(record["inputs"], record.get("version"))


def compare_code(stored: CodeIdentity, current: CodeIdentity) -> CodeChange:
    """Return how `current` differs from `stored`. If `current.digests` is empty, there is no change."""
    if not current.digests or stored.digests == current.digests:
        return CodeChange.NONE
    plugin_digests = [(stored.digests.get(key), current.digests[key]) for key in (METHOD_CODE_INPUT, NOISE_CODE_INPUT)]
    if PACKAGE_CODE_INPUT not in stored.digests:
        # 0.3.0 digested a plugin's bytes, which shows only whether there was a plugin.
        is_edit = any(old and (old == BUILT_IN_DIGEST) != (new == BUILT_IN_DIGEST) for old, new in plugin_digests)
    else:
        is_edit = stored.version == current.version or any(old != new for old, new in plugin_digests)
    return CodeChange.EDIT if is_edit else CodeChange.UPGRADE


def read_accepted_code(run_directory: Path) -> CodeIdentity | None:
    """Return the code that the user last accepted for the run in `run_directory`, if any."""
    path = run_directory / ACCEPTED_CODE_FILE
    if not path.is_file():
        return None
    try:
        return CodeIdentity.from_record(read_json(path))
    except (TypeError, LookupError, AttributeError) as error:
        raise UserError(f"{path} is corrupt. Remove that file, and accept the code change again.") from error


def write_accepted_code(run_directory: Path, code: CodeIdentity) -> None:
    """Record that the run in `run_directory` counts as made by `code`."""
    write_json(run_directory / ACCEPTED_CODE_FILE, {"version": code.version, "inputs": code.digests})
