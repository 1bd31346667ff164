"""The learner's mathematics, against the reference values and the exact solver. No node runs here."""

from dataclasses import replace
from functools import cache

import hypothesis
import numpy as np
import pytest
import reference
import tensorflow as tf
from gymnasium.spaces import Box, Discrete
from hypothesis.strategies import floats, lists, tuples
from learning import LAKE, LAKE_SPACES, SETTINGS, empirical_model, improved, random_log, rpq, sampled, transitions
from scipy.stats import norm

from hytq.config.defaults import fitting_defaults
from hytq.config.settings import Fitting, LearnerSettings, Robustness, Table
from hytq.exact.backups import backup as exact_backup
from hytq.exact.model import Model
from hytq.exact.solver import solve
from hytq.learner import fqe
from hytq.learner.backup import Backup
from hytq.learner.buffer import ReplayBuffer
from hytq.learner.divergences import BY_NAME, Outcomes
from hytq.learner.fitting.function_class import Examples
from hytq.learner.fitting.tabular import Tabular
from hytq.learner.state import Fit, Networks
from hytq.learner.target_policies import BackupInputs, Greedy
from hytq.policies.discrete import GreedyPolicy, StochasticPolicy
from hytq.policies.functions import Function
from hytq.simulators.make import Simulator
from hytq.spaces import Spaces
from hytq.values import backups_to_converge

pytestmark = pytest.mark.usefixtures("shared_compilations")


@cache
def backup_on_one_pair(divergence, dual):
    backup = Backup(Greedy(Tabular(Spaces(Discrete(6), Discrete(1)))), divergence, dual)
    return tf.function(backup.__call__, autograph=False, jit_compile=True)


def tabular_backup(divergence, level, probabilities, rewards, next_values, gamma, fail, dual="fitted"):
    """Dual ERM and least squares on one pair, whose outcome i leads to a state worth next_values[i]."""
    examples = Examples(
        inputs=np.zeros((6, 3), int),
        actions=np.zeros(6, np.int32),
        rewards=np.resize(rewards, 6).astype(float),
        next_inputs=np.arange(6)[:, None],
        continues=np.ones(6),
        discounts=np.full(6, float(gamma)),
        weights=np.pad(probabilities, (0, 6 - len(probabilities))),
    )
    after = Networks((Fit({"table": np.resize(next_values, (6, 1)).astype(float)}, {}, {}),))
    inputs = BackupInputs(*map(np.array, np.array([-1e3, 1e3, fail, gamma, level or 0, 0, 0, 1, 0], float)))
    networks, _ = backup_on_one_pair(divergence, dual)(after, examples, inputs)
    return float(networks.critics[0].weights["table"][0, 0])


@pytest.mark.parametrize("case", reference.BACKUPS, ids=reference.name)
def test_dual_erm_and_targets_match_the_reference(case):
    problem = [case[key] for key in ("p", "reward", "next_value", "gamma", "fail_value")]
    assert tabular_backup(case["divergence"], reference.level(case), *problem) == pytest.approx(case["q"], abs=1e-5)
    if case["divergence"] == "tv":
        assert tabular_backup("tv", case["lam"], *problem, dual="closed-form") == pytest.approx(case["q"], abs=1e-5)


@pytest.mark.parametrize("divergence", ["tv", "chi2", "kl", "cvar", "tv-ball"])
@hypothesis.settings(max_examples=40, derandomize=True, deadline=None, database=None)
@hypothesis.given(
    outcomes=lists(tuples(floats(0.01, 1), floats(-10, 10), floats(-200, 200)), min_size=1, max_size=6),
    exponent=floats(-4, 7),
)
def test_the_dual_equals_the_primal(divergence, outcomes, exponent):
    odds, rewards, next_values = np.array(outcomes).round(3).T
    level = min(1, 10 ** (exponent / 2.75 - 2.5)) if divergence in ("cvar", "tv-ball") else 10**exponent
    problem = odds / odds.sum(), rewards, next_values, 0.9, -200.0
    assert tabular_backup(divergence, level, *problem) == pytest.approx(
        exact_backup(divergence, level, *problem), abs=1e-5
    )


