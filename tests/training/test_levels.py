"""The search for a level by its price, which iterate is handed over, and when a run stops."""

from dataclasses import replace

import numpy as np
import pytest
from learning import LAKE_SPACES
from written_runs import resolved

from hytq.config.plan import plan_of
from hytq.runs import stopping
from hytq.runs.learned import Iterate, Progress
from hytq.runs.selection import chosen, is_affordable
from hytq.training.comparison import Comparison, Returns
from hytq.training.levels import LevelSearch


def searched(earns, by_slip, iterations=10):
    """Returns the progress of a run in which `earns` gives the return at each level."""
    progress = Progress(lam_unit=10, plain_score=earns(0))
    for iteration in range(1, iterations + 1):
        caution = LevelSearch(by_slip).following(progress)
        iterate = Iterate(iteration, caution, score=earns(caution.level))
        progress = replace(progress, validated=(*progress.validated, iterate))
    return progress


def scored(returns):
    return tuple(Iterate(iteration, score=score) for iteration, score in enumerate(returns, 1))


def test_the_search_ends_just_within_the_price():
    progress = searched(lambda level: -100 - 2 * level, by_slip=False)  # 5% at a level of 2.5
    assert [iterate.caution.level for iterate in progress.validated[:4]] == [1, 2, 4, 3]
    assert chosen("cautious", progress, progress.validated[-1]).caution.lam == 10 / 2.5
    assert chosen("best", progress, progress.validated[-1]).caution.level == 1


def test_free_caution_is_bounded_and_dear_caution_is_not_affordable():
    free = searched(lambda level: 500, by_slip=True)
    assert chosen("cautious", free, free.validated[-1]).caution.slip == 0.4
    dear = searched(lambda level: 400 if level else 500, by_slip=True)
    assert not is_affordable(chosen("cautious", dear, dear.validated[-1]), dear)


def test_at_a_given_level_an_early_iterate_does_not_win_by_its_recklessness():
    validated = scored([50, 100, 97, 80])
    assert chosen("cautious", Progress(validated=validated), validated[-1]).name == 3


@pytest.mark.parametrize(("score", "winner"), [(0.8, 2), (0.6, 1)])
def test_a_later_iterate_loses_only_by_more_than_luck(score, winner):
    validated = Iterate(1, score=1.0), Iterate(2, score=score, standard_error=0.2)
    assert chosen("cautious", Progress(validated=validated), validated[-1]).name == winner


@pytest.mark.parametrize(
    ("nominal", "shifted", "kept"),
    [(97, 61, True), (100, 60, False), (105, 60, True), (105, 55, False), (90, 65, False), (90, 75, True)],
    ids=["a small price", "no gain", "a tie", "worse under shifts", "costs more than it gains", "gains more"],
)
def test_caution_is_kept_only_where_it_pays_under_shifts(nominal, shifted, kept):
    comparison = Comparison(cautious=Returns(nominal, shifted), plain=Returns(100, 60), episodes=(2, 5), steps=0)
    assert comparison.favours_caution == kept
    assert f"a price of {(100 - nominal) / 100:.1%}" in comparison.in_words()[0]


def test_the_shifts_that_count_are_the_harder_half():
    means = np.array([[10, 11], [50, 90], [4, 2], [9, 10], [6, 1]])
    comparison = Comparison.of(means, episodes=(1, 4), steps=0)
    assert (comparison.cautious, comparison.plain) == (Returns(10, 5), Returns(11, 1.5))
    assert "too few to give a price" in comparison.in_words()[0]


@pytest.mark.parametrize(("last", "stops"), [(100.5, True), (105, False)])
def test_a_run_with_no_size_stops_when_validation_stops_improving(last, stops):
    plan = plan_of(resolved(LAKE_SPACES, horizon=100, gamma=0.9))
    progress = Progress(steps=plan.schedule.planned_steps, validated=scored([0, 100, *[90] * 7, last]))
    assert bool(stopping.reason(plan, 10, progress)) == stops
    assert not stopping.reason(plan, 10, replace(progress, steps=1000))


def test_a_price_against_a_return_of_zero_is_given_in_the_returns_units():
    comparison = Comparison(cautious=Returns(-0.4, 1), plain=Returns(0, 0), episodes=(2, 5), steps=0)
    assert "a price of 0.4, in 2 fresh episodes" in comparison.in_words()[0]
