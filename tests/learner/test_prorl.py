"""PRO-RL against cases worked by hand, against programs solved another way, and the gradient version against both."""

import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box, Discrete
from scipy import optimize

from hytq.config.plan import plan_of
from hytq.config.request import Config
from hytq.errors import InputError
from hytq.learner.prorl import losses
from hytq.learner.prorl.algorithm import make_prorl
from hytq.learner.prorl.defaults import defaults
from hytq.spaces import Spaces, sample
from hytq.transitions import Transitions

STATES, ACTIONS, GAMMA = 6, 2, 0.9
SPACES = Spaces(Discrete(STATES), Discrete(ACTIONS))
SMALL = {"width": 8, "iterations": 8, "fit_steps": 300, "batch_size": 128}
END, CUT = -1, -2  # in place of a successor: the row terminates, or was cut off with none


def log_of(rows, probabilities=None):
    """From rows of (state, action, reward, successor, step), and the logging policy as [states, actions]."""
    states, actions, rewards, successors, steps = np.array(rows, float).T
    return Transitions.of(
        observations=SPACES.columns(states),
        actions=actions.astype(np.int32),
        rewards=rewards.astype(np.float32),
        next_observations=SPACES.columns(np.where(successors < 0, states, successors)),
        terminated=successors == END,
        truncated=successors == CUT,
        steps=steps.astype(np.int32),
        bootstraps=successors != CUT,
        action_probabilities=None if probabilities is None else np.float32(probabilities)[states.astype(int)],
    )


def random_log(seed, dead_end=0.0, size=600):
    """Random rows on states 0 to 4. With probability `dead_end` a row leads to 5, which has no row."""
    rng = np.random.default_rng(seed)
    states, actions = rng.integers(5, size=size), rng.integers(ACTIONS, size=size)
    successors = sample(rng.dirichlet(np.full(5, 0.5), (5, ACTIONS))[states, actions], rng.random(size))
    rewards = rng.uniform(-1, 1, (5, ACTIONS))[states, actions] + rng.normal(0, 0.1, size)
    successors[rng.random(size) < 0.1 * actions] = END
    steps = (states > 1) | (rng.random(size) < 0.5)
    successors[rng.random(size) < dead_end] = 5
    return log_of(np.stack([states, actions, rewards, successors, steps], axis=1))


def make(data, spaces=SPACES, stored=None, **settings):
    config = Config(algo="prorl", **{"model": "tabular", "gamma": GAMMA} | settings)
    config = config.updated(**defaults(config.model, config.gamma, data) | settings)
    plan = plan_of(config)
    return make_prorl(plan, plan.fitting, spaces, data, stored or {}), config


def train(data, spaces=SPACES, **settings):
    algorithm, config = make(data, spaces, **settings)
    for iteration in range(config.iterations):
        scalars = algorithm.iterate(iteration)
    return algorithm, scalars


class Lagrangian:
    """L written out row by row, to be solved over v: the other side from the product's program over w."""

    def __init__(self, data, alpha, bound):
        self.alpha, self.bound = alpha, bound
        self.value_bound = (alpha * max(bound - 1, 1) + np.abs(data.rewards).max()) / (1 - GAMMA)
        states, successors = data.observations[:, 0].astype(int), data.next_observations[:, 0].astype(int)
        self.pairs = states * ACTIONS + data.actions
        self.start = np.eye(STATES)[states[data.steps == 0]].mean(axis=0)
        slopes = GAMMA * np.eye(STATES)[successors] * ~data.terminated[:, None] - np.eye(STATES)[states]
        members = [self.pairs == pair for pair in range(self.pairs.max() + 1)]
        self.shares = np.array([rows.mean() for rows in members])
        self.rewards = np.array([data.rewards[rows].mean(dtype=float) for rows in members])
        self.slopes = np.array([slopes[rows].mean(axis=0) for rows in members])  # e = rewards + slopes @ v

    def best_ratios(self, v):
        return np.clip(1 + (self.rewards + self.slopes @ v) / self.alpha, 0, self.bound)

    def at_best_ratios(self, v):
        w = self.best_ratios(v)
        terms = w * (self.rewards + self.slopes @ v) - self.alpha * (w - 1) ** 2 / 2
        gradient = (1 - GAMMA) * self.start + (self.shares * w) @ self.slopes
        return (1 - GAMMA) * self.start @ v + self.shares @ terms, gradient

    def solve(self):
        """The saddle value, and w of each row."""
        limits = [(-self.value_bound, self.value_bound)] * STATES
        if self.alpha > 0:
            options = {"ftol": 0, "gtol": 1e-12}
            best = optimize.minimize(self.at_best_ratios, np.zeros(STATES), jac=True, bounds=limits, options=options)
            return best.fun, self.best_ratios(best.x)[self.pairs]
        count = len(self.shares)  # the variables are v and max(e, 0); w is the multiplier of the second's constraint
        costs = np.concatenate([(1 - GAMMA) * self.start, self.bound * self.shares])
        constraints = np.hstack([self.slopes, -np.eye(count)])
        best = optimize.linprog(costs, constraints, -self.rewards, bounds=limits + [(0, None)] * count)
        return best.fun, (-best.ineqlin.marginals / self.shares)[self.pairs]


