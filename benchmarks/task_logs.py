"""The logs that the tasks of tasks.py learn from. Each is made once, and kept in the output folder."""

import shutil
from pathlib import Path
from threading import Lock

import numpy as np
from harness import ROOT, hytq

from hytq.config.request import Config
from hytq.datasets.logs import read_logs
from hytq.runs.folder import RunFolder
from hytq.simulators.make import Simulator
from hytq.transitions import Transitions

LOCK = "--env=hytq/CombinationLock-v0"
PENDULUM = "--env=Pendulum-v1"
SHOP = f"{ROOT}/examples/shop.py:make"
COLLECTED = {  # the flags of `hytq data collect`
    "cliff": ["--env=CliffWalking-v1", "--horizon=50", "--episodes=100"],
    "occupancy": [LOCK, "--policy=occupancy", "--episodes=2000"],
    "trajectory": [LOCK, "--policy=trajectory", "--episodes=10000"],
    "random-hopper": ["--env=Hopper-v5", "--episodes=900"],
    "random-walker": ["--env=Walker2d-v5", "--episodes=950"],
    "random-cheetah": ["--env=HalfCheetah-v5", "--episodes=20"],
    "shop": [f"--env={SHOP}", f"--policy={ROOT}/examples/shop.py:reorder", "--episodes=100"],
}
BODIES = {"hopper": "Hopper-v5", "walker": "Walker2d-v5", "cheetah": "HalfCheetah-v5", "ant": "Ant-v5"}
TRAINED = {name: (env, 100_000) for name, env in BODIES.items()}  # the simulator and the steps of a run
TRAINED["poor-cheetah"] = BODIES["cheetah"], 25_000
STAGES = {"early": -1000, "middling": -500, "final": 0}  # each is the iterate whose validation return is nearest
_MAKING = Lock()


def made(name: str, out: Path, smoke: bool) -> Path:
    log = out / "logs" / f"{name}.npz"
    with _MAKING:
        if not log.exists():
            log.parent.mkdir(exist_ok=True)
            if name == "quarters":
                _quarters(log, smoke)
            elif name in TRAINED:
                _last_rows(*TRAINED[name], log, smoke)
            else:
                fewer = ["--episodes=4"] if smoke else []
                hytq("data", "collect", *COLLECTED[name], *fewer, f"--out={log}")
    return log


def _last_rows(env: str, steps: int, log: Path, smoke: bool) -> None:
    """Writes the last 20,000 rows of a run. It has no caution, or its rows would disagree with the simulator."""
    run = RunFolder(log.with_suffix(""))
    flags = [f"--env={env}", f"--step-budget={2000 if smoke else steps}", "--divergence=none", "--seed=100"]
    hytq("train", *flags, f"--out={run.path}")
    rows = Transitions.concatenate([*map(run.read_online, range(run.read_checkpoint().iteration))])[-20_000:]
    cut = np.diff(rows.places, append=0) != 1  # each slot's segment stands alone
    np.savez(
        log,
        observations=rows.observations,
        actions=rows.actions,
        rewards=rows.rewards,
        next_observations=rows.next_observations,
        terminations=rows.terminated,
        truncations=cut & ~rows.terminated,
        steps=rows.steps,
    )


def _quarters(log: Path, smoke: bool) -> None:
    """Writes 20,000 rows of Pendulum: 25 episodes of uniform actions, and 25 of each of three iterates of one run."""
    run = RunFolder(log.with_suffix(""))
    parts = []
    shutil.rmtree(run.path, ignore_errors=True)
    # Small steps, so that some iterate is middling. A mixture keeps every iterate, and a target scores each.
    flags = [
        "--gamma=0.99",
        "--divergence=none",
        "--episodes=1",
        "--backups=25",
        "--select=mixture",
        "--target-return=0",
    ]
    hytq("train", PENDULUM, *flags, f"--iterations={1 if smoke else 40}", "--seed=100", f"--out={run.path}")
    returns = np.array([report["return/validation"] for report in run.read_checkpoint().history])
    for seed, stage in enumerate(["uniform", *STAGES], 100):
        if stage in STAGES:
            run.write_policy(run.read_policy(1 + int(np.abs(returns - STAGES[stage]).argmin())))
        parts.append(log.with_name(f"{stage}.npz"))
        policy = run.path if stage in STAGES else "random"
        hytq("data", "collect", PENDULUM, f"--policy={policy}", "--episodes=25", f"--seed={seed}", f"--out={parts[-1]}")
        mean = read_logs([parts[-1]], Config()).returns.mean()
        print(f"the Pendulum log's {stage} quarter has a mean return of {mean:.0f}", flush=True)
    hytq("data", "convert", *parts, f"--out={log}")


def write_for_peers(log: Path, env: str, out: Path) -> None:
    """Writes the rows that hytq reads from the log, as the arguments of d3rlpy's MDPDataset."""
    described = Simulator(env).describe()
    rows = read_logs([log], Config(), described.spaces, described.time_limit).transitions
    ends = {"terminals": rows.terminated, "timeouts": rows.truncated}
    np.savez(out, observations=rows.observations, actions=rows.actions, rewards=rows.rewards, **ends)
