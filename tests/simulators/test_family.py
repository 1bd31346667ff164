"""Parameters, MuJoCo's names, and episodes at the points of a family."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
from playing import play_rows

from hytq.config.ranges import Ranges
from hytq.config.reading import gather
from hytq.errors import InputError
from hytq.rollout.family_check import check_family
from hytq.simulators.make import Simulator
from hytq.simulators.shifts.family import Family, in_numbers
from hytq.simulators.shifts.parameters import Parameters

LEVER = Simulator(f"{Path(__file__).with_name('plants.py')}:Lever")


def play(uncertain, points, simulator=LEVER, choose=lambda now: np.full(len(now.columns), now.h >= 5, int), **options):
    """By default the lever is pulled in the last five of ten steps."""
    return play_rows(simulator, points, 10, choose, uncertain=uncertain, **options)


def test_whole_ends_on_a_whole_setting_draw_each_whole_number_equally():
    ranges = Family(LEVER, {"gears": (1, 3), "mass": (1, 3), "action_delay": (0.0, 2.0), "noise": (0, 1)}).ranges
    assert ranges.whole.tolist() == [True, False, True, False]
    points = ranges.points(np.tile((np.arange(300)[:, None] + 0.5) / 300, 4))
    assert np.unique(points[:, 0], return_counts=True)[1].tolist() == [100] * 3
    assert ranges.settings(ranges.points(np.ones(4))) == {"gears": 3, "mass": 3, "action_delay": 2, "noise": 1}
    assert not Family(LEVER, {"gears": (1.0, 3.0)}).ranges.whole.any()
    assert Ranges({"settled": (2, 2)}).unit(np.array([[2]])).tolist() == [[0]]


def test_each_episode_runs_at_its_own_point_and_its_rows_say_so():
    points = [[1, 1, 0], [2.5, 1, 2], [2, 3, 1]] * 30  # more than one cohort, so that instances are used again
    episodes = play({"mass": (1, 3), "gears": (1, 3), "action_delay": (0, 2)}, points)
    assert episodes.trials.returns.tolist() == [10, 15, 48] * 30
    np.testing.assert_array_equal(episodes.recorded.extras["parameters"], np.repeat(points, 10, axis=0))
    assert episodes.recorded.actions.sum() == 5 * 90  # what was chosen, not what came late


def test_random_faults_differ_by_episode():
    uncertain = {"noise": (0, 1), "observation_noise": (0, 3), "breakdown": (0, 1)}
    points = [[0, 0, 0], [1, 0, 0], [0, 3, 0], [0, 0, 1]] * 50
    episodes = play(uncertain, points, choose=lambda now: np.zeros(len(now.columns), int), fail_reward=-1)
    assert episodes.trials.returns.reshape(-1, 4).mean(axis=0) == pytest.approx([0, 10, 0, -9], abs=1)
    rows = episodes.recorded
    blur, blurred = rows.observations[:, 0] - rows.steps, rows.extras["parameters"][:, 1] > 0
    assert (blur[blurred].std(), blur[~blurred].std()) == (pytest.approx(3, rel=0.1), 0)


@pytest.mark.parametrize(
    ("uncertain", "words"),
    [
        ({"mas": (1, 2)}, "--uncertain: .* did you mean 'mass'"),
        ({"greased": (0, 1)}, "a range is for a number"),
        ({"noise": (0, 2)}, "from 0 to 1"),
        ({"action_delay": (0.5, 2)}, "whole numbers"),
        ({"mass": (1, 1e308)}, "float32"),
        ({"mass": (0, 2)}, "fails at mass=0: ZeroDivisionError"),
    ],
)
def test_a_bad_family_is_refused(uncertain, words):
    with pytest.raises(InputError, match=words):
        check_family(Family(LEVER, uncertain), 10)


def test_a_parameter_that_changes_nothing_is_reported():
    (note,) = check_family(Family(LEVER, {"mass": (1, 2), "paint": (1, 5)}), 10)
    assert note.startswith("warning: paint changes nothing from 1 to 5")


@pytest.mark.parametrize("settings", [{"noise": True}, {"mass": False}, {"greased": "False"}, {"gears": 10**400}])
def test_a_value_of_the_wrong_kind_is_refused(settings):
    with pytest.raises(InputError, match=f"--vary {next(iter(settings))} takes"):
        Parameters(LEVER).checked(settings)


def test_cached_values_follow_in_a_class_that_its_factory_defines():
    def make():
        class Local(gymnasium.Env):
            observation_space = action_space = gymnasium.spaces.Discrete(2)

            def __init__(self, size):
                self.mass, self.size = 1.0, size
                self.power = self.mass * size

            def reset(self, *, seed=None, options=None):
                return 0, {}

        return Local(2.0)

    assert Parameters(Simulator(make)).checked({"mass": 3, "size": 5}).make().power == 15
    assert make().power == 2


def test_mujocos_parameters_are_set_by_name():
    pytest.importorskip("mujoco")
    parameters = Parameters(Simulator("Hopper-v5"))
    settings = {"body.torso.mass": 2, "geom.floor.friction": 3, "joint.leg_joint.damping": 4, "gravity": 5}
    model = parameters.checked(settings | {"actuator.foot_joint.gear": 6}).make().unwrapped.model
    found = model.body("torso").mass[0], model.geom("floor").friction[0], model.joint("leg_joint").damping[0]
    assert (*found, model.opt.gravity[2], model.actuator_gear[2, 0]) == (2, 3, 4, -5, 6)
    assert model.body_subtreemass[0] == pytest.approx(model.body_mass.sum())
    assert [parameters.signed("gravity", ends) for ends in ((5, 15), (-15, -5))] == [9.81, -9.81]
    with pytest.raises(InputError, match=r"did you mean 'body\.torso\.mass'"):
        parameters.nominal("body.torsoo.mass")
    with pytest.raises(InputError, match="masses above 0"):
        parameters.checked({"body.torso.mass": 0})


def test_a_model_changed_in_place_runs_as_a_new_one_does():
    pytest.importorskip("mujoco")
    uncertain, points = {"body.pole.mass": (1, 31), "gravity": (5, 15)}, [[31, 5], [1, 15], [9, 9]]
    reused, new = (play(uncertain, points, Simulator("InvertedPendulum-v5", copies=n), None) for n in (1, 3))
    np.testing.assert_array_equal(reused.recorded.frames, new.recorded.frames)


def test_a_floor_that_the_foots_friction_overrides_is_reported():
    pytest.importorskip("mujoco")
    (note,) = check_family(
        Family(Simulator("Hopper-v5"), {"geom.floor.friction": (0.1, 3), "body.torso.mass": (0.1, 3)}), 1000
    )
    assert "geom.floor.friction changes nothing from 0.1 to 1.55" in note
    assert "larger friction" in note


class Weighted(gymnasium.Env):
    """It pays its weights, its two springs and its own `action_gain`, each at another decimal place."""

    observation_space = gymnasium.spaces.Box(-1, 1)
    action_space = gymnasium.spaces.Box(-1, 1)

    def __init__(self, weights=(1.0, 2.0), action_gain=1.0):
        self.weights = weights
        self.action_gain = action_gain
        self.springs = {"left": 2.0, "right": 4.0, "name": "steel"}

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        digits = [*self.weights, self.springs["left"], self.springs["right"], self.action_gain]
        return np.zeros(1, np.float32), np.polyval(digits, 10), True, False, {}


@pytest.mark.parametrize(
    ("settings", "paid"),
    [
        ({}, 12241),
        ({"weights.1": 7}, 17241),
        ({"weights.0": "300%", "weights.1": 5}, 35241),
        ({"weights.*": 2}, 24241),
        ({"springs.*": "150%"}, 12361),
        ({"springs.left": 9, "springs.*": 0.5}, 12921),
        ({"action_gain": 8}, 12248),
    ],
    ids=str,
)
def test_a_name_may_be_an_element_or_a_wildcard_and_a_value_a_percentage(settings, paid):
    assert play_rows(Simulator(Weighted), 1, 1, options={"settings": settings}).trials.returns.tolist() == [paid]


def test_a_wildcard_scales_each_mass_of_a_body_from_its_own():
    pytest.importorskip("mujoco")
    nominal = Simulator("Hopper-v5").make().unwrapped.model
    heavy = Family(Simulator("Hopper-v5"), {"body.*.scaled_mass": (0.8, 1.2)}).at([1.2]).make().unwrapped.model
    assert heavy.body_mass == pytest.approx(1.2 * nominal.body_mass)
    assert heavy.body_inertia == pytest.approx(1.2 * nominal.body_inertia)


def test_a_range_in_percent_becomes_numbers():
    ranges = ["g=80%:120%", "max_speed=50%:9", "action_gain=90%:110%", "m=1:2"]
    assert in_numbers(gather(None, {"env": "Pendulum-v1", "uncertain": ranges}), None)["uncertain"] == {
        "g": (8, 12),
        "max_speed": (4, 9),
        "action_gain": (0.9, 1.1),
        "m": (1, 2),
    }
    for settings, words in [({"uncertain": "g=1%:2%"}, "give --env"), ({"limit": "g=1%:2%"}, "two numbers")]:
        with pytest.raises(InputError, match=words):
            in_numbers(gather(None, settings), None)


def test_a_delay_in_the_family_asks_for_the_memory_that_it_needs():
    family = Family(Simulator("Pendulum-v1"), {"action_delay": (0, 1.5)})
    assert not family.ranges.whole.any()
    assert family.memory_notes(1)[0].endswith("give --history 3")
    assert family.memory_notes(3) == Family(LEVER, {"mass": (1, 2)}).memory_notes(1) == []