@pytest.mark.parametrize("alpha", [0, 0.01, 0.5, 10])
@pytest.mark.parametrize("bound", [1, 1.3, 100])
@pytest.mark.parametrize(("seed", "dead_end"), [(0, 0), (1, 0), (2, 0.05)])
def test_tabular_matches_an_independent_solution(alpha, bound, seed, dead_end):
    data = random_log(seed, dead_end)
    value, ratios = Lagrangian(data, alpha, bound).solve()
    algorithm, scalars = train(data, density_alpha=alpha, density_bound=bound)
    assert scalars["prorl/objective"] == pytest.approx(value, rel=1e-6, abs=1e-6)
    np.testing.assert_allclose(algorithm.ratios(), ratios, atol=1e-4)


def test_the_linear_program_gives_the_optimal_policy_of_the_logs_model():
    data = random_log(1)
    model, v = Lagrangian(data, 0, 100), np.zeros(STATES)
    for _ in range(400):
        q = (model.rewards + model.slopes @ v).reshape(5, ACTIONS) + v[:5, None]
        v[:5] = q.max(axis=1)
    algorithm, scalars = train(data, density_alpha=0)
    assert scalars["prorl/estimated_return"] == pytest.approx(model.start @ v, abs=1e-6)
    np.testing.assert_array_equal(algorithm.policy().probabilities(np.arange(5)), np.eye(ACTIONS)[q.argmax(1)])


# One step, at γ = ½. The flow ½(w0 + w1) = ½, and the stationary point has w1 − w0 = 1/α: at α = 2, w = (¼, ¾).
BANDIT = [(0, 0, 0, END, 0), (0, 1, 1, END, 0)] * 100


def test_a_bandit_worked_by_hand():
    algorithm, scalars = train(log_of(BANDIT), gamma=0.5, density_alpha=2)
    np.testing.assert_allclose(algorithm.ratios()[:2], [0.25, 0.75], atol=1e-7)
    np.testing.assert_allclose(algorithm.policy().probabilities([0, 3]), [[0.25, 0.75], [0.5, 0.5]], atol=1e-7)
    expected = {
        "prorl/objective": 3 / 8 - 2 * 5 / 32,
        "prorl/estimated_return": 0.75,
        "prorl/divergence": 5 / 32,
        "coverage/mean_ratio": 0.5,
        "coverage/max_ratio": 0.75,
        "coverage/effective_rows": 160,
        "coverage/at_bound": 0,
        "coverage/flow_error": 0,
    }
    assert scalars == pytest.approx(expected, abs=1e-5)
    (line,) = algorithm.findings()
    assert "ratio is 0.75" in line and "160 of 200 rows" in line


@pytest.mark.parametrize(("settings", "error"), [({}, 1e-6), ({"model": "linear", **SMALL}, 0.02)])
def test_the_policy_weights_the_logging_policys_probabilities_of_the_allowed_actions(settings, error):
    probabilities, mask = np.tile(np.float32([0.45, 0.05, 0.5]), (200, 1)), np.tile([True, True, False], (200, 1))
    data = log_of(BANDIT).with_extras(action_probabilities=probabilities, mask=mask, next_mask=mask)
    spaces = Spaces(Discrete(STATES), Discrete(3), masked=True)
    algorithm, _ = train(data, spaces, gamma=0.5, density_alpha=2, **settings)
    policy = algorithm.policy()
    np.testing.assert_allclose(policy.probabilities([0]), [[0.75, 0.25, 0]], atol=error)  # 0.45·¼ : 0.05·¾
    assert policy.probabilities([0, 4], mask=[[1, 1, 0], [0, 1, 1]])[[0, 1], [2, 0]].tolist() == [0, 0]


def test_a_table_keeps_to_the_allowed_actions_in_a_state_that_no_flow_reaches():
    mask = np.array([[True, True], [False, True]])
    algorithm, _ = train(log_of([(0, 1, 1, END, 0), (1, 1, 0, END, 1)]).with_extras(mask=mask, next_mask=mask))
    assert algorithm.policy().probabilities([1]).tolist() == [[0, 1]]


