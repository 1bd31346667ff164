"""Continuous actions, against the linear-quadratic task's exact answer and cases worked by hand."""

import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Box
from learning import improved, rpq

from hytq.config.settings import Fitting, Robustness
from hytq.errors import InputError
from hytq.exports import onnx_file
from hytq.learner import fqe
from hytq.learner.buffer import ReplayBuffer
from hytq.policies import networks
from hytq.policies.continuous import ActorPolicy
from hytq.policies.functions import Function, Standardiser
from hytq.spaces import Spaces
from hytq.transitions import Transitions

LINE = Spaces(Box(-np.inf, np.inf, (1,)), Box(-3, 3, (1,)))
GRID = np.linspace(-1, 1, 21)[:, None]
SMALL = {"model": "mlp", "width": 32}


def rows(x, u, rewards, after, terminated):
    ended = np.full(len(x), terminated)
    x, u, after = (np.float32(one)[:, None] for one in (x, u, after))
    return Transitions.of(x, u, rewards, after, ended, ~ended, np.zeros(len(x)), np.ones(len(x)))


@pytest.mark.parametrize(
    ("settings", "gain", "p", "c"),
    [({"divergence": "none"}, 0.5602, 2.0084, 1.6268), ({"divergence": "kl", "lam": 1.5}, 0.7751, 2.3952, 2.2874)],
    ids=["none", "kl"],
)
def test_the_linear_quadratic_task(settings, gain, p, c):
    rng = np.random.default_rng(0)
    x = rng.normal(0, 0.7, 60_000)
    u = -0.65 * x + rng.normal(0, 0.5, len(x))
    data = rows(x, u, -(x**2 + u**2), 0.9 * x + 0.5 * u + rng.normal(0, 0.3, len(x)), False)
    task = {"gamma": 0.9, "fail_reward": -30, **settings}
    exact = -(p * GRID**2 + c).mean()
    shipped = improved(data, LINE, 4, settling=1, horizon=50, backups=120, model="mlp", **task).policy
    # An actor with no noise, and the mean of the two critics, leave the value unbiased.
    unbiased, _ = rpq(data, LINE, 100, guard=False, doubt=0, **SMALL, **task)
    for policy in (shipped, unbiased):
        assert -np.polyfit(GRID[:, 0], policy.act(GRID, 0)[:, 0], 1)[0] == pytest.approx(gain, rel=0.1)
    assert unbiased.q_values(GRID, 0).mean() == pytest.approx(exact, rel=0.05)
    # The soft actor's last entropy, −0.9, is that of a deviation of 0.3. At each later step, that costs its square
    # times the curvature of Q in u. The critics' pessimism lowers the value further, by about 3%.
    deviation = 3 * np.exp(-0.9) / np.sqrt(2 * np.pi * np.e)
    curvature = 1 / (1 - gain * 0.5 / 0.9)  # ρ + γTb², from the formula for K
    with_noise = exact - 0.9 / (1 - 0.9) * curvature * deviation**2
    assert 1.05 * with_noise < shipped.q_values(GRID, 0).mean() < 0.97 * with_noise


def test_the_backward_pass_has_an_actor_for_each_step_and_a_slip_is_uniform():
    # Each step pays −(u − 1)². A uniform u on [−3, 3] earns −4, so a slip of a half costs the first step 2.
    rng = np.random.default_rng(0)
    x, u = rng.uniform(-1, 1, 4000), rng.uniform(-3, 3, 4000)
    data = rows(x, u, -((u - 1) ** 2), x, False)
    policy = improved(data, LINE, horizon=2, divergence="none", slip=0.5, fit_steps=1000, **SMALL).policy
    np.testing.assert_allclose(policy.act([[0.0], [0.0]], [0, 1]), 1, atol=0.25)
    np.testing.assert_allclose(policy.q_values([[0.0]] * 3, [0, 1, 1], [[1], [1], [-1]]), [-2, 0, -4], atol=0.25)


