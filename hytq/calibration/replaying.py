"""Predictions from a simulator whose state can be set: each logged step is taken again."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector.utils import batch_space, iterate

from hytq.calibration.evidence import Evidence, Prediction
from hytq.simulators import states
from hytq.simulators.make import offered_mask
from hytq.simulators.shifts.parameters import Parameters
from hytq.spaces import Spaces

TRIAL_ROWS, TRIAL_EPISODE = 80, 20
FIRST_SEED = 1_234_567_000  # far from the seeds that a made-up log is likely to have used
STILL = 1e-3  # of the spread: a smaller difference is rounding


class Replaying:
    sets_state = True

    def __init__(self, parameters: Parameters, horizon: int, spaces: Spaces) -> None:
        self._parameters, self._horizon, self._spaces = parameters, horizon, spaces
        self._settings: Mapping[str, float] = {}
        self._simulator = parameters.shifted({})
        self._env = self._simulator.make(horizon)
        self.noisy, self.spacing, self._draws = False, 0.01, 1

    @classmethod
    def opened(
        cls, parameters: Parameters, horizon: int, evidence: Evidence, typical: Mapping[str, float]
    ) -> "Replaying | None":
        """None unless setting the state is seen to work."""
        self = cls(parameters, horizon, evidence.spaces)
        if states.setter(self._env) is None or not self._faithful():
            self.close()
            return None
        sample = evidence.thinned(240)
        self._turn(typical)
        if (np.ptp(self._outcomes(sample, 2), axis=0) > STILL * np.repeat(sample.spread, sample.widths)).any():
            self.noisy, self.spacing, self._draws = True, 0.15, 8 if len(evidence) <= 1000 else 4
        return self

    def at(self, settings: Mapping[str, float]) -> Callable[[Evidence], Prediction]:
        def predict(evidence: Evidence) -> Prediction:
            self._turn(settings)
            draws = self._outcomes(evidence, self._draws)
            variances = (draws[::2] - draws[1::2]) ** 2 / 2 if self.noisy else np.zeros_like(draws)
            return Prediction(draws, variances, 1.0 - states.clipped(self._env, evidence.columns))

        return predict

    def close(self) -> None:
        self._env.close()

    def _turn(self, settings: Mapping[str, float]) -> None:
        if settings != self._settings:
            self._env.close()
            self._simulator, self._settings = self._parameters.shifted(settings), settings
            self._env = self._simulator.make(self._horizon)

    def _outcomes(self, evidence: Evidence, draws: int) -> np.ndarray:
        """[draws, N, outcomes]. A draw has the same random numbers under any settings, so its slopes are clean."""
        spaces, env = self._spaces, self._env
        put: Any = states.setter(env)
        stacked = batch_space(spaces.observation, len(evidence))
        observations = list(iterate(stacked, spaces.observations(evidence.columns)))
        seeds = dict(zip(evidence.firsts.tolist(), evidence.segments[evidence.firsts].tolist(), strict=True))
        outcomes = []
        for draw in range(draws):
            successors, rewards, ended = [], [], False
            for row, action in enumerate(self._taken(evidence, draw)):
                if row in seeds or ended:
                    env.reset(seed=FIRST_SEED + 8 * seeds[row] + draw if row in seeds else None)
                put(_copied(observations[row]))
                successor, reward, terminated, truncated, _ = env.step(action)
                successors.append(_copied(successor))
                rewards.append(reward.item() if isinstance(reward, np.ndarray) else reward)
                ended = terminated or truncated
            outcomes.append(evidence.outcomes_of(spaces.columns(successors), np.array(rewards)))
        return np.nan_to_num(outcomes, nan=1e20).clip(-1e20, 1e20)  # settings that blow up are just a bad fit

    def _taken(self, evidence: Evidence, draw: int) -> list:
        """The actions that reach the simulator, after its delay and its noise."""
        spaces, actions = self._spaces, evidence.actions[:, self._simulator.action_delay].copy()
        if self._simulator.noise:
            rng = np.random.default_rng([FIRST_SEED, draw])
            slipped, uniform = rng.random(len(actions)) < self._simulator.noise, _uniform(spaces, rng, len(actions))
            actions[slipped] = uniform[slipped]
        return actions.tolist() if isinstance(spaces.action, gymnasium.spaces.Discrete) else list(actions)

    def _faithful(self) -> bool:
        """Whether the simulator's own rows come out again. A noisy sensor or a hidden state prevents it."""
        trial = self._trial()
        spread = np.repeat(trial.spread, trial.widths)

        def agree(rows: Evidence, one: np.ndarray, noise: np.ndarray) -> bool:
            errors = np.sort(rows.by_column((rows.errors(one) / spread) ** 2), axis=0)[: -len(rows) // 10]
            return bool((errors.mean(axis=0) <= 0.01**2 + 3 * rows.by_column((noise / spread) ** 2).mean(0)).all())

        (first, other), (again,) = self._outcomes(trial, 2), self._outcomes(trial, 1)
        apart = replace(trial[::-1], segments=np.arange(len(trial)) + len(trial))  # each row after a reset of its own
        one, two = self._outcomes(apart, 2)
        noise = (first - other) / spread
        lingers = (noise[1:] * noise[:-1]).sum() > 0.5 * (noise**2).sum() + STILL
        return agree(trial, first, first - again) and agree(apart, one, one - two) and not lingers

    def _trial(self) -> Evidence:
        """Uniform actions, from the seeds of the first draw."""
        spaces, env, rng = self._spaces, self._env, np.random.default_rng(0)
        rows: list[tuple] = []
        episode = 0
        while len(rows) < TRIAL_ROWS:
            observation, info = env.reset(seed=FIRST_SEED + 8 * episode)
            for _ in range(min(TRIAL_EPISODE, self._horizon)):
                mask = spaces.mask([offered_mask(env, info)]) if spaces.masked else None
                before, (action,) = spaces.columns([observation])[0], _uniform(spaces, rng, 1, mask)
                observation, reward, *ends, info = env.step(action.copy() if action.ndim else action.item())
                rows.append(
                    (before, [action], spaces.columns([observation])[0], np.asarray(reward, float).item(), episode)
                )
                if any(ends):
                    break
            episode += 1
        return Evidence(spaces, *map(np.array, zip(*rows, strict=True)))  # type: ignore[arg-type]


def _uniform(spaces: Spaces, rng: np.random.Generator, count: int, mask: np.ndarray | None = None) -> np.ndarray:
    uniforms = rng.random((count, spaces.action_size) if spaces.continuous else count)
    return spaces.simulator_actions(spaces.uniform_actions(uniforms, mask))


def _copied(observation: Any) -> Any:
    """A simulator may keep the array that it is given, or hand out its own, and change it at the next step."""
    return observation.copy() if isinstance(observation, np.ndarray) else deepcopy(observation)
