"""An actor's sign of life to the supervisor on its own machine."""

import math
import struct
import time
from pathlib import Path

_RECORD = struct.Struct("dd?")  # when, the seconds of silence that mean stuck, and `blameless`


class Pulse:
    def __init__(self, folder: Path, number: int) -> None:
        self._path = folder / f"pulse-{number}"
        self._last = (0.0, 0.0, False)

    def __call__(self, timeout: float, blameless: bool) -> None:
        now = time.monotonic()
        if now - self._last[0] > 0.2 or (timeout, blameless) != self._last[1:]:
            self._last = (now, timeout, blameless)
            with self._path.open("r+b") as file:
                file.write(_RECORD.pack(*self._last))

    def reset(self) -> None:
        """Called before an actor starts, which it has a minute to do."""
        self._path.write_bytes(_RECORD.pack(time.monotonic(), 60, False))

    def retire(self) -> None:
        """Called by an actor that has seen the run end, and so is not to be replaced."""
        self(math.inf, True)

    def retired(self) -> bool:
        return _RECORD.unpack(self._path.read_bytes())[1] == math.inf

    def stuck_for(self) -> float:
        """The seconds of silence if they are too many, else 0."""
        when, timeout, _ = _RECORD.unpack(self._path.read_bytes())
        silence = time.monotonic() - when
        return silence if silence > timeout + 0.5 else 0.0

    def blameless(self) -> bool:
        """Whether the actor was idle, or had shown that the simulator can finish a ticket."""
        return _RECORD.unpack(self._path.read_bytes())[2]
