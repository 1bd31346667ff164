"""The logs that the tasks of tasks.py learn from. Each is made once, and kept in the output folder."""

import shutil
from pathlib import Path
from threading import Lock

import numpy as np
from harness import hytq

from hytq.config.request import Config
from hytq.datasets.logs import read_logs
from hytq.simulators.make import Simulator

LOCK, PENDULUM = "--env=hytq/CombinationLock-v0", "--env=Pendulum-v1"
COLLECTED = {  # the flags of `hytq data collect`
    "cliff": ["--env=CliffWalking-v1", "--horizon=50", "--episodes=100"],
    "occupancy": [LOCK, "--policy=occupancy", "--episodes=2000"],
    "trajectory": [LOCK, "--policy=trajectory", "--episodes=10000"],
    "acrobot": ["--env=Acrobot-v1", "--episodes=20"],
    "lunarlander": ["--env=LunarLander-v3", "--episodes=100"],
}
STAGES = {"early": -1000, "middling": -600, "final": -170}  # the validation return at which each Pendulum policy stops
_MAKING = Lock()


def made(name: str, out: Path, smoke: bool) -> Path:
    log = out / "logs" / f"{name}.npz"
    with _MAKING:
        if not log.exists():
            log.parent.mkdir(exist_ok=True)
            if name == "quarters":
                _quarters(log, smoke)
            else:
                hytq("data", "collect", *COLLECTED[name], *["--episodes=4"] * smoke, f"--out={log}")
    return log


def _quarters(log: Path, smoke: bool) -> None:
    """20,000 rows of Pendulum: 25 episodes of uniform actions, and as many of each stage of one training run."""
    folder, parts = log.with_suffix(""), []
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for seed, stage in enumerate(["uniform", *STAGES], 100):
        policy = "random" if stage == "uniform" else folder / stage
        if stage in STAGES:
            schedule = ["--episodes=1", f"--iterations={1 if smoke else 200}", f"--target-return={STAGES[stage]}"]
            hytq("train", PENDULUM, "--gamma=0.99", "--divergence=none", *schedule, "--seed=100", f"--out={policy}")
        parts.append(folder / f"{stage}.npz")
        hytq("data", "collect", PENDULUM, f"--policy={policy}", "--episodes=25", f"--seed={seed}", f"--out={parts[-1]}")
        mean = read_logs([parts[-1]], Config()).transitions.rewards.sum() / 25
        print(f"the Pendulum log's {stage} quarter has a mean return of {mean:.0f}", flush=True)
    hytq("data", "convert", *parts, f"--out={log}")


def write_for_peers(log: Path, env: str, out: Path) -> None:
    """The rows that hytq reads from the log, as the arguments of d3rlpy's MDPDataset."""
    described = Simulator(env).describe()
    rows = read_logs([log], Config(), described.spaces, described.time_limit).transitions
    ends = {"terminals": rows.terminated, "timeouts": rows.truncated}
    np.savez(out, observations=rows.observations, actions=rows.actions, rewards=rows.rewards, **ends)
