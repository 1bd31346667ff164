"""Plants on which a verdict was once wrong, with the truth worked out apart from hytq's own test."""

import re

import numpy as np
import pytest
from compiled import Compiled
from scipy.linalg import expm
from small_plants import oven, regulator
from staging import searched
from written_runs import write_run

import hytq
from hytq.runs.folder import RunFolder

QUICK = {"search_steps": 20_000}
EXACT = QUICK | {"perturb": 0}  # where the best that keeps a limit is worked out for the exact model


def plant(folder, rates, text):
    (folder / "m.py").write_text(f"import numpy as np\ndef f(x, u, p):\n    return {rates}")
    (folder / "p.toml").write_text(f"model = 'm.py:f'\n{text}")
    return folder / "p.toml"


def test_a_limit_holds_at_a_resonance_inside_one_range_and_at_a_corner_of_the_others(cli, tmp_path):
    shake = "x['T'] * (1 + p['a'] + p['b'] - p['c']) / 1000 / np.hypot(1 - (p['speed'] / 1.3) ** 2, 0.01)"
    text = """step = 20.0\nhorizon = 20\nstates.T = 25\nactions.power = { low = 0, high = 100, fallback = 0 }
    parameters = { speed.range = [0.8, 3], a.range = [0, 0.1], b.range = [0, 0.1], c.range = [0, 0.1] }
    measured.T = { noise = 0.1, setpoint = 80 }"""
    env = plant(tmp_path, f"{{'T': (1.2 * u['power'] + 20 - x['T']) / 200, 'shake': {shake}}}", text)
    policy = searched(run := tmp_path / "run", env=env, limit="shake=:6", **EXACT).read_policy()
    assert "scanned in steps of 1.6%" in RunFolder(run).read_outcome()["verdict"][-1]

    compiled, air = Compiled(policy, tmp_path, run), [25.0]
    for noise in np.random.default_rng(0).normal(0, 0.1, 20):
        steady = 1.2 * compiled.step([air[-1] + noise, 80])[0][0] + 20
        air.append(steady + (air[-1] - steady) * np.exp(-0.1))
    assert 47 < max(air) <= 50  # at the worst, the shake is 0.12 times the temperature
    cli("export", run, "--out", tmp_path / "a.c", "--no-guard").assert_refused("tested with", "--ignore-limits")

    table = cli("eval", run, "--vary", "speed=0.8,1.3", "--episodes", 2).out
    assert re.search(r"shake +\S+ +0\.0% +\S+ +0 +5\.\d+ +speed=1\.3", re.sub(r"\S*/run\S*", "run", table))


MOTOR = """step = 1.0\nhorizon = 8\nstates = { amps = 0, speed = 0 }
actions.volts = { low = 0, high = 48, fallback = 0 }
measured = { speed = { noise = 0.5, setpoint = [200, 400] }, amps.max = 10 }"""


def test_a_peak_between_two_steps_breaks_a_limit(tmp_path):
    rates = "{'amps': (u['volts'] - x['amps'] - 0.1 * x['speed']) / 0.005, 'speed': 100 * x['amps'] - 0.2 * x['speed']}"
    point = hytq.evaluate(lambda seen: [30.0], env=plant(tmp_path, rates, MOTOR), vary={}, episodes=2)["nominal_point"]
    system = np.array([[-200, -20, 200], [100, -0.2, 0], [0, 0, 0]])
    peak = max((expm(system * time) @ [0, 0, 30])[0] for time in np.linspace(0, 0.05, 200))
    assert point["kpis"]["amps"] < 1 and point["limits"]["amps"]["broken"] == 1
    assert point["limits"]["amps"]["worst"] == pytest.approx(peak, rel=0.005)


ROOM = """step = 1.0\nhorizon = 24\nstates.T = [20, 21]
actions.heat = { low = 0, high = %d, price = 0.1, fallback = 0 }
measured.T = { noise = 0.05, min = 19, max = 23 }\ndisturbances.outside = { range = [-2, 10], measured = true }"""
ROOM_RATES = "{'T': (u['heat'] + u['outside'] - x['T']) / 10}"


def test_a_comfort_band_with_a_price_and_no_setpoint_gets_a_baseline_and_is_kept(tmp_path):
    searched(run := tmp_path / "run", env=plant(tmp_path, ROOM_RATES, ROOM % 50), **EXACT)
    result = hytq.evaluate(run, against="pid", vary={"outside": [-2, 10]}, episodes=200)
    assert re.search(r"setpoint held at 19\.", " ".join(result["notes"]))
    for point in (*result["points"], *result["against"][0]["points"]):
        assert point["limits"]["T"]["broken"] <= 0.01 and point["kpis"]["T"] < 20


def test_the_search_alone_needs_no_controller(tmp_path):
    policy = searched(tmp_path / "run", env=oven(tmp_path), improve="none", step_budget=0, **QUICK).read_policy()
    assert 0 < policy.for_episode(0).act([[20, 45]])[0, 0] <= 100


def test_a_limit_that_cannot_be_kept_comes_with_what_stands_in_the_way(tmp_path):
    env = plant(tmp_path, ROOM_RATES, ROOM % 18)  # 18 of heat cannot hold 19 below an outside of 1
    folder = searched(tmp_path / "run", env=env, **QUICK)
    assert folder.unproven_limits() == ["19 ≤ T ≤ 23"]
    verdict = " ".join(folder.read_outcome()["verdict"])
    assert "is NOT met" in verdict and "the actuators' range" in verdict


