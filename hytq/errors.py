"""The two kinds of failure that a user is told about in one line."""


class InputError(ValueError):
    """A flag, file or simulator cannot be used as given. The command exits with status 2."""


class RunError(RuntimeError):
    """Work that had started failed. The command exits with status 1."""


def describe(error: BaseException) -> str:
    """The error as a user should read it: our own message, or another's with its type."""
    return str(error) if isinstance(error, InputError | RunError) else f"{type(error).__name__}: {error}"