def test_doubt_lowers_the_value_of_later_steps_only():
    # The last step's fit is the same in both, and its two critics differ, since the rewards are noise.
    rng = np.random.default_rng(0)
    x, u = rng.uniform(-1, 1, 300), rng.uniform(-3, 3, 300)
    data = rows(x, u, rng.normal(0, 1, 300), x, False)
    mean, least = (
        improved(data, LINE, horizon=2, divergence="none", fit_steps=200, doubt=doubt, **SMALL).policy
        for doubt in (0, 0.5)
    )
    np.testing.assert_array_equal(least.q_values(GRID, 1), mean.q_values(GRID, 1))
    assert least.q_values(GRID, 0, 0 * GRID).mean() < mean.q_values(GRID, 0, 0 * GRID).mean()


def test_rpq_keeps_near_the_logged_actions_and_an_estimate_warns_of_a_policy_that_does_not():
    # More is always better, but the log has only actions near x, with a deviation of 0.3.
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 4000)
    u = x + rng.normal(0, 0.3, len(x))
    data = rows(x, u, u, x, True)
    policy, _ = rpq(data, LINE, 30, gamma=0.5, divergence="none", **SMALL)
    edge = 0.3 * np.sqrt(-2 * np.log(0.3))  # where the density has fallen to --guard-threshold of its peak
    np.testing.assert_allclose(policy.act(GRID), GRID + edge, atol=0.1)
    fitting, nominal = Fitting("mlp", 32, 32, 128, 3e-3), Robustness("none", 0, 0.5)
    value, _, doubts = fqe.judge(policy, data, True, fitting, nominal, 0)
    assert (value, doubts) == (pytest.approx(edge, abs=0.06), [])
    unguarded = ActorPolicy(LINE, None, policy.actor)
    assert fqe.unsupported(unguarded, ReplayBuffer(data), 0) > 0.9


def test_on_a_deterministic_experts_log_rpq_is_its_clone():
    # More is better along the log, but that may be the doing of x as well as of u.
    x = np.random.default_rng(0).uniform(-1, 1, 4000)
    policy, _ = rpq(rows(x, 2 * x, x, x, True), LINE, 3, gamma=0.5, divergence="none", **SMALL)
    assert policy.guard_margin == 0
    np.testing.assert_allclose(policy.act(GRID[1:-1]), 2 * GRID[1:-1], atol=0.04)


@pytest.mark.parametrize(
    "box",
    [
        Box(np.float32([[0.1, -7], [5, 3]]), np.float32([[0.3, 1e6], [5, 3.1]])),
        Box(-1.0, 0.7, (), np.float64),
        Box(2, 9, (3,), np.int64),
    ],
    ids=str,
)
def test_no_action_leaves_its_bounds(box, tmp_path):
    spaces, rng = Spaces(LINE.observation, box), np.random.default_rng(0)
    weights = networks.first_weights("mlp", rng, spaces, 8, spaces.action_size)
    weights["head"] = rng.normal(0, 30, weights["head"].shape)
    policy = ActorPolicy(spaces, None, Function.stationary("mlp", weights, Standardiser.identity(spaces)))
    onnx_file.write(policy, tmp_path / "policy.onnx")
    seen = np.float32(rng.normal(0, 3, (200, 1)))
    (exported,) = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(
        None, {"observation": seen, "h": np.zeros(1, int)}
    )
    drawn = spaces.simulator_actions(spaces.uniform_actions(rng.random((200, spaces.action_size))))
    for actions in (policy.act(seen), exported, drawn):
        assert (actions.shape, actions.dtype) == ((200, *box.shape), box.dtype)
        assert all(box.contains(np.asarray(action)) for action in actions)
    np.testing.assert_allclose(exported, policy.act(seen), rtol=1e-3, atol=1e-3 * np.max(box.high - box.low))


def test_an_unbounded_box_and_too_many_bins_are_refused():
    with pytest.raises(InputError, match="must be bounded"):
        Spaces(LINE.observation, Box(0, np.inf, (1,)))
    with pytest.raises(InputError, match="1,000,000,000 actions"):
        Spaces(LINE.observation, LINE.action, 10**9)