def test_the_built_in_pid_filters_a_noisy_level_as_well_as_a_pi_tuned_by_hand(tmp_path):
    class FilteredPi:
        level, integral = None, 50.0

        def __call__(self, seen):
            self.level = seen[0] if self.level is None else self.level + (seen[0] - self.level) * 5 / 10.01
            wanted = self.integral + 4.24 * (error := self.level - seen[1])
            self.integral += 4.24 * 5 / 113.4 * error * (0 < wanted < 100)
            return [np.clip(wanted, 0, 100)]

    text = """step = 5.0\nhorizon = 200\nstates = { L = [40, 60], F = 50 }\ndisturbances.inflow.range = [35, 65]
    actions.pump = { low = 0, high = 100, move_cost = 0.2, start = 50 }\nmeasured.L = { noise = 0.3, setpoint = 50 }"""
    env = plant(tmp_path, "{'L': (u['inflow'] - x['F']) / 120, 'F': (u['pump'] - x['F']) / 15}", text)
    result = hytq.evaluate("pid", env=env, against=FilteredPi, vary={}, episodes=30)
    assert result["nominal"] > 1.01 * result["against"][0]["nominal"]


def test_a_load_step_leaves_the_offset_worked_by_hand(cli, tmp_path):
    text = "step = 0.1\nhorizon = 100\nstates.y = 0\nactions.u = { low = -50, high = 50 }\nmeasured.y.setpoint = 0"
    env = plant(tmp_path, "{'y': u['u'] + u['d'] - x['y']}", text + "\ndisturbances.d.range = [-5, 5]")
    (tmp_path / "p.py").write_text("def proportional(seen):\n    return [4 * (seen[1] - seen[0])]")
    command = (
        "eval",
        f"{tmp_path}/p.py:proportional",
        "--env",
        env,
        "--against",
        "pid",
        "--episodes",
        2,
        "--vary",
        "d=0",
    )
    result = cli(*command, "--json").json
    offsets = {row["load"]: (row["offset"], row["recovery_time"]) for row in result["load_steps"]}
    assert offsets == {"d from 0 to 5": (pytest.approx(1), None), "u short by 10": (pytest.approx(-2), None)}
    assert all(abs(row["offset"]) < 0.01 and row["recovery_time"] < 2 for row in result["against"][0]["load_steps"])


def first_screen(run, folder, **options):
    """The mood and the text of each answer."""
    hytq.report(run, out=folder / "r.html", episodes=20, progress=False, **options)
    page = (folder / "r.html").read_text()
    assert "After a load step" in page
    return {question: rest for question, *rest in re.findall(r'<dt>(.*?)</dt><dd class="(\w*)">(.*?)</dd>', page)}


def test_the_report_calls_a_hairs_breadth_one_plant_and_a_tiny_gain_no_win(tmp_path):
    policy = regulator(env := oven(tmp_path, ("hold = 15", "hold = 15, max = 90"), ("move", "fallback = 0, move")))
    run = write_run(tmp_path / "run", policy, env=str(env))

    class Wasteful:
        """The same policy, with a little more travel."""

        def __init__(self):
            self.episode = policy.for_episode(0)

        def __call__(self, seen, h):
            return self.episode.act([seen])[0] + 0.5 * (-1) ** h

    answers = first_screen(run, tmp_path, against=Wasteful, vary={"gain": [0.6993, 0.7007]})
    assert answers["Is it better?"][0] == "" and "gains only 0." in answers["Is it better?"][1]
    assert "plants tried" not in answers["Is it better?"][1] and "one plant" in answers["What was varied?"][1]
    assert "gain spans only 0.2%" in answers["What was varied?"][1]
    assert "any change in the plant" in answers["What was not tested?"][1]
    assert answers["Is it safe?"][0] == "" and "not searched for" in answers["Is it safe?"][1]


def test_a_model_that_misses_its_log_is_never_green_and_is_not_exported(cli, tmp_path):
    text = """step = 1.0\nhorizon = 20\nstates.y = 0\nparameters.gain.range = [0.5, 2]
    actions.u = { low = -1, high = 1, fallback = 0 }\nmeasured.y = { noise = 0.01, setpoint = [0, 0.5], max = 5 }"""
    env = plant(tmp_path, "{'y': (p['gain'] * u['u'] - x['y']) / 3}", text)
    rows, level, speed = [], 0.0, 0.0
    for push in np.repeat(np.random.default_rng(0).uniform(-1, 1, 12), 20):  # the truth swings like a spring
        rows.append((push, level))
        speed += 0.2 * (push - level) - 0.05 * speed
        level += speed
    np.savetxt(log := tmp_path / "log.csv", rows, "%g", ",", header="u,y", comments="")
    with pytest.raises(hytq.RunError, match="not shown to keep y ≤ 5"):
        hytq.train(run := tmp_path / "run", env=env, real=log, actors=1, progress=False, **QUICK)
    assert "better" not in [mood for mood, _ in first_screen(run, tmp_path).values()]
    cli("export", run, "--out", tmp_path / "a.c").assert_refused("--ignore-limits")
