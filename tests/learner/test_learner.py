"""The learner's mathematics, against the reference values and the exact solver. No node runs here."""

from collections import defaultdict
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
import reference
import tensorflow as tf
from gymnasium.spaces import Box, Discrete

from hytq.config.defaults import fitting_defaults
from hytq.config.request import Config
from hytq.exact.backups import backup as exact_backup
from hytq.exact.model import Model
from hytq.exact.solver import solve
from hytq.learner import fqe
from hytq.learner.backup import Backup, Fit
from hytq.learner.divergences import Outcomes, make_divergence
from hytq.learner.fitting.cache import Cache
from hytq.learner.fitting.function_class import Rows
from hytq.learner.fitting.tabular import Tabular
from hytq.learner.hytq import Hytq
from hytq.learner.rpq import Rpq
from hytq.policies.functions import Function, Standardiser
from hytq.policies.policy import GreedyPolicy, StochasticPolicy
from hytq.simulators.batches import open_batch
from hytq.simulators.make import Simulator
from hytq.simulators.rollout import rollout
from hytq.spaces import Spaces
from hytq.transitions import Transitions
from hytq.values import backups_to_converge

SETTINGS = [
    {"divergence": "none"},
    {"divergence": "tv", "lam": 0.5},
    {"divergence": "chi2", "lam": 0.5},
    {"divergence": "kl", "lam": 0.2},
    {"divergence": "cvar", "alpha": 0.5},
    {"divergence": "tv-ball", "rho": 0.1},
]
LAKE = Simulator("FrozenLake-v1", {"success_rate": 0.9})
LAKE_SPACES = Spaces(Discrete(16), Discrete(4))


def transitions(states, actions, rewards, successors, terminated, steps=0, bootstraps=True):
    size = len(actions)
    observations, successors = (np.array(x, np.float32).reshape(size, -1) for x in (states, successors))
    numbers = np.array(actions, np.int32), np.array(rewards, np.float32)
    flags = np.broadcast_to(terminated, size).astype(bool), np.zeros(size, bool)
    last = np.broadcast_to(steps, size).astype(np.int32), np.broadcast_to(bootstraps, size).astype(bool)
    return Transitions.of(observations, *numbers, successors, *flags, *last)


def sampled(model, rows_a_pair, seed=0):
    """Rows from every pair. Those from state 0 count as first steps."""
    rng = np.random.default_rng(seed)
    states, actions = (np.repeat(x.ravel(), rows_a_pair) for x in np.indices(model.chances.shape[:2]))
    outcome = (model.chances[states, actions].cumsum(axis=1) < rng.random((len(states), 1))).sum(axis=1)
    fields = (x[states, actions, outcome] for x in (model.rewards, model.successors, model.terminated))
    return transitions(states, actions, *fields, steps=states != 0)


def empirical_model(data, spaces):
    rows = defaultdict(lambda: defaultdict(list))
    fields = data.observations[:, 0], data.actions, data.next_observations[:, 0], data.rewards, data.terminated
    outcomes, counts = np.unique(np.column_stack(fields), axis=0, return_counts=True)
    for (state, action, *outcome), count in zip(outcomes, counts, strict=True):
        total = counts[(outcomes[:, :2] == (state, action)).all(axis=1)].sum()
        rows[int(state)][int(action)].append((count / total, *outcome))
    return Model.from_table(rows, np.eye(spaces.num_states)[0], spaces.num_actions)


def random_log(simulator, episodes, horizon):
    spaces = simulator.describe().spaces
    with closing(open_batch(simulator, spaces, horizon)) as batch:
        episodes = rollout(
            batch,
            lambda now: np.zeros(len(now.columns), int),
            episodes=episodes,
            horizon=horizon,
            seed=1,
            exploration=1,
            noise=simulator.noise,
        )
    return episodes.recorded, spaces


def improved(data, spaces, iterations=1, **settings):
    config = Config(**{"gamma": 1, "share_steps": True, "fail_reward": 0, "model": "tabular"} | settings)
    defaults = fitting_defaults(config.model, config.horizon)
    config = config.updated(**{name: value for name, value in defaults.items() if name not in settings})
    algorithm = Hytq(config, spaces, Standardiser.fit(spaces, data.observations))
    cache, state = Cache(data, config.horizon, config.share_steps, None), {}
    for iteration in range(iterations):
        result = algorithm.improve(cache, state, iteration)
        state = result.state
    return result


def rpq(data, spaces, iterations, **settings):
    algorithm = Rpq(Config(**{"algo": "rpq", "fail_reward": 0, "model": "tabular"} | settings), spaces, data)
    state = algorithm.start()
    for iteration in range(iterations):
        state, scalars = algorithm.iterate(state, iteration)
    return algorithm.policy(state), scalars


def tabular_backup(divergence, level, chances, rewards, next_values, gamma, fail, closed_form=False):
    """Dual ERM and least squares on one pair, whose outcome i leads to a state worth next_values[i]."""
    size = len(chances)
    backup = Backup(
        Tabular(Spaces(Discrete(size), Discrete(1))), make_divergence(divergence, level), gamma, closed_form=closed_form
    )
    pair, successors = np.zeros((size, 2), int), np.arange(size)[:, None]
    rows = Rows(pair, np.zeros(size, np.int32), np.array(rewards, float), successors, np.ones(size), np.array(chances))
    after = {"table": np.array(next_values, float)[:, None]}
    fit, *_ = backup.fit(Fit(after, after), rows, np.array([-1e3, 1e3, fail]), None)
    return float(fit.q["table"][0, 0])


