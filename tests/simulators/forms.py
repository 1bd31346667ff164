"""One small task in every form that a simulator may have. It is plain Python, so any NumPy gives the same numbers."""

import os
import time
from types import SimpleNamespace

import gymnasium
import numpy as np
from gymnasium import spaces

SHARED = SimpleNamespace(gain=1.0)


class Drift(gymnasium.Env):
    """Action 1 moves right by `config["pace"]` × `model.gain`, and is forbidden past 2. A step pays the place."""

    observation_space, action_space = spaces.Box(-99, 99, (1,), np.float64), spaces.Discrete(2)
    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, fault=""):
        self.config, self.model, self._fault = {"pace": 1.0}, SHARED, fault

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._x = (seed or 0) % 7 / 10
        return np.array([self._x]), {"action_mask": np.array([1, 1])}

    def step(self, action):
        {"crash": os.abort, "hang": lambda: time.sleep(600), "raise": lambda: 1 / 0, "": int}[self._fault]()
        self._x += action * self.config["pace"] * self.model.gain - 0.25
        return np.array([self._x]), self._x, False, False, {"action_mask": np.array([1, self._x < 2]), "x": self._x}

    def render(self):
        return np.full((8, 8, 3), int(40 * self._x) % 255, np.uint8)


def vector(num_envs=3, mode="NextStep", wrapped=True):
    env = gymnasium.vector.SyncVectorEnv(
        [lambda: gymnasium.wrappers.TimeLimit(Drift(), 4)] * num_envs,
        autoreset_mode=gymnasium.vector.AutoresetMode(mode),
    )
    return gymnasium.vector.VectorWrapper(env) if wrapped else env


def old_gym(oldest=False):
    import gym

    class Newer(gym.Env):
        observation_space, action_space = gym.spaces.Box(-99, 99, (1,), np.float64), gym.spaces.Discrete(2)

        def __init__(self):
            self.inner = Drift()

        def reset(self, seed=None, options=None):
            return self.inner.reset(seed=seed)

        def step(self, action):
            return self.inner.step(action)

    class Oldest(Newer):
        def seed(self, seed):
            self._seed = seed

        def reset(self):
            return self.inner.reset(seed=self._seed)[0]

        def step(self, action):
            observation, reward, *_ = self.inner.step(action)
            return observation, reward, False, {}

    return Oldest() if oldest else Newer()


def deepmind(seed=0):
    import dm_env

    class Task(dm_env.Environment):
        def __init__(self):
            self.inner, self.rng = Drift(), np.random.RandomState(seed)

        def reset(self):
            return dm_env.restart({"x": self.inner.reset(seed=self.rng.randint(7))[0]})

        def step(self, action):
            observation, reward, *_ = self.inner.step(int(action))
            return (dm_env.termination if reward > 1 else dm_env.transition)(reward, {"x": observation})

        def observation_spec(self):
            return {"x": dm_env.specs.Array((1,), np.float64)}

        def action_spec(self):
            return dm_env.specs.DiscreteArray(2)

    return Task()


class Parted(Drift):
    """It pays most for the gear 3 and a throttle of 0.5."""

    def __init__(self, kind="mixed"):
        super().__init__()
        gear = spaces.Discrete(3, start=1)
        self.action_space = spaces.Dict(gear=gear, throttle=spaces.Box(0, 1))
        if kind == "discrete":
            self.action_space = spaces.Tuple([gear, spaces.Discrete(2)])

    def reset(self, *, seed=None, options=None):
        return np.zeros(1), {}

    def step(self, action):
        assert action in self.action_space, action
        gear, throttle = action.values() if isinstance(action, dict) else action
        return np.zeros(1), float(gear - 4 * np.abs(throttle - 0.5).sum()), True, False, {}
