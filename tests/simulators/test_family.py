"""Parameters, MuJoCo's names, and episodes at the points of a family."""

from contextlib import closing
from pathlib import Path

import gymnasium
import numpy as np
import pytest

from hytq.config.ranges import Ranges
from hytq.errors import InputError
from hytq.simulators.make import Simulator
from hytq.simulators.shifts.family import Family, FamilyBatch
from hytq.simulators.shifts.parameters import Parameters
from hytq.simulators.stepping.rollout import uniformly

LEVER = Simulator(f"{Path(__file__).with_name('plants.py')}:Lever")


def play(uncertain, points, simulator=LEVER, choose=lambda now: np.full(len(now.columns), now.h >= 5, int), **options):
    """By default the lever is pulled in the last five of ten steps."""
    with closing(FamilyBatch(Family(simulator, uncertain), simulator.describe().spaces, 10, **options)) as batch:
        return batch.rollout(choose, np.array(points, float), seed=0)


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
    assert episodes.returns.tolist() == [10, 15, 48] * 30
    np.testing.assert_array_equal(episodes.recorded.extras["parameters"], np.repeat(points, 10, axis=0))
    assert episodes.recorded.actions.sum() == 5 * 90  # what was chosen, not what came late


def test_random_faults_differ_by_episode():
    uncertain = {"noise": (0, 1), "observation_noise": (0, 3), "breakdown": (0, 1)}
    points = [[0, 0, 0], [1, 0, 0], [0, 3, 0], [0, 0, 1]] * 50
    episodes = play(uncertain, points, choose=lambda now: np.zeros(len(now.columns), int), fail_reward=-1)
    assert episodes.returns.reshape(-1, 4).mean(axis=0) == pytest.approx([0, 10, 0, -9], abs=1)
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
        Family(LEVER, uncertain).check(10)


def test_a_parameter_that_changes_nothing_is_reported():
    (note,) = Family(LEVER, {"mass": (1, 2), "paint": (1, 5)}).check(10)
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
    choose = uniformly(Simulator("InvertedPendulum-v5").describe().spaces)
    reused, new = (play(uncertain, points, Simulator("InvertedPendulum-v5", copies=n), choose) for n in (1, 3))
    np.testing.assert_array_equal(reused.recorded.frames, new.recorded.frames)


def test_a_floor_that_the_foots_friction_overrides_is_reported():
    pytest.importorskip("mujoco")
    (note,) = Family(Simulator("Hopper-v5"), {"geom.floor.friction": (0.1, 3), "body.torso.mass": (0.1, 3)}).check(1000)
    assert "geom.floor.friction changes nothing from 0.1 to 1.55" in note
    assert "larger friction" in note
