"""A policy's exported C, called through ctypes."""

import ctypes
import shutil
import subprocess

import numpy as np
from written_runs import write_run

import hytq
from hytq.exports.c_file import FLAGS


def run_of(policy, folder):
    write_run(folder / "run", policy)
    if (folder / "net.py").exists():
        shutil.copy(folder / "net.py", folder / "run" / "model.py")
    return folder / "run"


class Compiled:
    def __init__(self, policy, folder, run=None, **options):
        self.written = hytq.export(run or run_of(policy, folder), folder / "policy.c", **options)
        build = ["cc", *FLAGS, "-Werror", "-O2", "-shared", "-fPIC", "policy.c", "-lm", "-o", "policy.so"]
        subprocess.run(build, cwd=folder, check=True)
        self._library, self._size = ctypes.CDLL(folder / "policy.so"), policy.spaces.action_size
        self.state = np.full(self.written["ram"] // 2, np.nan, np.float32)  # a long is twice as wide here
        self.reset()

    def reset(self):
        self._library.policy_reset(self.state.ctypes)

    def track(self, observation, action):
        arrays = np.float32(observation), np.float32(action)
        self._library.policy_track(self.state.ctypes, *(x.ctypes for x in arrays))

    def step(self, observation, *mask):
        action, arrays = np.zeros(self._size, np.float32), [np.float32(observation), *map(np.uint8, mask)]
        status = self._library.policy_step(
            self.state.ctypes, arrays[0].ctypes, action.ctypes, *(x.ctypes for x in arrays[1:])
        )
        return action, status