def test_kl_targets_stay_finite_in_float32():
    outcomes = Outcomes(tf.zeros(2), tf.constant([-500.0, 500.0]), 1.0, tf.zeros(()), tf.zeros(()))
    assert np.isfinite(BY_NAME["kl"](1e-3).target(tf.constant([500.0, 500.0]), outcomes)).all()


@pytest.mark.parametrize("settings", SETTINGS, ids=reference.name)
def test_tabular_hytq_equals_the_exact_solution_of_its_data(settings):
    data, spaces = random_log(Simulator("CliffWalking-v1", noise=0.2), 40, 60)
    data = replace(data, rewards=(data.rewards + 3) / 64)  # both signs, and a scale that suits the levels
    fail = float(data.rewards.min()) / 100
    policy = improved(data, spaces, horizon=12, gamma=0.9, fail_reward=fail, **settings).policy
    exact = solve(empirical_model(data, spaces), 12, 0.9, settings["divergence"], reference.level(settings), fail)
    learned = [policy.q_values(np.arange(48), h) for h in range(12)]
    np.testing.assert_allclose(learned, exact.q, atol=1e-9)


def test_steps_keep_their_own_data_when_not_shared():
    # Step 0 pays 1 and step 1 pays 5. Step 2 has no data. The last step's row has no successor, and pays 7.
    data = transitions([0] * 3, [0] * 3, [1, 5, 7], [0] * 3, False, steps=[0, 1, 3], bootstraps=[True, True, False])
    spaces, state = Spaces(Discrete(1), Discrete(1)), np.zeros(4, int)
    separate = improved(data, spaces, horizon=4, divergence="none", share_steps=False).policy
    assert separate.q_values(state, np.arange(4))[:, 0].tolist() == [6, 5, 0, 7]
    shared = improved(data, spaces, horizon=4, divergence="none").policy
    np.testing.assert_allclose(shared.q_values(state, np.arange(4))[:, 0], 13 / 3 + np.array([9, 6, 3, 0]))


@pytest.mark.parametrize("model", ["mlp", "linear"])
@pytest.mark.parametrize("settings", SETTINGS[1:], ids=reference.name)
def test_fitted_duals_come_near_the_exact_solution(model, settings):
    rng = np.random.default_rng(3)
    shape = (4, 2, 3)
    truth = Model(
        rng.dirichlet(np.ones(3), shape[:2]),
        rng.integers(4, size=shape),
        rng.random(shape),
        rng.random(shape) < 0.2,
        np.eye(4)[0],
    )
    data, spaces = sampled(truth, 500), Spaces(Discrete(4), Discrete(2))
    policy = improved(data, spaces, horizon=4, model=model, width=32, dual="fitted", **settings).policy
    exact = solve(empirical_model(data, spaces), 4, 1.0, settings["divergence"], reference.level(settings), 0)
    nominal = solve(empirical_model(data, spaces), 4, 1.0)
    assert np.abs(nominal.q[0] - exact.q[0]).max() > 0.15  # so ignoring the divergence would fail
    np.testing.assert_allclose(policy.q_values(np.arange(4), 0), exact.q[0], atol=0.05)


@pytest.mark.parametrize(
    ("settings", "exact"),
    [
        ({"divergence": "kl", "lam": 0.5}, lambda x, spread: x - spread**2 / (2 * 0.5)),
        ({"divergence": "kl", "lam": 0.5, "dual": "closed-form"}, lambda x, spread: x - spread**2 / (2 * 0.5)),
        ({"divergence": "cvar", "alpha": 0.25}, lambda x, spread: x - spread * norm.pdf(norm.ppf(0.25)) / 0.25),
        ({"divergence": "chi2", "lam": 1.0}, lambda x, spread: x - spread**2 / (4 * 1.0)),
    ],
    ids=["kl", "kl as its own dual", "cvar", "chi2"],
)
def test_a_fitted_dual_follows_a_continuous_state(settings, exact):
    # The reward is normal, with a mean and a deviation that both change with x. So no constant g would do.
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 16_000)
    data = transitions(x, np.zeros(len(x)), 2 * x + (0.45 + 0.3 * x) * rng.normal(size=len(x)), x, True)
    spaces, grid = Spaces(Box(-1, 1, (1,)), Discrete(1)), np.linspace(-0.9, 0.9, 7)
    policy = improved(data, spaces, horizon=1, model="mlp", width=16, fit_steps=1500, **settings).policy
    np.testing.assert_allclose(policy.q_values(grid[:, None], 0)[:, 0], exact(2 * grid, 0.45 + 0.3 * grid), atol=0.06)


