"""Calibration and `train --real` against their targets. docs/benchmarks.md gives the figures.

Each result is kept in the output folder, so a second command goes on where the first stopped.
"""

import os
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import gymnasium
import numpy as np
import typer

import hytq
from hytq.config.request import Config
from hytq.datasets.logs import read_logs


class Plant(gymnasium.Env):
    """A driven spring with drag and noise. Its drive is `gain` × `valve`, so a log cannot tell those two apart."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, gain=1.0, valve=1.0, spring=1.0, drag=0.5, sigma=0.1, skewed=False):
        self._physics = gain * valve, spring, drag, sigma, skewed

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._state = self.np_random.uniform(-1, 1, 2).tolist()
        return np.float32(self._state), {}

    def step(self, action):
        drive, spring, drag, sigma, skewed = self._physics
        place, speed = self._state
        noise = self.np_random.exponential() - 1 if skewed else self.np_random.standard_normal()
        speed += 0.2 * (drive * float(action[0]) - spring * np.sin(place) - drag * speed) + sigma * noise
        self._state = place + 0.2 * speed, speed
        return np.float32(self._state), -(place**2), False, False, {}


class SettablePlant(Plant):
    def set_observation(self, observation):
        self._state = observation.tolist()


class SealedCartPole(gymnasium.Env):
    """CartPole, with no way in to its state."""

    def __init__(self, length=1.0, force_mag=6.0, gravity=15.0):
        inner = self._inner = gymnasium.make("CartPole-v1", disable_env_checker=True).unwrapped
        inner.length = length
        inner.force_mag = force_mag
        inner.gravity = gravity
        inner.polemass_length = 0.1 * length
        self.observation_space = inner.observation_space
        self.action_space = inner.action_space

    def reset(self, *, seed=None, options=None):
        return self._inner.reset(seed=seed)

    def step(self, action):
        return self._inner.step(action)


class OpenCartPole(SealedCartPole):
    def set_observation(self, observation):
        self._inner.state = observation.astype(float)


class WeakMotor(gymnasium.Wrapper):
    """The motor gives 0.7 of its torque plus 0.6, and drag is 0.03 × speed × |speed|. The reward stays Pendulum's."""

    def step(self, action):
        core = self.unwrapped
        angle, speed = core.state
        _, reward, *rest = self.env.step(action)
        torque = 0.7 * float(np.clip(action[0], -2, 2)) + 0.6 - 0.03 * speed * abs(speed)
        speed = np.clip(
            speed + (1.5 * core.g / core.l * np.sin(angle) + 3 * torque / (core.m * core.l**2)) * core.dt, -8, 8
        )
        angle += speed * core.dt
        core.state = np.array([angle, speed])
        return np.float32([np.cos(angle), np.sin(angle), speed]), reward, *rest


class Tank(gymnasium.Env):
    """A pump fills a leaking tank, whose level should stay at 2. The real one `seeps`. It has no `set_observation`."""

    observation_space = gymnasium.spaces.Box(0, 10, (1,))
    action_space = gymnasium.spaces.Box(0, 100, (1,))

    def __init__(self, pump=1.0, leak=0.2, seeps=False):
        self.pump = pump
        self.leak = leak
        self.seeps = seeps

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level = self.np_random.uniform(0.5, 3.5)
        return np.float32([self.level]), {}

    def step(self, action):
        inflow = self.seeps * (0.25 * np.cos(2.2 * self.level - 4.2) - 0.08)
        change = self.pump * float(action[0]) / 100 - self.leak * self.level**0.5 + inflow
        self.level = float(np.clip(self.level + change + 0.02 * self.np_random.normal(), 0, 10))
        return np.float32([self.level]), -abs(self.level - 2), False, False, {}


def seeping_tank():
    return gymnasium.wrappers.TimeLimit(Tank(2.2, 0.45, seeps=True), 30)


def pendulum(m=1.0, l=1.0):  # noqa: E741
    env = gymnasium.make("Pendulum-v1", disable_env_checker=True)
    env.unwrapped.m = m
    env.unwrapped.l = l
    return env


def hopper():
    env = gymnasium.make("Hopper-v5", disable_env_checker=True)
    env.unwrapped.model.opt.gravity[2] *= 0.5
    env.unwrapped.model.body("thigh").mass *= 2
    return env


