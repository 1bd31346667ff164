"""A trained run, read for judging: its simulator, its stress test and its guarantee."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from hytq import user_code
from hytq.config.reading import gather
from hytq.config.request import FACTORY, LEVELS, Config, parse
from hytq.errors import InputError
from hytq.evaluation import known
from hytq.evaluation.guarantee import Guarantee
from hytq.evaluation.stress import Score, StressTest
from hytq.runs.folder import RunFolder
from hytq.runs.selection import robust_value
from hytq.simulators.make import Simulator
from hytq.transitions import Transitions
from hytq.values import default_fail_reward

TEST_SETTINGS = ("env", "env_args", "noise", "horizon", "episodes", "seed", "fail_reward")


class TrainedRun:
    def __init__(self, path: str | os.PathLike) -> None:
        self.folder = RunFolder(path)
        run = self.folder.read_run()
        self.config, self._digests = run.config, run.digests
        self.policy = self.folder.read_policy()
        checkpoint = self.folder.read_checkpoint()
        self.iterations, self.history = checkpoint.iteration, checkpoint.history
        self.stopped_short = self.config.iterations is not None and not self.config.finished(self.history)

    def offline(self) -> Transitions:
        return self.folder.read_offline()

    def online(self) -> Iterator[Transitions]:
        return map(self.folder.read_online, range(self.iterations if self.config.algo == "hytq" else 0))

    @cached_property
    def fail_reward(self) -> float:
        if self.config.fail_reward is not None:
            return self.config.fail_reward
        parts = [self.offline(), *self.online()]
        return default_fail_reward(min(float(part.rewards.min(initial=0)) for part in parts))

    def stress_test(self, vary: Any, grid: bool, settings: Mapping[str, Any]) -> tuple[StressTest, float | None]:
        """The test on the run's simulator without its noise, and the fail reward if the settings name one."""
        factory = settings.get("env") if callable(settings.get("env")) else None
        named = gather(None, {**settings, "env": None} if factory else settings)
        if unknown := named.keys() - set(TEST_SETTINGS):
            raise InputError(f"{min(unknown)!r} is not a setting of a stress test")
        given = parse(named)
        env = factory or given.env or self.config.env
        if env is None:
            raise InputError("this run has no simulator: name one with --env, or estimate from a log with eval --data")
        if not (factory or given.env) and "env" in self._digests and not user_code.split(str(env))[0].exists():
            raise InputError(f"this run's simulator, {env}, is no longer there: say where it is with --env")
        own = factory is not None or self.config.env == FACTORY or _short(env) == _short(self.config.env)
        args = (self.config.env_args if own else {}) | given.env_args
        config = given.updated(
            env=FACTORY if factory else env,
            env_args=args,
            action_bins=self.policy.spaces.action_bins,
            action_mask=self.policy.spaces.masked,
        )
        test = StressTest(
            Simulator.of(config, factory),
            given.horizon or self.config.horizon,
            vary=vary,
            grid=grid,
            episodes=named.get("episodes") and given.episodes,
            seed=given.seed,
        )
        return test, given.fail_reward

    def result(self, test: StressTest, scores: list[Score], fail_reward: float) -> dict[str, Any]:
        """What `eval --json` prints."""
        result = test.summary(scores)
        env = test.simulator.env
        if env == self.config.env and "env" in self._digests and user_code.digest(str(env)) != self._digests["env"]:
            result["notes"].append(f"{env} has changed since this run was trained")
        if self.config.level is None:
            return result | {"guarantee": None}
        guarantee = Guarantee(
            self.config.chosen_divergence, self.config.level, self.config.gamma or 1, self.fail_reward
        )
        trained_on = known.known_model(replace(test.points[0].simulator, noise=self.config.noise), test.horizon)
        if trained_on is None:
            estimate = robust_value(self.config.select, self.history)
            if estimate is None or self.policy.horizon not in (None, test.horizon):
                result["notes"].append("no guarantee: the learner has no robust value for this policy and horizon")
                return result | {"guarantee": None}
            return result | {"guarantee": guarantee.to_json(estimate, self._doubts())}
        nominal = known.with_fail_state(trained_on, 0, self.fail_reward)
        tables = list(known.tables(self.policy, test.horizon))
        for point, row in zip(test.points, [result["nominal_point"], *result["points"]], strict=True):
            if point.model is not None and guarantee.gamma == 1:  # the rows hold undiscounted returns
                shifted = known.with_fail_state(point.model, point.simulator.breakdown, fail_reward)
                floors: list[Any] = [guarantee.floor(nominal, shifted, test.horizon, table) for table in tables]
                row["guaranteed"] = None if None in floors else float(np.mean(floors))
        value = float(np.mean([guarantee.robust_value(nominal, test.horizon, table) for table in tables]))
        basis = f"The robust value is exact: P° is the simulator's known model, with noise {self.config.noise:g}."
        return result | {"guarantee": guarantee.to_json(value, basis, exact=True)}

    def _doubts(self) -> str:
        """Why the learner's robust value is not exact."""
        source = "exact only for the model that its data shows" if self.config.model == "tabular" else "from a fitted Q"
        doubts = f"The robust value is the learner's estimate, {source}, so the bound is one too."
        if self.policy.horizon is None:
            doubts += " It is for episodes with no time limit."
        if self.config.noise and self.config.data:
            return f"{doubts} P° is a mixture of the log's model and the simulator with noise {self.config.noise:g}."
        noise = f", with noise {self.config.noise:g}" if self.config.noise else ""
        return f"{doubts} P° is the model that the training data came from{noise}."


def setting(config: Config) -> str:
    """The divergence and its level, as in `kl lam=30`."""
    divergence = config.chosen_divergence
    return divergence if config.level is None else f"{divergence} {LEVELS[divergence]}={config.level:g}"


def _short(env: object) -> str:
    """An id, or the callable's name in a file: what stays the same when the file moves."""
    return str(env).rpartition(":")[2]
