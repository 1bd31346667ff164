"""Short views of a log that was read, for the tests of `hytq.datasets` to assert on."""

import numpy as np

from hytq.notes import WarningNote


def endings(log):
    """Returns a letter for each row: T if it terminated, c if it was cut off, and otherwise a dot."""
    return "".join(np.select([log.transitions.terminated, log.transitions.truncated], ["T", "c"], "."))


def said(log, words):
    return any(words in note for note in log.notes)


def warnings(log):
    return [note for note in log.notes if isinstance(note, WarningNote)]
