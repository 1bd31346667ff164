"""The critic for episodes that terminate, on a single step whose answer is worked by hand."""

import math

import numpy as np
import pytest
from gymnasium.spaces import Box
from learning import improved

from hytq.config.defaults import for_hytq
from hytq.config.request import Config
from hytq.config.settings import Fitting
from hytq.learner.fitting.critic import Critic
from hytq.learner.fitting.histogram import HistogramCritic
from hytq.policies.functions import Standardiser
from hytq.policies.networks import CENTRES
from hytq.spaces import Spaces
from hytq.transitions import Transitions

BODY = Spaces(Box(-1, 1, (2,)), Box(-1, 1, (8,)))


@pytest.mark.parametrize(
    ("settings", "price"),
    [
        ({"divergence": "none"}, 0),
        ({"divergence": "kl", "lam": 2}, math.log(math.cosh(1))),  # at κ = γλ = 1
        ({"divergence": "cvar", "alpha": 0.8}, 0.25),  # the worst 0.8 is five parts of −1 and three of 1
    ],
    ids=["none", "kl", "cvar"],
)
def test_its_mean_is_the_robust_value(settings, price):
    # The step pays 5, and twice the first action, and a fair coin of ±1.
    rng = np.random.default_rng(0)
    count = 40_000
    x = rng.uniform(-1, 1, (count, 2)).astype(np.float32)
    u = rng.uniform(-1, 1, (count, 8)).astype(np.float32)
    rewards = 5 + 2 * u[:, 0] + rng.choice([-1, 1], count)
    ended = np.ones(count, bool)
    data = Transitions.of(x, u, rewards, x, ended, ~ended, np.zeros(count), ended)
    task = {"horizon": 50, "gamma": 0.5, "backups": 60, "model": "mlp", "width": 32}
    policy = improved(data, BODY, 3, **task, **settings).policy
    assert CENTRES in policy.q.weights
    actions = u[:200] / 2
    errors = policy.q_values(x[:200], 0, actions) - (5 + 2 * actions[:, 0] - price)
    assert abs(errors.mean()) < 0.06
    assert errors.std() < 0.15
    assert policy.act(x[:200], 0)[:, 0].min() > 0.7


def test_a_scalar_critic_becomes_a_histogram_with_the_same_values():
    rng = np.random.default_rng(0)
    fitting = Fitting("mlp", 8, 4, 16, 1e-3)
    scalar = Critic(BODY, fitting, False, 0)
    histogram = HistogramCritic(scalar, 0)
    fit = scalar.zero(rng)._replace(shift=np.float32(10), scale=np.float32(3))
    fit.weights["head"] = rng.normal(0, 0.4, (8, 1)).astype(np.float32)
    x, u = (rng.uniform(-1, 1, (20, size)).astype(np.float32) for size in (2, 8))
    expected = scalar.q(scalar.folded(fit), x, u)
    assert np.std(expected) > 0.3
    np.testing.assert_allclose(histogram.q(histogram.folded(histogram.adapted(fit)), x, u), expected, atol=0.01)


def test_an_input_that_is_mostly_zero_is_not_magnified():
    columns = np.float32([[-1, 0], [1, 0], [-1, 0], [1, 8]])
    inputs = Standardiser.fit(BODY, columns)(BODY, columns)
    assert inputs.var(axis=0) == pytest.approx([1, 1 / 16])


@pytest.mark.parametrize(("actuators", "width"), [(1, 128), (12, 192), (38, 256)])
def test_the_width_follows_the_actuators(actuators, width):
    spaces = Spaces(BODY.observation, Box(-1, 1, (actuators,)))
    assert for_hytq(Config(model="mlp", share_steps=True), spaces, 1000, lambda: 16).width == width
