"""Keeping secrets out of what users share: the report and TensorBoard."""

import re
from collections.abc import Mapping
from typing import Any

HIDDEN = "(hidden)"
_SECRET = re.compile(
    r"pass(?!en)|pwd|secret|token|key|credential|auth|licen[cs]e|cookie|(?<![a-z])(pin|otp)(?![a-z])", re.I
)


def concealed(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments, without any value that is text or whose name suggests a secret."""
    return {name: HIDDEN if _SECRET.search(name) else _value(value) for name, value in arguments.items()}


def _value(value: Any) -> Any:
    if isinstance(value, Mapping):
        return concealed(value)
    if isinstance(value, list | tuple):
        return [*map(_value, value)]
    return HIDDEN if isinstance(value, str) else value