def test_the_backup_keeps_next_values_to_what_is_possible():
    # The next Q claims 5,000 and −5,000, where the limits are ±1,000.
    assert tabular_backup("none", 0, [0.75, 0.25], [0, 0], [5000, -5000], 0.9, 0) == pytest.approx(0.9 * 500)


@pytest.mark.parametrize("settings", SETTINGS, ids=reference.name)
def test_tabular_rpq_equals_the_exact_solution_of_its_data(settings):
    data, spaces = random_log(LAKE, 300, 50)
    policy, _ = rpq(data, spaces, backups_to_converge(0.8, 1e-9), gamma=0.8, **settings)
    exact = solve(empirical_model(data, spaces), None, 0.8, settings["divergence"], reference.level(settings))
    assert exact.q.max() > 0.1
    np.testing.assert_allclose(policy.q_values(np.arange(16)), exact.q[0], atol=1e-8)


@pytest.mark.parametrize("case", [case for case in reference.MDPS if case["horizon"] is None], ids=reference.name)
def test_rpq_with_ample_data_comes_near_the_reference(case):
    settings = {key: case[key] for key in ("divergence", "lam", "alpha", "gamma") if key in case}
    _, value = rpq(sampled(Model.of(LAKE), 5000), LAKE_SPACES, 150, **settings)
    assert value == pytest.approx(case["robust_value"], abs=0.02)


@pytest.mark.parametrize("model", ["tabular", "mlp"])
def test_the_guard_keeps_to_logged_actions(model):
    # Only action 1 is logged, and it costs 1 a step: worth −2. Action 0 is never seen.
    data, spaces = transitions([0] * 50, [1] * 50, [-1] * 50, [0] * 50, False), Spaces(Discrete(1), Discrete(2))
    settings = {"gamma": 0.5, "divergence": "none", "model": model}
    policy, value = rpq(data, spaces, 30, guard=True, **settings)
    assert policy.act([0]) == 1
    assert value == pytest.approx(-2, abs=0.02)
    if model == "tabular":
        assert rpq(data, spaces, 30, guard=False, **settings)[0].q_values([0]).tolist() == [[0, -1]]


@pytest.mark.parametrize(
    ("horizon", "gamma", "model"), [(20, 1.0, "tabular"), (None, 0.95, "tabular"), (20, 1.0, "mlp")]
)
def test_fitted_q_evaluation_is_within_five_percent(horizon, gamma, model):
    lake = Model.of(LAKE)
    best = solve(lake, horizon, gamma)
    if horizon:
        probabilities = best.greedy()
        policy = GreedyPolicy(LAKE_SPACES, horizon, Function("tabular", {"table": probabilities}, np.arange(horizon)))
    else:
        probabilities = 0.8 * best.greedy() + 0.05
        policy = StochasticPolicy(
            LAKE_SPACES, None, Function.stationary("tabular", {"table": np.log(probabilities[0])})
        )
    exact = [solve(lake, horizon, gamma, *robust, policy=probabilities).value for robust in [("none",), ("kl", 0.5)]]
    fitting = Table(False) if model == "tabular" else Fitting(model, **fitting_defaults(model, horizon))
    assert fqe.estimate(
        policy,
        ReplayBuffer(sampled(lake, 2000)),
        LearnerSettings(fitting, horizon, offline=True),
        Robustness("kl", 0.5, gamma, dual="fitted" if model == "tabular" else "closed-form"),
        0,
    ) == pytest.approx(exact, rel=0.05)


def test_a_forbidden_action_that_overshoots_leaves_the_allowed_value_alone():
    q, guard = (Function.stationary("tabular", {"table": np.array([row])}) for row in ([95.0, 130.0], [0.0, -9.0]))
    policy = GreedyPolicy(Spaces(Discrete(1), Discrete(2)), None, q, np.array([[0, 100]]), guard, guard_margin=1)
    assert policy.q_values([0]).tolist() == [[95, 100]]
