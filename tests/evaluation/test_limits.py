import numpy as np
import pytest
from scipy import stats

import hytq
from hytq.simulators.limits import Limits, episodes_to_show, upper_bound


def test_a_limits_figures_by_hand():
    limits = Limits({"heat": (None, 50), "observation_1": (-1, 1)})
    values = limits.values(np.array([[9, 0.5], [9, -3]]), {"heat": np.array([52, 40])})
    assert limits.excess(values).tolist() == [[2, -0.5], [-10, 2]]

    heat, level = [[49, 51, 53], [50, 48, np.nan], [40, 40, 40]], [[0, 0, 0], [0.5, -0.9, np.nan], [0, 0, 0]]
    hot, calm = limits.figures(np.stack([heat, level], axis=-1)).values()
    assert (hot["broken"], hot["steps"], hot["worst"]) == (1 / 3, 2 / 3, 53)
    assert (calm["broken"], calm["steps"], calm["worst"], calm["upper"]) == (0, 0, -0.9, pytest.approx(0.6316, 1e-4))


@pytest.mark.parametrize(("broken", "episodes"), [(0, 299), (3, 50), (7, 7)])
def test_the_bound_is_clopper_and_pearsons(broken, episodes):
    expected = stats.binomtest(broken, episodes, alternative="less").proportion_ci(0.95).high
    assert upper_bound(broken, episodes) == pytest.approx(expected)


def test_one_percent_takes_299_clean_episodes():
    assert episodes_to_show(0.01) == 299 and upper_bound(0, 299) <= 0.01 < upper_bound(0, 298)


def test_a_signal_that_is_held_at_its_limit_keeps_it_in_float32():
    limits = Limits({"observation_0": (None, 0.1)})
    assert limits.broken(limits.values(np.float32([[0.1], [0.10001]]), {})).ravel().tolist() == [False, True]


def test_a_limit_that_cannot_be_checked_is_never_taken_as_kept():
    with pytest.raises(hytq.InputError, match="did you mean 'heat'"):
        Limits({"haet": (0, 1)}).values(np.zeros((1, 2)), {"heat": np.zeros(1)})
    with pytest.raises(hytq.InputError, match="observation_0 to observation_1"):
        Limits({"observation_2": (0, 1)}).values(np.zeros((1, 2)), {})
    with pytest.raises(hytq.RunError, match="NaN"):
        Limits({"heat": (0, 1)}).values(np.zeros((1, 2)), {"heat": np.array([np.nan])})