PENDULUM = {"env": "Pendulum-v1", "step_budget": 20_000}, {"m": (0.5, 2.5), "l": (0.5, 2.0)}
THIGH = 4.057890510886818
HOPPER = (
    {"env": "Hopper-v5", "step_budget": 300_000},
    {"gravity": (-19.62, -2.943), "body.thigh.mass": (0.3 * THIGH, 3 * THIGH)},
)
TANK = {"env": f"{__file__}:Tank", "horizon": 30, "step_budget": 15_000}, {"pump": (0.5, 3.0), "leak": (0.1, 0.6)}
# The simulator's settings and ranges, the real system, and the rows of its log.
TRANSFERS = {
    "wrong-parameters": (*PENDULUM, partial(pendulum, 2.4, 1.2), 2000),  # m = 2 may cost too little to show
    "missing-force": (*PENDULUM, lambda: WeakMotor(pendulum()), 5000),
    "right": (*PENDULUM, pendulum, 2000),
    "hopper": (*HOPPER, hopper, 5000),
    "seeping": (*TANK, seeping_tank, 600),
}
ARMS = ("simulator", "real", "oracle", "data", "wide", "rpq")


def record(env, act, rows, seed, steps=1000):
    """Returns a log of `act(observation, h)` with 30% uniform actions."""
    rng = np.random.default_rng([seed, 7])
    table = []
    env.action_space.seed(int(rng.integers(2**31)))
    while len(table) < rows:
        observation, _ = env.reset(seed=int(rng.integers(2**30)))
        for h in range(min(steps, rows - len(table))):
            action = env.action_space.sample() if rng.random() < 0.3 else act(observation, h)
            successor, reward, terminated, truncated, _ = env.step(action)
            truncated = not terminated and (truncated or h == steps - 1 or len(table) == rows - 1)
            table.append((observation, action, reward, successor, terminated, truncated))
            observation = successor
            if terminated or truncated:
                break
    names = ("observation", "action", "reward", "next_observation", "terminated", "truncated")
    return dict(zip(names, map(np.array, zip(*table, strict=True)), strict=True))


def cartpole(options, seed, env):
    """The simulator starts far from the truth. Each seed takes another 500 rows."""
    rows = read_logs([options.log], Config()).transitions
    rows = rows[np.flatnonzero(rows.steps == 0)[100 * seed] :][:500]
    rows = rows[rows.bootstraps]
    log = {"observation": rows.observations, "next_observation": rows.next_observations, "action": rows.actions}
    log |= {"terminated": rows.terminated, "episode": np.cumsum(rows.steps == 0)}
    ranges = {"length": (0.2, 1.5), "force_mag": (3, 25), "gravity": (5, 20)}
    fitted = hytq.calibrate(env=env, horizon=500, real=log, uncertain=ranges)["parameters"]
    truth = {"length": 0.5, "force_mag": 10, "gravity": 9.8}
    return {f"{name} error %": 100 * (fitted[name]["value"] / truth[name] - 1) for name in truth} | _held(fitted, truth)


def _held(fitted, truth):
    return {f"{name} held": fitted[name]["low"] <= value <= fitted[name]["high"] for name, value in truth.items()}


def plant(options, seed, env):
    """One made-up plant, logged under feedback for 400 rows. Every other one has skewed noise."""
    rng = np.random.default_rng([seed, 1])
    truth = {"gain": rng.uniform(0.6, 2.5), "spring": rng.uniform(0.5, 2.5), "drag": rng.uniform(0.2, 1.2)}
    noise = {"sigma": rng.uniform(0.02, 0.2), "skewed": bool(seed % 2)}
    log = record(Plant(**truth, **noise), lambda seen, h: np.clip(-0.5 * seen[1:], -1, 1), 400, seed, steps=25)
    ranges = {"gain": (0.3, 4.0), "spring": (0.2, 4.0), "drag": (0.0, 2.0)}
    calibrate = partial(hytq.calibrate, env=env, horizon=25, real=log)
    wrong = calibrate(env_args=noise, uncertain=ranges)
    right = calibrate(env_args=truth | noise)
    product = calibrate(env_args=truth | noise, uncertain={"gain": (0.3, 4.0), "valve": (0.5, 2.0)})
    return _held(wrong["parameters"], truth) | {
        "identified": all(fit["identified"] for fit in wrong["parameters"].values()),
        "wrong one called wrong": not wrong["matches"],
        "fitted one called wrong": bool(wrong["unexplained"]),
        "right one called wrong": not right["matches"],
        "product not told apart": "gain and valve apart" in " ".join(product["verdict"]),
    }


def trained(folder, **settings):
    """A finished run is read again, so the cases share those that do not depend on the log."""
    return hytq.train(folder, resume=True, progress=False, **settings)


