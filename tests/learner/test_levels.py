"""The search for a level by its price, which iterate is handed over, and when a run stops."""

import pytest
from learning import LAKE_SPACES
from written_runs import resolved

from hytq.config.plan import plan_of
from hytq.runs import stopping
from hytq.runs.selection import CAUTION, chosen
from hytq.runs.stopping import VALIDATION
from hytq.training.levels import SPREAD, Caution


def searched(earns, deterministic, iterations=12, plain=2):
    history = []
    for k in range(iterations):
        caution = Caution.following(history, deterministic, k >= plain, may_slip=True)
        history.append({"iteration": k + 1, VALIDATION: earns(caution.strength), SPREAD: 20.0, **caution.scalars})
    return history


def test_the_search_ends_just_within_the_price():
    history = searched(lambda strength: -100 - 2 * strength, deterministic=False)  # 5% at a strength of 2.5
    assert [one[CAUTION] for one in history[:6]] == [0, 0, 1, 2, 4, 3]
    assert chosen("cautious", history)["caution/lam"] == 20 / 2 / 2.5
    assert chosen("best", history)[CAUTION] == 0


def test_free_caution_is_bounded_and_dear_caution_is_left_out():
    assert chosen("cautious", searched(lambda strength: 500, deterministic=True))["caution/slip"] == 0.4
    assert chosen("cautious", searched(lambda strength: 500 - 100 * bool(strength), True))[CAUTION] == 0


def test_at_a_given_level_an_early_iterate_does_not_win_by_its_recklessness():
    history = [{"iteration": k, VALIDATION: value} for k, value in enumerate([50, 100, 97, 80], 1)]
    assert chosen("cautious", history)["iteration"] == 3


@pytest.mark.parametrize(("returns", "stops"), [([0, 100, 100, 100.5], True), ([0, 100, 90, 105], False)])
def test_a_run_stops_when_validation_stops_improving(returns, stops):
    history = [{"iteration": k, VALIDATION: one, "steps/simulator": 100 * k} for k, one in enumerate(returns, 1)]
    config = resolved(LAKE_SPACES, horizon=5, iterations=9, patience=2, anneal_steps=100)
    assert bool(stopping.reason(plan_of(config), history)) == stops
    assert not stopping.reason(plan_of(config.updated(anneal_steps=1000)), history)
