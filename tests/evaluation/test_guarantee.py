from dataclasses import replace

import numpy as np
import pytest
import reference
from written_runs import cliff_run, linear_policy, table, write_run

import hytq
from hytq.evaluation.guarantee import Guarantee
from hytq.evaluation.known import with_fail_state
from hytq.exact.model import Model
from hytq.exact.solver import solve
from hytq.policies.discrete import GreedyPolicy
from hytq.simulators.make import Simulator

STATES, ACTIONS, OUTCOMES = 6, 3, 4
SETTINGS = [("tv", 0.5), ("tv", 6), ("chi2", 0.5), ("kl", 0.3), ("kl", 4), ("cvar", 0.4), ("tv-ball", 0.2)]


def random_model(rng, rewards_vary):
    shape = (STATES, ACTIONS, OUTCOMES)
    rewards = np.broadcast_to(rng.uniform(-1, 1, shape if rewards_vary else (STATES, ACTIONS, 1)), shape)
    probabilities, start = rng.dirichlet(np.ones(OUTCOMES), shape[:2]), rng.dirichlet(np.ones(STATES))
    return Model(probabilities, rng.integers(STATES, size=shape), rewards, rng.random(shape) < 0.1, start)


def random_shift(rng, model, divergence, level):
    """A shift that meets the guarantee's conditions, and whose size varies."""
    other = rng.dirichlet(np.full(OUTCOMES, 0.3), (STATES, ACTIONS))
    size = rng.random() ** 2
    if divergence == "cvar":
        size *= np.minimum(
            1, (model.probabilities * (1 / level - 1) / np.maximum(other, 1e-9)).min(axis=-1, keepdims=True)
        )
    if divergence == "tv-ball":
        size *= level / 2
    shifted = replace(model, probabilities=(1 - size) * model.probabilities + size * other)
    return with_fail_state(shifted, level / 13 * rng.random() if divergence.startswith("tv") else 0, -1)


@pytest.mark.parametrize(("divergence", "level"), SETTINGS)
@pytest.mark.parametrize(("horizon", "gamma"), [(8, 1.0), (None, 0.6)])
def test_no_random_shift_breaks_the_guarantee(divergence, level, horizon, gamma):
    rng, guarantee = np.random.default_rng(0), Guarantee(divergence, level, gamma, -1)
    for trial in range(20):
        model = random_model(rng, rewards_vary=not divergence.startswith("tv"))
        nominal, shifted = with_fail_state(model, 0, -1), random_shift(rng, model, divergence, level)
        best = solve(nominal, horizon, gamma, divergence, level, -1).greedy()
        policy = best if trial % 2 else rng.dirichlet(np.ones(ACTIONS), best.shape[:2])
        floor = guarantee.floor(nominal, shifted, horizon, policy)
        assert solve(shifted, horizon, gamma, policy=policy).value >= floor - 1e-9


def coin(chance, prize=4.0):
    """One action. The first step pays 1, and leads with `chance` to a state that pays `prize` a step."""
    rows = {0: [(chance, 1, 1, False), (1 - chance, 2, 1, False)], 1: [(1, 1, prize, False)], 2: [(1, 2, 0, False)]}
    return Model.from_table({state: {0: outcomes} for state, outcomes in rows.items()}, np.eye(3)[0], 1)


@pytest.mark.parametrize(
    ("divergence", "level", "worst_chance"),
    [("tv", 3, 0), ("chi2", 4, 0.375), ("kl", 4, 1 / (1 + np.e)), ("cvar", 0.8, 0.375), ("tv-ball", 0.2, 0.3)],
)
def test_the_guarantee_is_tight_at_natures_worst_shift(divergence, level, worst_chance):
    floor = Guarantee(divergence, level, 0.5, 0).floor(coin(0.5), coin(worst_chance), 2, np.ones((1, 3, 1)))
    assert floor == pytest.approx(1 + 0.5 * 4 * worst_chance)


@pytest.mark.parametrize(
    ("guarantee", "nominal", "shifted"),
    [
        (Guarantee("kl", 1, 1, 0), coin(1), coin(0.9)),
        (Guarantee("chi2", 1, 1, 0), coin(1), coin(0.9)),
        (Guarantee("cvar", 0.8, 1, 0), coin(0.5), coin(0.37)),
        (Guarantee("tv-ball", 0.2, 1, 0), coin(0.5), coin(0.29)),
        (Guarantee("tv", 1, 1, 0), coin(0.5), coin(0.5, prize=3)),
        (Guarantee("tv", 1, 1, 0), coin(0.5, prize=-4), coin(0.9, prize=-4)),
    ],
)
def test_nothing_is_promised_outside_the_conditions(guarantee, nominal, shifted):
    assert guarantee.floor(nominal, shifted, 2, np.ones((1, 3, 1))) is None


@pytest.mark.parametrize("case", [one for one in reference.MDPS[:6] if reference.level(one)], ids=reference.name)
def test_eval_states_the_exact_robust_value(tmp_path, case):
    simulator = Simulator(case["env"], case["env_args"])
    best = solve(Model.of(simulator), case["horizon"], 1.0, case["divergence"], reference.level(case)).greedy()
    settings = {name: value for name, value in case.items() if name != "robust_value"}
    run = write_run(tmp_path, GreedyPolicy(simulator.describe().spaces, case["horizon"], table(best)), **settings)
    result = hytq.evaluate(run, vary={"breakdown": [0.02], "success_rate": [0.85]})
    assert result["guarantee"]["exact"]
    assert result["guarantee"]["robust_value"] == pytest.approx(case["robust_value"], abs=1e-5)
    # TV covers breaking down, and not more slip, which changes the expected reward. The others do the opposite.
    covered, other = result["points"][:: 1 if case["divergence"].startswith("tv") else -1]
    assert covered["guaranteed"] <= covered["mean"]
    assert other["guaranteed"] is None


def test_the_guarantee_is_about_the_model_with_its_training_noise(tmp_path):
    result = hytq.evaluate(cliff_run(tmp_path, "kl", 30))
    assert result["points"][0]["settings"] == {"noise": 0.005}
    assert result["points"][0]["guaranteed"] == pytest.approx(-16.158412, abs=1e-5)
    assert all(point["guaranteed"] <= point["mean"] for point in result["points"])


def test_a_fitted_value_is_called_an_estimate_and_the_baseline_promises_nothing(tmp_path):
    policy = linear_policy(Simulator("hytq/PutOption-v0").describe().spaces, [[0, 0]])
    history = [{"iteration": 1, "value/robust": 1.0}, {"iteration": 2, "value/robust": 2.25}]
    run = write_run(tmp_path / "tv", policy, history, env="hytq/PutOption-v0", horizon=20, divergence="tv", lam=3)
    guarantee = hytq.evaluate(run, vary={}, episodes=2)["guarantee"]
    assert (guarantee["robust_value"], guarantee["exact"]) == (2.25, False)
    for words in ("2.25 − 3·E_P[Σ_t TV(P, P°)]", "expected reward r(s,a) unchanged", "estimate"):
        assert words in guarantee["statement"]
    assert hytq.evaluate(cliff_run(tmp_path / "none"), vary={})["guarantee"] is None
