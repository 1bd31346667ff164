"""Random policies of each kind, to export."""

import numpy as np
from gymnasium import spaces as gym

from hytq.policies import networks
from hytq.policies.discrete import GreedyPolicy
from hytq.policies.functions import Function, Standardiser
from hytq.spaces import Spaces

HORIZON, ROWS = 5, 300
BOX = Spaces(gym.Box(-3, 3, (4,)), gym.Discrete(3))
GRID = Spaces(gym.MultiDiscrete([3, 4, 2], start=[1, -2, 0]), gym.Discrete(4, start=-1))
SPACES = {
    "box": BOX,
    "grid": GRID,
    "discrete-to-bins": Spaces(gym.Discrete(30, start=5), gym.Box(-1, 1, (2,)), action_bins=3),
    "image-to-multi": Spaces(gym.Box(0, 255, (3, 2), np.uint8), gym.MultiDiscrete([2, 3])),
    "binary": Spaces(gym.MultiBinary(5), gym.MultiBinary(2)),
    "tuple": Spaces(gym.Tuple([gym.Discrete(5), gym.Discrete(3, start=2)]), gym.Discrete(3)),
    "dict": Spaces(gym.Dict(level=gym.Box(-2, 2, (2,)), mode=gym.Discrete(3)), gym.Discrete(3)),
}
MODELS = ["tabular", "linear", "mlp", "latent"]
OWN_NETWORK = """
import numpy as np

class Net:
    def init(self, rng, inputs, width):
        return {"w": rng.normal(size=(inputs, width)), "gain": np.ones(())}

    def features(self, xp, weights, x):
        z = x @ weights["w"]
        centred = z - xp.mean(z, axis=-1, keepdims=True)
        z = weights["gain"] * centred / xp.sqrt(xp.mean(xp.square(centred), axis=1, keepdims=True) + 1e-5)
        parts = [xp.tanh(z), 1 / (1 + xp.exp(-z)), xp.log(2 + xp.sin(z * xp.pi)), xp.abs(z) ** 1.5, 2**z, (z > 0) * z]
        parts += [xp.where(z < 0, 0.1 * z, z), xp.clip(z, -1, 1), xp.minimum(1 - z, xp.min(z, 1, keepdims=True))]
        return xp.concatenate([*parts, np.arange(4) * x], axis=1)

class Sorted(Net):
    def features(self, xp, weights, x):
        return xp.sort(x @ weights["w"])
"""


def function(rng, spaces, model, slots=(0,)):
    if model == "tabular":
        values = rng.integers(4, size=(max(slots) + 1, spaces.num_states, spaces.num_actions))  # with many ties
        return Function(model, {"table": values.astype(float)}, np.array(slots))
    first = networks.first_weights(model, rng, spaces, 8, spaces.num_actions)
    weights = {
        name: rng.normal(size=(max(slots) + 1, *np.shape(one))).astype(np.float32) for name, one in first.items()
    }
    columns, standardiser = sample(spaces), Standardiser.fit(spaces, sample(spaces))
    for slot in set(slots):  # each action's output gets mean 0 and deviation 1, so that every action is taken
        outputs = Function(model, weights, np.array([slot]), standardiser)(spaces, columns)
        weights["bias"][slot] = (weights["bias"][slot] - outputs.mean(axis=0)) / outputs.std(axis=0)
        weights["head"][slot] /= outputs.std(axis=0)
    return Function(model, weights, np.array(slots), standardiser)


def greedy(rng, spaces, model, **extras):
    return GreedyPolicy(spaces, HORIZON, function(rng, spaces, model, (2, 0, 0, 1, 3)), **extras)


def sample(spaces):
    spaces.observation.seed(0)
    return spaces.columns([spaces.observation.sample() for _ in range(ROWS)])