def two_routes(step, goal):
    """From state 0, action 1 ends at once, and action 0 after four more steps. One episode in ten takes the first."""
    long = [(state, 0, step, state + 1, state) for state in range(4)] + [(4, 0, step + goal, END, 4)]
    return log_of(long * 9 + [(0, 1, step + goal, END, 0)])


@pytest.mark.parametrize(
    ("step", "goal", "settings"),
    [(-1, 0, {"model": "mlp", **SMALL}), (0, 1, {"model": "mlp", **SMALL}), (-1, 11, {})],
    ids=["a cost a step", "a discounted goal", "a table"],
)
def test_the_default_alpha_finds_the_shortest_path(step, goal, settings):
    algorithm, _ = train(two_routes(step, goal), gamma=0.95, **settings)
    assert algorithm.policy().probabilities([0])[0, 1] > 0.95


def test_a_cost_that_every_policy_pays_leaves_the_default_alpha_as_it_is():
    alphas = [make(log_of([(0, a, a - cost, 0, 0) for a in (0, 1)]), model="mlp")[1].density_alpha for cost in (0, 99)]
    assert alphas == [0.5, 0.5]


def test_the_policy_where_the_log_or_the_flow_is_missing():
    rows = [(0, 1, 1, END, 0), (1, 0, 0, END, 1), (2, 0, 0, CUT, 1)]
    algorithm, _ = train(log_of(rows, [[0.9, 0.1]] * STATES))
    only_logged_action, no_flow, only_cut_off, never_seen = algorithm.policy().probabilities([0, 1, 2, 3])
    np.testing.assert_allclose([only_logged_action, no_flow, never_seen], [[0, 1], [0.5, 0.5], [0.5, 0.5]])
    np.testing.assert_allclose(only_cut_off, [0.9, 0.1], atol=1e-6)


def test_rows_with_no_successor_stay_out_of_the_objective():
    _, plain = train(log_of(BANDIT), density_alpha=2)
    _, with_cut_rows = train(log_of([*BANDIT, *[(0, 0, 50, CUT, 1)] * 30]), density_alpha=2)
    assert with_cut_rows == plain


def test_a_truncated_row_bootstraps():
    data = log_of([(0, 0, 0, 1, 0), (1, 0, 1, END, 1)])
    data.truncated[0] = True
    assert train(data, density_alpha=0)[1]["prorl/estimated_return"] == pytest.approx(GAMMA)


@pytest.mark.parametrize(
    ("rows", "settings", "reason"),
    [
        (BANDIT[:20], {}, "rests on about 10 rows"),
        (
            [(0, 0, 0, END, 0)] * 990 + [(0, 1, 1, END, 0)] * 10,
            {"density_bound": 2},
            "20% of its visits are held at --density-bound",  # 2 · 0.01 of a flow of 0.1
        ),
        ([(0, 0, 1, 5, 0)] * 200, {}, "cannot carry 90% of its flow"),  # γ of it reaches a state with no row
    ],
)
def test_a_log_that_cannot_support_the_policy_draws_a_warning(rows, settings, reason):
    algorithm, _ = train(log_of(rows), density_alpha=0, **settings)
    _, warning = algorithm.findings()
    assert warning.startswith("warning: the log cannot support this policy") and reason in warning


@pytest.mark.parametrize(("row", "words"), [((0, 0, 1, END, 3), "start states"), ((0, 0, 1, CUT, 0), "transitions")])
def test_a_log_that_cannot_serve_is_refused(row, words):
    with pytest.raises(InputError, match=words):
        make(log_of([row]))


@pytest.mark.parametrize("unit", [1e-4, 1e4])
def test_the_default_policy_does_not_depend_on_the_unit_of_reward(unit):
    data, scaled = random_log(0), random_log(0)
    scaled.rewards[:] *= unit
    (one, _), (other, _) = train(data), train(scaled)
    np.testing.assert_allclose(other.ratios(), one.ratios(), atol=1e-4)


def test_defaults_need_no_tensorflow():
    code = "import sys, hytq.learner.prorl.defaults; sys.exit('tensorflow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_losses_worked_by_hand():
    w, errors = tf.constant([2.0, 0.0]), tf.constant([3.0, -5.0])
    assert losses.value_loss(tf.constant([10.0]), errors, w, 0.9).numpy() == pytest.approx(1 + 3)
    assert losses.ratio_loss(w, errors, tf.constant([0.0, 0.0]), 2, 0.5).numpy() == pytest.approx(-(4 - 1) / 2)
    logits = tf.math.log([[1.0, 3.0], [1.0, 1.0]])
    assert losses.cloning_loss(logits, tf.constant([[2.0, 0], [0, 0]])).numpy() == pytest.approx(np.log(4))
    assert losses.excess_loss(errors, -2, 4).numpy() == pytest.approx(9 / 4)
    with tf.GradientTape() as tape:
        tape.watch(errors)
        clipped = losses.clip_through(errors, 4)
    assert clipped.numpy().tolist() == [3, -4] and tape.gradient(clipped, errors).numpy().tolist() == [1, 1]


