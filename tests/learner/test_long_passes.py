"""Every divergence and function class against exact values, over many steps, at levels that change the policy."""

import numpy as np
import pytest
from gymnasium.spaces import Discrete
from learning import empirical_model, improved, transitions

from hytq.exact.solver import solve
from hytq.spaces import Spaces

pytestmark = pytest.mark.usefixtures("shared_compilations")

SPACES = Spaces(Discrete(2), Discrete(2))
# TV guards against the end of the rewards, so it wants them sooner. The others guard against the gamble.
LEVELS = {
    "kl": {"lam": 1.0},
    "chi2": {"lam": 0.25},
    "cvar": {"alpha": 0.4},
    "tv": {"lam": 2.0},
    "tv-ball": {"rho": 0.7},
}

SMALL = {
    "tabular": {},
    "linear": {"width": 4, "fit_steps": 16},
    "mlp": {"width": 16},
    "latent": {"fit_steps": 32},
}


def gamble():
    """In state 0, action 0 pays 1. Action 1 costs 1, or 3 times in 4 leads to state 1, which pays 4 and leads back."""
    rows = [(0, 0, 1, 0)] * 4 + [(0, 1, 0, 1)] * 3 + [(0, 1, -1, 0)] + [(1, a, 4, 0) for a in (0, 1)] * 2
    states, actions, rewards, successors = np.tile(rows, (32, 1)).T
    return transitions(states, actions, rewards, successors, False, steps=states)


@pytest.mark.parametrize("horizon", [40, 200])
@pytest.mark.parametrize("model", ["tabular", "linear", "mlp", "latent"])
@pytest.mark.parametrize("divergence", LEVELS)
def test_the_two_fits_give_the_exact_value_and_policy(divergence, model, horizon):
    data, level = gamble(), LEVELS[divergence]
    known = empirical_model(data, SPACES)
    exact = solve(known, horizon, 1.0, divergence, *level.values(), fail_reward=-1)
    assert exact.q[0, 0].argmax() != solve(known, horizon, 1.0).q[0, 0].argmax()
    given = {"horizon": horizon, "model": model, "divergence": divergence, "dual": "fitted", "fail_reward": -1}
    policy = improved(data, SPACES, **given, **level, **SMALL[model]).policy
    assert policy.act([0], 0) == exact.q[0, 0].argmax()
    assert policy.q_values([0], 0).max() == pytest.approx(exact.value, rel=0.1)
