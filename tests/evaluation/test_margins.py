"""What `eval` tests when it is told no shift: perturbations, a body's physics and margins; and shares of success."""

import csv
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from written_runs import linear_policy, write_run

import hytq
from hytq.evaluation.wording import margin_in_words
from hytq.simulators import tasks
from hytq.simulators.make import Simulator


class Target(gymnasium.Env):
    """Reads a level of 1 or −1, and pays `bonus` less the action's distance from twice that level.

    Under `double`, each error below therefore has a margin that can be worked by hand.
    """

    observation_space = Box(-9, 9, (1,))
    action_space = Box(-10, 10, (1,))

    def __init__(self, bonus=5.0, luck=0.0, strongest=np.inf):
        self._bonus = bonus
        self._luck = luck
        self._strongest = strongest

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._level = self.np_random.choice([-1.0, 1.0])
        self._fragility = 1 + self._luck * self.np_random.uniform(-1, 1)
        return np.float32([self._level]), {}

    def step(self, action):
        miss = abs(action[0] - 2 * self._level) if abs(action[0]) <= self._strongest else np.nan
        return (
            np.float32([self._level]),
            self._bonus - self._fragility * miss,
            False,
            False,
            {"is_success": miss < 0.45},
        )


def double(observation):
    return 2 * observation


def margins_of(**settings):
    result = hytq.evaluate(double, env=Target, horizon=3, **{"episodes": 4} | settings)
    return {f"{margin['name']} {margin['direction']}": margin for margin in result["margins"]}


@pytest.mark.parametrize("bonus", [5.0, -5.0])
def test_each_margin_is_where_a_tenth_of_the_return_or_the_cost_is_lost(bonus):
    """A step may lose 0.5: to a quarter more or less gain, to 5% of the half range of 10, or to a bias of 0.25."""
    margins = margins_of(env_args={"bonus": bonus}, episodes=40)
    values = {name: margin["value"] for name, margin in margins.items()}
    assert values.pop("observation_noise up") == pytest.approx(25 / (2 / np.pi) ** 0.5, rel=0.15)
    assert values == pytest.approx(
        {
            "action_gain down": 0.75,
            "action_gain up": 1.25,
            "action_offset down": -5,
            "action_offset up": 5,
            "action_delay up": 20,
            "observation_bias down": -25,
            "observation_bias up": 25,
        },
        rel=1e-4,
    )
    assert (margins["observation_bias up"]["holds"], margins["observation_bias up"]["fails"]) == (20, 30)
    assert margins["action_offset up"]["amounts"] == pytest.approx({"action_0": 0.5}, rel=1e-4)
    assert margins["observation_bias down"]["amounts"] == pytest.approx({"observation_0": -0.25}, rel=1e-4)
    assert [name for name, margin in margins.items() if not margin["reached"]] == ["action_delay up"]


def test_with_few_noisy_episodes_a_margin_claims_less():
    few, many = (margins_of(env_args={"luck": 1.0}, episodes=count)["observation_bias up"] for count in (3, 100))
    assert few["holds"] < many["holds"] < 25 < many["fails"] < (few["fails"] or np.inf)


def test_a_margin_that_the_episodes_cannot_tell_is_given_no_figure():
    margin = margins_of()["action_gain up"] | {"holds": 1, "fails": None}
    assert margin_in_words(margin)["margin"] == "lost in the noise"


def test_an_error_that_breaks_the_simulator_is_past_the_margin():
    margin = margins_of(env_args={"bonus": 100.0, "strongest": 3.6})["action_gain up"]
    assert (margin["value"], margin["holds"], margin["fails"]) == (1.75, 1.75, 2)


def test_the_default_suite_perturbs_and_a_point_can_be_played_again(cli):
    flags = ["eval", f"{__file__}:double", "--env", f"{__file__}:Target", "--horizon", 3, "--episodes", 4]
    points = {(point["name"], point["value"]): point["mean"] for point in cli(*flags, "--json").json["points"]}
    assert len(points) == 10
    assert points["action_gain", 1.25] == pytest.approx(3 * 4.5)
    assert points["action_offset", "-10%"] == pytest.approx(3 * 4)
    again = cli(*flags, "--vary", "observation_noise=2%:5%:2", "--vary", "bonus=80%:120%:3", "--json").json
    noisy = [points["observation_noise", size] for size in ("2%", "5%")]
    assert [point["value"] for point in again["points"]] == ["2%", "5%", 4, 5, 6]
    assert [point["mean"] for point in again["points"]] == [*noisy, 12, 15, 18]
    assert again["margins"] == []
    assert "observation_bias up about 25% 20% 30% 0.25 in observation_0" in " ".join(cli(*flags).out.split())


