"""A few demonstrations and a simulator, beside cloning alone, RPQ, and the simulator alone. Run `make demonstrations`.

Each policy is scored on fresh episodes of the plain simulator. An episode succeeds if it does so at its last step.
"""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import numpy as np
import robots
import typer
from harness import ROOT, hytq, remembered, show

from hytq import load_policy

SCORED_EPISODES = 50
SCORING_SEED = 10**6
METHODS = {
    "hytq": ["--data", "{log}", "--step-budget", "{steps}"],
    "clone": [
        "--data",
        "{log}",
        "--algo",
        "rpq",
        "--guard-threshold",
        "1",
        "--iterations",
        "1",
        "--divergence",
        "none",
    ],
    "rpq": ["--data", "{log}", "--algo", "rpq"],
    "no-log": ["--step-budget", "{steps}"],
}


def play(task: str, act: Callable, episodes: int, seed: int, noise: float = 0.0) -> dict[str, np.ndarray]:
    """Returns a log in D4RL's layout. `noise` is the deviation of what is added to each action."""
    env = robots.make(task)
    rng = np.random.default_rng(seed)
    log = defaultdict(list)
    for _ in range(episodes):
        observation, _ = env.reset(seed=int(rng.integers(2**31)))
        ended = False
        while not ended:
            action = np.clip(act(observation), -1, 1)
            action = np.clip(action + rng.normal(0, noise, action.shape), -1, 1).astype(np.float32)
            following, reward, terminated, truncated, info = env.step(action)
            row = {"actions": action, "rewards": reward, "terminals": terminated, "timeouts": truncated}
            row |= parts("observations", observation) | parts("next_observations", following)
            for name, value in (row | {"success": bool(info["is_success"])}).items():
                log[name].append(value)
            observation = following
            ended = terminated or truncated
    return {name: np.array(values) for name, values in log.items()}


def parts(name: str, observation: np.ndarray | dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    if isinstance(observation, dict):
        return {f"{name}/{key}": part for key, part in observation.items()}
    return {name: observation}


def score(task: str, act: Callable) -> dict[str, float]:
    """Returns the share of episodes that succeed, the mean length of those, and the mean return."""
    log = play(task, act, SCORED_EPISODES, SCORING_SEED)
    ends = np.flatnonzero(log["terminals"] | log["timeouts"])
    successes = log["success"][ends]
    lengths = np.diff(ends, prepend=-1)[successes]
    length = float(lengths.mean()) if len(lengths) else np.nan
    return {"success": successes.mean(), "length": length, "return": float(log["rewards"].sum()) / len(ends)}


def acting(policy: object) -> Callable:
    def act(observation: np.ndarray | dict[str, np.ndarray]) -> np.ndarray:
        if isinstance(observation, dict):
            return policy.act({key: part[None] for key, part in observation.items()})[0]
        return policy.act(observation[None])[0]

    return act


def measure(task: str, method: str, seed: int, log: Path, steps: int, run: Path) -> dict[str, float]:
    flags = [flag.format(log=log, steps=steps) for flag in METHODS[method]]
    simulator = ["--env", f"{robots.__file__}:make", "--env-arg", f"task={task}"]
    hytq("train", *simulator, *flags, "--seed", seed, "--out", run)
    return score(task, acting(load_policy(run)))


def main(
    tasks: Annotated[list[str] | None, typer.Argument()] = None,
    methods: str = ",".join(METHODS),
    episodes: int = 10,
    noise: float = 0.0,
    steps: int = 100_000,
    seeds: int = 3,
    first_seed: int = 0,
    out: Path = ROOT / "runs" / "demonstrations",
) -> None:
    rows = []
    for task in tasks or [*robots.META_WORLD, robots.FETCH]:
        results = {"expert": [remembered(out / f"{task}-expert.json", score, task, robots.expert(task))]}
        for seed in range(first_seed, first_seed + seeds):
            case = f"{task}-{episodes}-{noise:g}-{seed}"
            log = out / f"{case}.npz"
            if not log.exists():
                np.savez(log, **play(task, robots.expert(task), episodes, seed, noise))
            for method in methods.split(","):
                name = f"{case}-{method}-{steps}"
                result = remembered(out / f"{name}.json", measure, task, method, seed, log, steps, out / name)
                results.setdefault(method, []).append(result)
        for method, by_seed in results.items():
            cells = [", ".join(f"{result[name]:.3g}" for result in by_seed) for name in ("success", "length", "return")]
            rows.append([task, method, *cells])
    show(["Task", "Method", "Success", "Length of a success", "Return"], rows)


if __name__ == "__main__":
    typer.run(main)
