"""One small task in every form that a simulator may have. It is plain Python, so any NumPy gives the same numbers."""

import os
import random
import time
from types import SimpleNamespace

import gymnasium
import numpy as np
from gymnasium import spaces

TEXT = spaces.Text(3)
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


class Brief(Drift):
    """Its seed decides after how many steps it ends. It refuses a forbidden action, and tells its mask by a method."""

    def reset(self, *, seed=None, options=None):
        self._left = 1 + (seed or 0) % 4
        return super().reset(seed=seed)[0], {}

    def action_masks(self):
        return np.array([self._left % 2, 1])

    def step(self, action):
        assert self.action_masks()[action]
        self._left -= 1
        observation, reward, *_ = super().step(action)
        return observation, reward, self._left == 0, False, {"x": self._x, "is_last": self._left == 0}


def three_briefs(mode, listed):
    env = gymnasium.vector.SyncVectorEnv([Brief] * 3, autoreset_mode=gymnasium.vector.AutoresetMode(mode))
    return gymnasium.wrappers.vector.DictInfoToList(env) if listed else gymnasium.vector.VectorWrapper(env)


class Counters(gymnasium.vector.VectorEnv):
    """Copy i counts down from 3 - i % 3. None resets by itself, and a `deaf` one resets all whatever the mask says."""

    metadata = {"autoreset_mode": "Disabled"}  # noqa: RUF012
    single_observation_space = spaces.Discrete(4)
    single_action_space = spaces.Discrete(2)

    def __init__(self, deaf=False):
        self.num_envs = 3
        self.observation_space = gymnasium.vector.utils.batch_space(self.single_observation_space, 3)
        self.action_space = gymnasium.vector.utils.batch_space(self.single_action_space, 3)
        self._deaf = deaf
        self._left = np.zeros(3, int)

    def reset(self, *, seed=None, options=None):
        chosen = options["reset_mask"] if options and not self._deaf else True
        self._left[:] = np.where(chosen, [3, 2, 1], self._left)
        return self._left, {}

    def step(self, actions):
        assert self._left.all()
        self._left -= 1
        return self._left, np.ones(3), self._left == 0, np.zeros(3, bool), {}


class Pick(gymnasium.Env):
    """Take three of five items, each at most once. The mask is in the observation. The best return is 12."""

    action_space = spaces.Discrete(5)

    def __init__(self, mask_size=5, dtype=np.int8, label_space=TEXT):
        self.observation_space = spaces.Dict(action_mask=spaces.Box(0, 1, (mask_size,), dtype), taken=spaces.Box(0, 3))
        self.price = 1.0

    def _observation(self):
        return {"action_mask": self._free.copy(), "taken": np.array([self._taken], np.float32)}

    def reset(self, *, seed=None, options=None):
        mask = self.observation_space["action_mask"]
        self._free = np.ones(mask.shape, mask.dtype)
        self._taken = 0
        return self._observation(), {}

    def step(self, action):
        assert self._free[action], "that item is gone"
        self._free[action] = 0
        self._taken += 1
        return self._observation(), self.price * (action + 1), self._taken == 3, False, {}


def old_gym(oldest=False, version=26):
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

    class Between(Oldest):
        """As gym 0.22 to 0.25 have it."""

        def reset(self, *, seed=None, return_info=False, options=None):
            observation, info = self.inner.reset(seed=seed)
            return (observation, info) if return_info else observation

    class Doubled(gym.Wrapper):
        """It passes any keyword on, and expects an observation alone."""

        def reset(self, **arguments):
            return 2 * self.env.reset(**arguments) / 2

    if oldest:
        return Oldest()
    return {26: Newer(), 25: Between(), "wrapped": Doubled(Between())}[version]


def old_gym_from_one():
    import gym

    env = old_gym()
    env.action_space = gym.spaces.Discrete(2, start=1)
    return gym.wrappers.TimeLimit(env, 7)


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


def wrapped_deepmind(seed=0, keeps="generator"):
    """Three steps, each of which pays `gain` times a uniform number. The simulator is under two wrappers."""
    import dm_env

    class Task(dm_env.Environment):
        def __init__(self):
            self.gain = 1.0
            self._source = {
                "generator": np.random.RandomState(seed),
                "python": random.Random(seed),
                "method": np.random.default_rng(seed).random,
                "tuple": (np.random.default_rng(seed),),
                "seed": seed,
            }[keeps]

        def reset(self):
            self._steps = 0
            if keeps == "seed":
                self._rng = random.Random(self._source)
            return dm_env.restart(np.zeros(1))

        def step(self, action):
            self._steps += 1
            reward = self.gain * self._uniform()
            return (dm_env.termination if self._steps == 3 else dm_env.transition)(reward, np.zeros(1))

        def _uniform(self):
            match keeps:
                case "seed":
                    return self._rng.random()
                case "method":
                    return self._source()
                case "tuple":
                    return self._source[0].random()
            return self._source.random()

        def observation_spec(self):
            return dm_env.specs.Array((1,), np.float64)

        def action_spec(self):
            return dm_env.specs.DiscreteArray(2)

    class Wrapper(Task):
        def __init__(self, inner):
            self.inner = inner

        def reset(self):
            return self.inner.reset()

        def step(self, action):
            return self.inner.step(action)

    return Wrapper(Wrapper(Task()))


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
