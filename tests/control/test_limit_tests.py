"""The search for a limit's worst point, and the verdict on it, against made-up risks that are known exactly."""

from types import SimpleNamespace

import numpy as np
import pytest
from made_policies import BOX
from written_runs import resolved

from hytq.config.ranges import Ranges
from hytq.control import worst_case
from hytq.control.acceptance import Acceptance
from hytq.control.rig import Rig
from hytq.perturbations import Perturbations
from hytq.runs.run import Run


def luck(seeds):
    """A uniform number for each seed."""
    return seeds * 2654435761 % 2**32 / 2**32


@pytest.mark.parametrize("effort", [64, 512])
def test_the_one_bad_corner_of_thirty_parameters_is_found_for_each_limit(effort):
    weights = np.random.default_rng(0).normal(size=(30, 2))
    ranges = Ranges({f"k{at}": (0.0, 1.0) for at in range(30)})

    def peaks_of(scenarios):
        return scenarios.points @ weights + 5 * luck(scenarios.seeds)[:, None]

    worst = worst_case.find(peaks_of, ranges, 2, effort, 10, np.random.default_rng(0))
    assert worst.points.tolist() == (weights > 0).T.tolist()


def test_a_narrow_resonance_inside_a_range_is_found():
    def peaks_of(scenarios):
        speed, load = scenarios.points.T
        return (load / np.hypot(1 - (speed / 1.3) ** 2, 0.01) + 3 * luck(scenarios.seeds))[:, None]

    worst = worst_case.find(
        peaks_of, Ranges({"speed": (0.8, 3), "load": (1, 2.0)}), 1, 512, 10, np.random.default_rng(0)
    )
    assert worst.points[0] == pytest.approx([1.3, 2], abs=0.003) and worst.spacing == 1 / 128


@pytest.mark.parametrize("seed", range(5))
def test_a_second_way_to_fail_is_found_opposite_the_one_that_the_survey_shows(seed):
    def peaks_of(scenarios):
        gain = np.exp(-(((scenarios.points - 0.6) / 0.15) ** 2)).mean(axis=1)  # high only inside every range at once
        sluggish, ringing = 0.5 - gain, 8 * (gain - 0.85)
        return (np.maximum(sluggish, ringing) + 0.05 * luck(scenarios.seeds))[:, None]

    ranges = Ranges({f"k{at}": (0.0, 1.0) for at in range(10)})
    worst = worst_case.find(peaks_of, ranges, 1, 512, 10, np.random.default_rng(seed))
    assert worst.points[0] == pytest.approx([0.6] * 10, abs=0.01)


class Risky:
    spaces = BOX
    regulator = None

    def __init__(self, risk, perturbed_risk=0.0):
        self.risk = risk
        self.perturbed_risk = perturbed_risk


class Made:
    """A runner on which each policy breaks the limit in exactly its share of episodes, and earns that share."""

    def play(self, policy, scenarios, options=None):
        risk = np.where(scenarios.errors.perturbed, policy.perturbed_risk, policy.risk)
        peaks = (risk - luck(scenarios.seeds))[:, None]
        return SimpleNamespace(returns=risk, peaks=peaks, steps_kept=np.zeros(peaks.shape))


def accepted(candidates, seed=0, takes_arrays=False, delay=0.0, calibration=None):
    config = resolved(BOX, limit={"x": (None, 1.0)}, horizon=10, seed=seed)
    rig = Rig(Made(), Ranges({}), np.ones(1), takes_arrays, Perturbations(action_delay=delay))
    named = {f"policy {number}": policy for number, policy in enumerate(candidates)}
    return Acceptance(Run(config, BOX, {}, calibration=calibration), rig).choose(named)[1]


@pytest.mark.parametrize("takes_arrays", [True, False])
def test_the_bound_holds_for_the_whole_choice_and_a_safe_policy_passes(takes_arrays):
    def met(risks):
        outcomes = [accepted(map(Risky, risks), seed, takes_arrays) for seed in range(200)]
        return np.mean([outcome["limits"]["x"]["met"] for outcome in outcomes])

    assert met([0.0101] * 8) <= 0.07  # eight tests at 95% each would pass a third of the time
    assert met([0.05, 0.02, 0.0005]) > 0.9


def test_an_unmet_limit_names_the_parameters_that_the_log_leaves_open():
    summary = {"parameters": {"gain": {"identified": False}, "lag": {"identified": True}}}
    verdict = accepted([Risky(0.5)], calibration=SimpleNamespace(misfit=[], summary=summary))["verdict"]
    assert "is NOT met" in verdict[0] and "the log says little of gain, so" in verdict[1]


def test_a_misfit_leaves_every_limit_unproven():
    outcome = accepted([Risky(0.0)], calibration=SimpleNamespace(misfit=["T"]))
    assert not outcome["limits"]["x"]["met"]
    assert "NOT proven, since the model does not follow the log on T" in outcome["verdict"][0]


@pytest.mark.parametrize(("exact", "perturbed", "met"), [(0, 0, True), (0, 0.3, False), (0.3, 0, False)])
def test_a_limit_must_hold_both_with_the_perturbations_and_without(exact, perturbed, met):
    outcome = accepted([Risky(exact, perturbed)], delay=1.0)
    assert outcome["limits"]["x"]["met"] == met
    assert ("so a lower --perturb would help" in outcome["verdict"][-1]) == bool(perturbed)
