"""The count of calls to simulators, and the settings of the last one, kept where a parent process can read them."""

import mmap
import struct

_LAYOUT = struct.Struct("Q256p")  # the count, and the settings as text
_record = mmap.mmap(-1, _LAYOUT.size, flags=mmap.MAP_PRIVATE)
_calls = 0


def note(label: str) -> None:
    """Counts a call to a simulator with these settings."""
    global _calls
    _calls += 1
    _LAYOUT.pack_into(_record, 0, _calls, label.encode())


def shared_record() -> mmap.mmap:
    """Returns a new record, which a later fork shares with its parent."""
    return mmap.mmap(-1, _LAYOUT.size)


def use(record: mmap.mmap) -> None:
    """Makes `note` write to this record from now on."""
    global _record
    _record = record


def read(record: mmap.mmap | None = None) -> tuple[int, str]:
    """Returns the count of calls, and " at " with the last call's settings if it had any."""
    calls, label = _LAYOUT.unpack_from(_record if record is None else record)
    return calls, f" at {label.decode(errors='replace')}" if label else ""
