"""The settings of the simulator that was last called, kept where a parent process can read them after a hang."""

import mmap
import struct

_LAYOUT = struct.Struct("Q256p")  # how many calls there have been, and the settings as text
_shared, _calls = mmap.mmap(-1, _LAYOUT.size, flags=mmap.MAP_PRIVATE), 0


def note(label: str) -> None:
    global _calls
    _calls += 1
    _LAYOUT.pack_into(_shared, 0, _calls, label.encode())


def board() -> mmap.mmap:
    """A place that a fork shares with its parent."""
    return mmap.mmap(-1, _LAYOUT.size)


def use(place: mmap.mmap) -> None:
    global _shared
    _shared = place


def read(place: mmap.mmap | None = None) -> tuple[int, str]:
    """The count of calls, and " at " with the last one's settings if it had any."""
    calls, label = _LAYOUT.unpack_from(_shared if place is None else place)
    return calls, f" at {label.decode(errors='replace')}" * bool(label)
