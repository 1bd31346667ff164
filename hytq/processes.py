"""What every kind of child process needs."""

import ctypes
import os
import signal


def die_with_parent(parent: int) -> None:
    """Has the kernel kill this process when `parent` ends, however it ends."""
    ctypes.CDLL(None).prctl(1, signal.SIGKILL)  # PR_SET_PDEATHSIG
    if os.getppid() != parent:
        os._exit(1)


def ending(status: int) -> str:
    """A process's exit status, in words."""
    return f"was killed by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"