def test_discrete_actions_get_whole_delays_and_no_gain():
    class Clock(gymnasium.Env):
        """Pays for the action 1 from the second step on, so each step of delay costs 1 of 25."""

        observation_space = Box(0, 99, (1,))
        action_space = Discrete(2)

        def reset(self, *, seed=None, options=None):
            return np.zeros(1, np.float32), {}

        def step(self, action):
            return np.ones(1, np.float32), float(action), False, False, {}

    result = hytq.evaluate(lambda observation, h: int(h > 0), env=Clock, horizon=26, episodes=2)
    delay, *others = result["margins"]
    assert (delay["name"], delay["value"], delay["holds"], delay["fails"]) == ("action_delay", 2, 2, 3)
    assert {margin["name"] for margin in others} == {"observation_bias", "observation_noise"}
    assert "noise" in {point["name"] for point in result["points"]}


def test_a_body_is_tried_with_other_masses_friction_damping_and_motors():
    pytest.importorskip("mujoco")
    result = hytq.evaluate(lambda observation: [0.5, 0.5, 0.5], env="Hopper-v5", horizon=8, episodes=2)
    physical = [point for point in result["points"] if "*" in point["name"]]
    patterns = {"body.*.scaled_mass", "geom.*.friction", "joint.*.damping", "actuator.*.gear"}
    assert {point["name"] for point in physical} == patterns
    assert all(point["mean"] != result["nominal"] for point in physical if "friction" not in point["name"])


def test_success_is_a_share_of_episodes_at_each_shift(cli, tmp_path, monkeypatch):
    def late(observation, h):
        """Hits the target only at the last step, and with a gain of 1.25 only where the level is 1."""
        return (h == 2) * np.where(observation > 0, 1.8, -2.0)

    settings = {"env": Target, "horizon": 3, "vary": {"action_gain": [1.25, 2]}, "episodes": 200}
    result = hytq.evaluate(late, **settings)
    half, never = (point["success"] for point in result["points"])
    assert result["nominal_point"]["success"] == result["nominal_point"]["kpis"]["is_success"] == 1
    assert (half, never) == (pytest.approx(0.5, abs=0.1), 0)

    monkeypatch.setattr("hytq.reports.figures.png", lambda figure: b"")
    hytq.report(late, out=tmp_path, progress=False, **settings)
    with (tmp_path / "report.csv").open() as file:
        assert [float(row["success"]) for row in csv.DictReader(file)] == [1, half, 0]
    assert "It succeeds in 100% of nominal episodes" in (tmp_path / "report.html").read_text()
    assert (
        hytq.evaluate(lambda observation: 0, env="CartPole-v1", vary={}, episodes=2)["nominal_point"]["success"] is None
    )


def test_a_plants_points_played_together_score_as_they_do_alone():
    settings = {"env": str(Path(tasks.__file__).with_name("room.toml")), "horizon": 8, "episodes": 3}
    settings["limit"] = {"room": (None, 19.0)}
    vary = {"power": [4.0, 14.0], "action_delay": [1.5], "observation_bias": ["20%"]}

    def thermostat(observation):
        return [np.clip(40 * (observation[1] - observation[0]), 0, 100)]

    together = hytq.evaluate(thermostat, vary=vary, **settings)["points"]
    assert len({point["limits"]["room"]["worst"] for point in together}) == 4
    for point in together:
        (alone,) = hytq.evaluate(thermostat, vary=point["settings"], **settings)["points"]
        assert point["mean"] == pytest.approx(alone["mean"])
        assert point["kpis"] == pytest.approx(alone["kpis"])
        assert point["limits"]["room"] == pytest.approx(alone["limits"]["room"])


def test_the_nominal_point_has_none_of_trainings_perturbations(tmp_path):
    policy = linear_policy(Simulator("CartPole-v1").describe().spaces, [[0, 0], [0, 0], [0, 1], [0, 0.2]])
    results = [
        hytq.evaluate(write_run(tmp_path / str(size), policy, env="CartPole-v1", horizon=200, perturb=size), vary={})
        for size in (0, 10)
    ]
    assert results[0]["nominal_point"] == results[1]["nominal_point"]
