"""The kinds of note that a user is given.

A note is a line of text, which is how results and JSON hold it. Its kind is its type, so no code needs to read its
words. A plain `str` is a remark of no special kind.
"""


class WarningNote(str):
    """The result may not be what the user expects. `warning` makes one."""


class NoEffectNote(WarningNote):
    """A parameter changes nothing over some of its range."""


class EpisodesNote(str):
    """How a log was cut into episodes, which matters only to training."""


def warning(text: str, kind: type[WarningNote] = WarningNote) -> WarningNote:
    return kind(f"warning: {text}")