@pytest.mark.parametrize("case", reference.BACKUPS, ids=reference.name)
def test_dual_erm_and_targets_match_the_reference(case):
    problem = [case[key] for key in ("p", "reward", "next_value", "gamma", "fail_value")]
    assert tabular_backup(case["divergence"], reference.level(case), *problem) == pytest.approx(case["q"], abs=1e-5)
    if case["divergence"] == "tv":
        assert tabular_backup("tv", case["lam"], *problem, closed_form=True) == pytest.approx(case["q"], abs=1e-5)


@pytest.mark.parametrize("divergence", ["tv", "chi2", "kl", "cvar", "tv-ball"])
def test_the_dual_equals_the_primal_on_random_problems(divergence):
    rng = np.random.default_rng(0)
    for level in [1e-4, 0.3, 1.0] if divergence in ("cvar", "tv-ball") else [1e-4, 1.0, 1e7]:
        problem = rng.dirichlet(np.full(6, 0.5)), rng.normal(0, 5, 6), rng.uniform(-200, 200, 6), 0.9, -200.0
        assert tabular_backup(divergence, level, *problem) == pytest.approx(
            exact_backup(divergence, level, *problem), abs=1e-5
        )


def test_kl_targets_stay_finite_in_float32():
    outcomes = Outcomes(tf.zeros(2), tf.constant([-500.0, 500.0]), 1.0, tf.zeros(()), tf.zeros(()))
    assert np.isfinite(make_divergence("kl", 1e-3).target(tf.constant([500.0, 500.0]), outcomes)).all()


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


def test_the_offline_share_weighs_the_two_sources():
    offline, online = transitions([0] * 9, [0] * 9, [1] * 9, [0] * 9, True), transitions([0], [0], [0], [0], True)
    for share, mean in [(None, 0.9), (0.25, 0.25), (0, 0), (1, 1)]:
        cache = Cache(offline, 1, True, share)
        cache.append(online)
        rows, weights, _ = cache.pool(0).distinct
        assert weights @ rows.rewards == pytest.approx(mean)
        assert cache.pool(0).sample(100, np.random.default_rng(0)).rewards.mean() == pytest.approx(mean)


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
    policy = improved(data, spaces, horizon=4, model=model, width=32, **settings).policy
    exact = solve(empirical_model(data, spaces), 4, 1.0, settings["divergence"], reference.level(settings), 0)
    nominal = solve(empirical_model(data, spaces), 4, 1.0)
    assert np.abs(nominal.q[0] - exact.q[0]).max() > 0.15  # so ignoring the divergence would fail
    np.testing.assert_allclose(policy.q_values(np.arange(4), 0), exact.q[0], atol=0.05)


def test_values_stay_within_what_is_possible_far_from_the_data():
    rng = np.random.default_rng(0)
    x = rng.normal(size=2000)
    data = transitions(x, rng.integers(2, size=2000), x > 0, x + 0.5, False)
    policy = improved(
        data, Spaces(Box(-np.inf, np.inf, (1,)), Discrete(2)), horizon=5, model="mlp", divergence="none"
    ).policy
    far = np.linspace(-100, 100, 41)[:, None]
    for h in range(5):
        q = policy.q_values(far, h)
        assert q.min() >= 0 and q.max() <= 5 - h
        assert (q[np.arange(41), policy.act(far, h)] == q.max(axis=1)).all()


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
    _, scalars = rpq(sampled(Model.of(LAKE), 5000), LAKE_SPACES, 150, **settings)
    assert scalars["value/robust"] == pytest.approx(case["robust_value"], abs=0.02)


@pytest.mark.parametrize("model", ["tabular", "mlp"])
def test_the_guard_keeps_to_logged_actions(model):
    # Only action 1 is logged, and it costs 1 a step: worth −2. Action 0 is never seen.
    data, spaces = transitions([0] * 50, [1] * 50, [-1] * 50, [0] * 50, False), Spaces(Discrete(1), Discrete(2))
    settings = {"gamma": 0.5, "divergence": "none", "model": model, **fitting_defaults(model, None)}
    policy, scalars = rpq(data, spaces, 30, guard=True, **settings)
    assert policy.act([0]) == 1
    assert scalars["value/robust"] == pytest.approx(-2, abs=0.02)
    if model == "tabular":
        assert rpq(data, spaces, 30, guard=False, **settings)[0].q_values([0]).tolist() == [[0, -1]]


@pytest.mark.parametrize(
    ("horizon", "gamma", "model"), [(20, 1.0, "tabular"), (None, 0.95, "tabular"), (20, 1.0, "mlp")]
)
def test_fitted_q_evaluation_is_within_five_percent(horizon, gamma, model):
    lake = Model.of(LAKE)
    best = solve(lake, horizon, gamma)
    if horizon:
        chances = best.greedy()
        policy = GreedyPolicy(LAKE_SPACES, horizon, Function("tabular", {"table": chances}, np.arange(horizon)))
    else:
        chances = 0.8 * best.greedy() + 0.05
        policy = StochasticPolicy(LAKE_SPACES, None, Function.stationary("tabular", {"table": np.log(chances[0])}))
    exact = [solve(lake, horizon, gamma, *robust, policy=chances).value for robust in [("none",), ("kl", 0.5)]]
    config = Config(divergence="kl", lam=0.5, gamma=gamma, model=model)
    assert fqe.estimate(policy, sampled(lake, 2000), config) == pytest.approx(exact, rel=0.05)


def test_a_forbidden_action_that_overshoots_leaves_the_allowed_value_alone():
    q, guard = (Function.stationary("tabular", {"table": np.array([row])}) for row in ([95.0, 130.0], [0.0, -9.0]))
    policy = GreedyPolicy(Spaces(Discrete(1), Discrete(2)), None, q, np.array([[0, 100]]), guard, guard_margin=1)
    assert policy.q_values([0]).tolist() == [[95, 100]]
