import math

import numpy as np
import pytest
from scipy import stats

from hytq.evaluation.statistics import half_width, mean_of, paired, share_of, worst_tenth


def test_the_interval_and_the_worst_tenth_of_one_to_twenty():
    returns = np.arange(1.0, 21)
    half = 2.093 * math.sqrt(35 / 20)
    assert mean_of(returns).to_json() == pytest.approx(
        {"mean": 10.5, "low": 10.5 - half, "high": 10.5 + half}, abs=1e-3
    )
    assert str(mean_of(returns)) == "10.5 ± 2.8"
    assert worst_tenth(returns) == 1.5


def test_differences_agree_with_scipys_tests():
    rng = np.random.default_rng(0)
    ours = rng.normal(1, 1, 12)
    theirs = rng.normal(0, 5, 12)
    gain = paired(ours, theirs)
    assert (gain.low, gain.high) == pytest.approx(stats.ttest_rel(ours, theirs).confidence_interval())
    low, high = stats.ttest_ind(ours, theirs[:5], equal_var=False).confidence_interval()
    assert half_width([ours, theirs[:5]]) == pytest.approx((high - low) / 2)


def test_a_gain_that_is_only_rounding_is_no_gain():
    returns = np.full(10, 1000.0)
    assert paired(returns + 1e-4, returns).low <= 0 < paired(returns + 1, returns).low


def test_an_episode_that_never_tells_of_success_has_failed():
    assert share_of(np.array([1, np.nan, 0, np.nan])) == 0.25
    assert share_of(np.full(3, np.nan)) is None
