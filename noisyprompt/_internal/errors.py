"""The exception for invalid input, and the message formats that errors share."""

import difflib
import errno
from collections.abc import Iterable, Sequence


class UserError(ValueError):
    """Invalid input. The message names the cause and the fix."""


def make_unknown_name_error(kind: str, name: str, choices: Iterable[str], *, list_choices: bool = True) -> UserError:
    """Return the error for a `name` that is not among `choices`, suggesting the closest choice.

    `kind` is the noun in the message, such as "backbone". With `list_choices`, the message lists all of `choices`.
    """
    choices_by_casefold = {choice.casefold(): choice for choice in choices}
    matches = difflib.get_close_matches(name.casefold(), choices_by_casefold, n=1)
    suggestion = f" Did you mean '{choices_by_casefold[matches[0]]}'?" if matches else ""
    listing = f" Choices: {', '.join(choices_by_casefold.values())}." if list_choices else ""
    return UserError(f"Unknown {kind} '{name}'.{suggestion}{listing}")


def format_truncated_list(items: Sequence[object], limit: int = 5) -> str:
    """Join the first `limit` of `items` and count the rest: `a, b, c and 7 more`."""
    joined = ", ".join(str(item) for item in items[:limit])
    return joined if len(items) <= limit else f"{joined} and {len(items) - limit:,} more"


def describe_error(error: BaseException) -> str:
    """Return the user-facing message for `error`. For an `OSError`, the message includes a fix."""
    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        message = f"{error.strerror}: {error.filename}." if error.filename else f"{error.strerror}."
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            return f"{message} Free some space (`noisyprompt cache clear`), and repeat the command to resume."
        return f"{message} Check the path and its permissions."
    return f"{type(error).__name__}: {error}"
