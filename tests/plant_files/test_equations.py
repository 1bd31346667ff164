"""Error control, the edges of a state's domain, and when copies may run together."""

import math

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from small_plants import batch_of, written

import hytq
from hytq.plants.plant import load

SPRING = """
def f(x, u, p):
    return {"x": x["v"], "v": -(4.4**2) * (x["x"] - p["rest"]) - 0.02 * x["v"]}
"""


@pytest.mark.parametrize(("rest", "size"), [(0, 1), (0, 1e-9), (0, 1e-20), (0, 1e9), (1e5, 1)])
def test_the_error_depends_on_neither_a_states_unit_nor_its_zero(tmp_path, rest, size):
    text = "step = 1\nhorizon = 20\nparameters.rest = 0\nstates = { x = 0, v = 0 }\nmeasured.x = {}"
    env = hytq.make(written(tmp_path, SPRING, text), rest=rest, x=rest + size)
    env.reset(seed=0)
    last = [env.step([])[-1]["x"] for _ in range(20)][-1]
    turn = math.sqrt(4.4**2 - 0.01**2)
    exact = math.exp(-0.2) * (math.cos(20 * turn) + 0.01 / turn * math.sin(20 * turn))
    assert (last - rest) / size == pytest.approx(exact, abs=3e-3)


def test_a_tiny_state_keeps_its_accuracy_beside_a_large_one(tmp_path):
    model = "def f(x, u, p):\n    return {'big': 1 - x['big'] / 900, 'tiny': 1e-15 * x['big'] - 8 * x['tiny']}"
    text = "step = 1\nhorizon = 5\nstates = { big = 300, tiny = 0 }\nmeasured.tiny = {}"
    env = hytq.make(written(tmp_path, model, text))
    env.reset(seed=0)
    exact = solve_ivp(lambda t, x: [1 - x[0] / 900, x[0] - 8 * x[1]], (0, 1), [300, 0], rtol=1e-10).y[1, -1]
    assert env.step([])[-1]["tiny"] / 1e-15 == pytest.approx(exact, rel=1e-3)


def test_a_rate_may_jump_for_a_state_that_has_not_moved(tmp_path):
    model = "def f(x, u, p):\n    return {'clock': 1, 'late': 1.0 * (x['clock'] > 0.3)}"
    env = hytq.make(
        written(tmp_path, model, "step = 1\nhorizon = 5\nstates = { clock = 0, late = 0 }\nmeasured.late = {}")
    )
    env.reset(seed=0)
    assert env.step([])[-1]["late"] == pytest.approx(0.7, abs=1e-4)


TANK = """
step = 5
horizon = 60
states.level = 1
actions.inflow = { low = -1, high = 2 }
measured.level = {}
"""


@pytest.mark.parametrize(
    "root", ["level ** 0.5", "np.sqrt(level)", "math.sqrt(level)", "np.abs(1) * float(level) ** 0.5"]
)
@pytest.mark.parametrize("inflow", [0, -0.1])
def test_a_tank_empties_and_fills_again(tmp_path, root, inflow):
    model = f"""import math
import numpy as np
def f(x, u, p):
    level = x["level"]
    return {{"level": (u["inflow"] - 0.5 * {root}) / 10, "outflow": 0.5 * {root}}}
"""
    batch = batch_of(written(tmp_path, model, TANK), [{}])
    seat = np.arange(1)
    batch.reset(seat)
    levels = []
    for _ in range(12):
        levels.append(batch.step(seat, np.array([[inflow]]))[0][0, 0])
        assert batch.signals(seat)["level.lowest"] >= 0
        assert batch.signals(seat)["outflow.lowest"] >= 0
    assert levels[-1] == 0
    if not inflow:
        assert levels == pytest.approx(np.maximum(1 - 0.125 * np.arange(1, 13), 0) ** 2, abs=1e-4)
    refilled = solve_ivp(lambda t, x: (1 - 0.5 * np.sqrt(x)) / 10, (0, 5), [0], rtol=1e-9, atol=1e-12).y[0, -1]
    assert batch.step(seat, np.array([[1.0]]))[0][0, 0] == pytest.approx(refilled, rel=2e-3)


