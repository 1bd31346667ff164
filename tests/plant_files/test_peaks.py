"""The extremes of a signal between the ends of a step."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from small_plants import batch_of, written

from hytq.plants import peaks

FILE = """
step = {step}
horizon = 20
states = {{ a = 0, b = 0 }}
actions.v = {{ low = -48, high = 48 }}
measured.a = {{}}
"""
CASES = {  # the step, and the two rates and an output
    "motor": (1.0, "(v - a - 0.1 * b) / 0.005, 100 * a - 0.2 * b, v * a"),
    "spring": (1.0, "b, v - 20 * a - 0.5 * b, a * a"),
    "throw": (4.0, "b, v, np.sin(b / 60)"),
    "very stiff": (1.0, "1e7 * (v - a - b), 1e6 * a, v - b"),
    "saturating": (1.0, "v - a, a - b, np.clip(a, -1, 1)"),
}


def model_of(terms):
    return f"""import numpy as np
def terms(a, b, v):
    return {terms}
def f(x, u, p):
    return dict(zip("aby", terms(x["a"], x["b"], u["v"])))
"""


@pytest.mark.parametrize("name", CASES)
def test_extremes_are_those_of_a_fine_solution(tmp_path, name):
    step, terms = CASES[name]
    batch = batch_of(written(tmp_path, model_of(terms), FILE.format(step=step)), [{}])
    exec(model_of(terms), model := {})
    seat = np.arange(1)
    batch.reset(seat)
    for v in (30, 40, -45, -5, 20):
        start = [batch.signals(seat)[state][0] for state in "ab"]
        batch.step(seat, np.array([[v]]))
        exact = solve_ivp(
            lambda t, x, v=v: model["terms"](*x, v)[:2], (0, step), start, "LSODA", None, True, rtol=1e-9, atol=1e-9
        )
        a, b = exact.sol(np.union1d(exact.t, np.linspace(0, step, 2000)))
        signals = batch.signals(seat)
        for signal, path in (("a", a), ("b", b), ("y", model["terms"](a, b, v)[2]), ("v", np.array([v]))):
            extremes = [signals[f"{signal}.lowest"][0], signals[f"{signal}.highest"][0]]
            assert extremes == pytest.approx([path.min(), path.max()], abs=2e-3 * np.abs(path).max())
        assert name != "saturating" or signals["y.highest"] <= 1


@pytest.mark.parametrize("kept", [1, peaks.MOST_KEPT])
def test_each_seat_keeps_the_extremes_of_its_own_last_step(tmp_path, monkeypatch, kept):
    path = written(tmp_path, model_of(CASES["spring"][1]), FILE.format(step=1.0))
    alone = batch_of(path, [{"v.delay": 0.2}])
    alone.reset(np.arange(1))
    alone.step(np.arange(1), np.array([[20.0]]))
    expected = alone.signals(np.arange(1))
    assert expected["a.highest"] > expected["a"] > 0

    monkeypatch.setattr(peaks, "MOST_KEPT", kept)
    batch = batch_of(path, [{"v.delay": 0.2}, {}, {"a": 3}])
    batch.reset(np.arange(3))
    batch.step(np.arange(3), np.full((3, 1), 20.0))
    batch.reset(np.arange(1), np.array([2]))
    batch.step(np.array([1]), np.zeros((1, 1)))
    signals = batch.signals(np.array([0, 2]))
    assert {name: values[0] for name, values in signals.items()} == expected
    assert signals["a.lowest"][1] == signals["a.highest"][1] == 3