def real_log(options, seed, case):
    settings, _, system, rows = TRANSFERS[case]
    policy = trained(options.out / Path(settings["env"]).name / f"simulator-{seed}", seed=seed, **settings)
    return record(system(), lambda seen, h: policy.act([seen], h)[0], rows, seed)


def transfer(options, seed, case, arm):
    """Returns the mean return on the real system, over 100 episodes."""
    settings, ranges, system, _ = TRANSFERS[case]
    changes = {"oracle": {"env": system}, "wide": {"uncertain": ranges, "tail": 1}}.get(arm, {})
    if arm in ("real", "data", "rpq"):
        log = real_log(options, seed, case)
        changes = {"real": log, "uncertain": ranges} if arm == "real" else {"data": log}
    if arm == "rpq":
        settings = {"algo": "rpq", "env": settings["env"], "divergence": "none"}
    folder = options.out / (Path(settings["env"]).name if arm in ("simulator", "wide") else case) / f"{arm}-{seed}"
    trained(folder, seed=seed, **settings | changes)
    return {"return": hytq.evaluate(folder, env=system, vary={}, episodes=100, seed=1000 + seed)["nominal"]}


def hopper_calibration(options, seed):
    """Calibrates from a log of uniform actions, which needs no training."""
    system = hopper()
    truth = {"gravity": -4.905, "body.thigh.mass": 2 * THIGH}
    log = record(system, lambda seen, h: system.action_space.sample(), 5000, seed)
    summary = hytq.calibrate(env="Hopper-v5", real=log, uncertain=HOPPER[1])
    errors = {f"{name} error %": 100 * (summary["parameters"][name]["value"] / truth[name] - 1) for name in truth}
    return errors | {f"gap {stage} %": 100 * summary["gap"][stage] for stage in ("before", "after")}


# Each case's measurements by name, and its seeds.
CASES = {
    "cartpole": ({"settable": partial(cartpole, env=OpenCartPole), "sealed": partial(cartpole, env=SealedCartPole)}, 5),
    "plants": ({"settable": partial(plant, env=SettablePlant)}, 100),
    "sealed-plants": ({"sealed": partial(plant, env=Plant)}, 100),
    "hopper-calibration": ({"uniform actions": hopper_calibration}, 3),
    **{
        case: ({arm: partial(transfer, case=case, arm=arm) for arm in ARMS[: 2 if case == "right" else None]}, seeds)
        for case, seeds in zip(TRANSFERS, (5, 5, 5, 3, 3), strict=True)
    },
}


def show(case, results):
    for arm, by_seed in results.items():
        for name in next(iter(by_seed.values())):
            values = [result[name] for result in by_seed.values()]
            each = f"  ({', '.join(f'{value:.4g}' for value in values)})" if len(values) <= 5 else ""
            text = f"{sum(values)} of {len(values)}" if isinstance(values[0], bool) else f"{np.mean(values):.4g}{each}"
            print(f"{case:<20}{arm:<18}{name:<26}{text}")
    if results.keys() >= {*ARMS[:3]}:
        seeds = set.intersection(*(set(results[arm]) for arm in ARMS[:3]))
        alone, ours, oracle = (np.mean([results[arm][seed]["return"] for seed in seeds]) for arm in ARMS[:3])
        print(f"{case:<20}closed {(ours - alone) / (oracle - alone):.2f} over {len(seeds)} seeds")


def timed(measure, options, seed):
    began = sum(os.times()[:4])
    return measure(options, seed) | {"CPU seconds": sum(os.times()[:4]) - began}


def main(
    cases: Annotated[list[str] | None, typer.Argument(help=f"Default: {', '.join(CASES)}.")] = None,
    arm: Annotated[list[str] | None, typer.Option(help=f"Only these, such as {', '.join(ARMS)}. Repeatable.")] = None,
    seeds: Annotated[int | None, typer.Option(help="How many. Default: the case's own.")] = None,
    first: int = 0,
    log: Annotated[Path | None, typer.Option(help="The public CartPole log; without it that case is skipped.")] = None,
    out: Path = Path("runs/real-log"),
):
    from harness import remembered  # only here, since actors import this file for its simulators

    options = SimpleNamespace(log=log, out=out)
    for case in cases or [case for case in CASES if log or case != "cartpole"]:
        arms, count = CASES[case]
        results = {}
        for seed in range(first, first + (seeds or count)):
            for name, measure in arms.items():
                if not arm or name in arm:
                    result = remembered(out / case / f"{name}-{seed}.json", timed, measure, options, seed)
                    results.setdefault(name, {})[seed] = result
        show(case, results)


if __name__ == "__main__":
    typer.run(main)