UNSETTLED = pytest.mark.xfail(strict=True, raises=AssertionError, reason="w keeps moving; see docs/benchmarks.md")


@pytest.mark.parametrize(
    ("model", "alpha", "bound", "dead_end"),
    [
        ("mlp", 2, 1.3, 0.05),
        ("mlp", 0, 20, 0),
        ("linear", 0.5, 1.2, 0),
        pytest.param("mlp", 0, 1.3, 0.05, marks=UNSETTLED),
    ],
)
def test_gradient_steps_match_the_exact_solution_on_one_hot_inputs(model, alpha, bound, dead_end):
    """In the first case v rests at its bound, and in the third w does."""
    data, problem = random_log(0, dead_end), {"density_alpha": alpha, "density_bound": bound}
    exact, exact_scalars = train(data, **problem)
    fitted, scalars = train(data, model=model, width=16, iterations=16, fit_steps=400, batch_size=512, **problem)
    np.testing.assert_allclose(fitted.ratios(), exact.ratios(), atol=0.08)
    assert scalars["prorl/objective"] == pytest.approx(exact_scalars["prorl/objective"], abs=0.01)
    probabilities, exact_chances = (
        fitted.policy().probabilities(np.arange(5)),
        exact.policy().probabilities(np.arange(5)),
    )
    np.testing.assert_allclose(probabilities, exact_chances, atol=0.05)
    untrained = make(data, model=model, width=16, **problem)[0].arrays()
    changed = {name for name, first in untrained.items() if not np.array_equal(first, fitted.arrays()[name])}
    assert all(name.endswith(("head", "bias", "updates")) for name in changed) == (model == "linear")


def test_a_users_class_learns_from_continuous_inputs_and_repeats_bit_for_bit(tmp_path):
    (tmp_path / "net.py").write_text(
        "class Tanh:\n"
        "    def init(self, rng, inputs, width):\n"
        "        return {'w': rng.normal(0, 1, (inputs, width))}\n"
        "    def features(self, xp, weights, x):\n"
        "        return xp.tanh(x @ weights['w'])\n"
    )
    rng = np.random.default_rng(0)
    x, actions = rng.normal(100, 10, 500), rng.integers(2, size=500)
    data = log_of([(0, action, paid, END, 0) for action, paid in zip(actions, actions == (x > 100), strict=True)])
    data = Transitions.of(**data.pairs() | dict.fromkeys(("observations", "next_observations"), np.float32(x[:, None])))
    spaces = Spaces(Box(-np.inf, np.inf, (1,)), Discrete(2))
    settings = {"model": f"{tmp_path}/net.py:Tanh", "gamma": 0.5, "width": 8, "fit_steps": 300, "batch_size": 64}

    algorithm, _ = train(data, spaces, iterations=2, **settings)
    resumed, _ = make(data, spaces, train(data, spaces, iterations=1, **settings)[0].arrays(), **settings)
    resumed.iterate(1)
    np.testing.assert_equal(resumed.arrays(), algorithm.arrays())
    assert algorithm.policy().act([[85.0], [115.0]]).tolist() == [0, 1]


def test_continuous_actions_reach_the_known_best_in_two_steps():
    """The first action moves x from 0 to u, and pays nothing. The second pays −(x − 0.4)² − (u + x/2)², and ends.

    w is a parabola in each action, cut off at 0 within the bounds, so its mean is the best action: 0.4, then −x/2.
    """
    rng, count = np.random.default_rng(0), 2000
    x, u, zeros = rng.uniform(-1, 1, count), rng.uniform(-1, 1, count), np.zeros(count)
    spaces, steps = Spaces(Box(-1, 1, (2,)), Box(10, 30, (1,))), np.repeat([0, 1], count)
    observations = np.float32([np.r_[zeros, x], steps]).T
    actions, rewards = np.float32(20 + 10 * np.r_[x, u])[:, None], np.r_[zeros, -((x - 0.4) ** 2) - (u + x / 2) ** 2]
    following = np.tile(observations[count:], (2, 1))
    data = Transitions.of(observations, actions, rewards, following, steps == 1, steps < 0, steps, steps >= 0)
    algorithm, _ = train(data, spaces, model="mlp", **SMALL | {"width": 16})
    chosen = algorithm.policy().act([[0, 0], [0.2, 1], [0.4, 1], [0.6, 1]])
    np.testing.assert_allclose(chosen, 20 + 10 * np.array([[0.4], [-0.1], [-0.2], [-0.3]]), atol=0.5)
