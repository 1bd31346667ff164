"""An actor's sign of life to the supervisor on its own machine."""

import math
import time
from pathlib import Path

import numpy as np

START_SECONDS = 60.0  # for an actor to give its first sign
_RECORD = np.dtype([("time", float), ("timeout", float), ("blameless", bool)])


class Pulse:
    """A record in a small file, which an actor and its supervisor each map into memory."""

    def __init__(self, folder: Path, number: int) -> None:
        path = folder / f"pulse-{number}"
        path.touch()
        self._record = np.memmap(path, _RECORD, "r+", shape=1).view(np.ndarray)

    def __call__(self, timeout: float, blameless: bool) -> None:
        """Says that the actor is alive, and after how many seconds of silence it is to count as stuck."""
        self._record[0] = time.monotonic(), timeout, blameless

    def reset(self) -> None:
        self(START_SECONDS, False)

    def retire(self) -> None:
        """Says that the actor has seen the run end, and so is not to be replaced."""
        self(math.inf, True)

    def retired(self) -> bool:
        return self._record[0]["timeout"] == math.inf

    def stuck_for(self) -> float:
        """Returns the seconds of silence if they are too many, else 0."""
        last, timeout, _ = self._record[0]
        silence = time.monotonic() - last
        return silence if silence > timeout + 0.5 else 0.0

    def blameless(self) -> bool:
        """Returns whether the actor was idle, or had shown that the simulator can finish a ticket."""
        return self._record[0]["blameless"]