@pytest.mark.parametrize(
    ("rate", "words"),
    [("-1 - (x['level'] - 0.25) ** 0.5", "no finite rates past level = 0.25"), ("x['level'] ** 2", "without bound")],
)
def test_a_state_that_cannot_go_on_is_named(tmp_path, rate, words):
    path = written(tmp_path, f"def f(x, u, p):\n    return dict(level=u['inflow'] + {rate})", TANK)
    env = hytq.make(path)
    env.reset(seed=0)
    with pytest.raises(hytq.RunError, match=words):
        env.step([0])
    with pytest.raises(hytq.RunError, match=words):
        hytq.evaluate(lambda observation: [0.0], env=path, vary={}, episodes=2)


ZONES = """
step = 10
horizon = 50
states = { A = 20, B = 20 }
actions.heat = { low = 0, high = 100 }
measured.A = {}
"""


def zones(folder, fan):
    model = f"""import numpy as np
def f(x, u, p):
    a, b = x["A"], x["B"]
    fan = {fan}
    return {{"A": (u["heat"] - (a - 20)) / 100 - fan, "B": (a - b) / 50 - fan}}
"""
    return written(folder, model, ZONES)


def heat(path, powers):
    batch = batch_of(path, [{}] * len(powers))
    seats = np.arange(len(powers))
    batch.reset(seats)
    return [batch.step(seats, np.array(powers)[:, None])[0][:, 0] for _ in range(50)][-1]


@pytest.mark.parametrize(
    ("fan", "together"),
    [
        ("0.02 * np.maximum(0, (a + b) / 2 - 30)", True),
        ("0.02 * np.maximum(0, np.mean([a, b], axis=0) - 30)", True),
        ("0.02 * np.maximum(0, np.mean([a, b]) - 30)", False),
        ("np.where(np.mean([a, b]) > 50, 0.2, 0)", False),
        ("0.2 if np.any(a > 1e4) else 0", False),
        ("0.2 if np.all(a > 60) else 0", False),
        ("np.linalg.norm([a, b]) / 1e3", False),
    ],
)
def test_copies_run_together_only_if_they_do_not_mix(tmp_path, fan, together):
    path = zones(tmp_path, fan)
    assert load(path).model.takes_arrays == together
    assert heat(path, [10, 100]).tolist() == [*heat(path, [10]), *heat(path, [100])]


def test_a_model_scores_the_same_whether_or_not_it_takes_arrays(tmp_path):
    scores = []
    for mean in ("np.mean([a, b])", "(a + b) / 2"):
        path = zones(tmp_path, f"0.02 * np.maximum(0, {mean} - 30)")
        path.write_text(path.read_text().replace("A = {}", "A = { setpoint = [22, 70] }").replace("= 50", "= 8"))
        scores.append(hytq.evaluate(lambda observation: [observation[1]], env=path, vary={}, episodes=100)["nominal"])
    assert scores[0] == pytest.approx(scores[1], rel=1e-9)


def test_copies_that_mix_only_in_states_that_the_trial_missed_are_caught(tmp_path):
    path = zones(tmp_path, "np.where(np.abs(u['heat'] - 77) < 1e-6, np.mean([a, b]) / 100, 0)")
    assert load(path).model.takes_arrays
    with pytest.raises(hytq.InputError, match=r"for one copy.*among others"):
        heat(path, [10, 77])


def test_a_reward_that_mixes_copies_gets_them_one_by_one(tmp_path):
    (tmp_path / "pay.py").write_text("import numpy as np\ndef pay(s):\n    return -np.max([s['A'] - 50, 0 * s['A']])")
    path = zones(tmp_path, "0")
    path.write_text("reward = 'pay.py:pay'\n" + path.read_text())
    batch = batch_of(path, [{"A": 20}, {"A": 90}])
    batch.reset(np.arange(2))
    columns, rewards, _, _ = batch.step(np.arange(2), np.zeros((2, 1)))
    assert rewards == pytest.approx([0, 50 - columns[1, 0]])
