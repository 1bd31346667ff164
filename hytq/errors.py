"""The two kinds of failure that a user is told about in one line."""

import sys
import traceback
from pathlib import Path

_NOT_THE_USERS = (Path(sys.prefix), Path(sys.base_prefix), Path(__file__).parent)


class InputError(ValueError):
    """A flag, file or simulator cannot be used as given. The command exits with status 2."""


class RunError(RuntimeError):
    """Work that had started failed. The command exits with status 1."""


def describe(error: BaseException) -> str:
    """The error as a user should read it: our own message, or another's with its type and the user's last line."""
    if isinstance(error, InputError | RunError):
        return str(error)
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        path = Path(frame.filename)
        if path.is_absolute() and not any(map(path.is_relative_to, _NOT_THE_USERS)):
            return f"{type(error).__name__}: {error} ({path.name}, line {frame.lineno})"
    return f"{type(error).__name__}: {error}"
