"""A note's kind is its type, and never follows from its words."""

import json
import os
import pickle
from pathlib import Path

from hytq.launch.job import Channel
from hytq.notes import NoEffectNote, warning


def test_a_note_keeps_its_kind_between_processes():
    note = warning("gain changes nothing", NoEffectNote)
    assert type(pickle.loads(pickle.dumps(note))) is NoEffectNote
    reading, writing = os.pipe()
    for text in (note, "warning: is how a user's file may be named"):
        Channel(writing, Path()).say(text)
    os.close(writing)
    with os.fdopen(reading) as events:
        assert [json.loads(line).get("warning") for line in events] == [True, None]
