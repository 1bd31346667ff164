import math

import numpy as np
import pytest
from conftest import ROOT
from gymnasium.utils.env_checker import check_env
from scipy.integrate import solve_ivp
from small_plants import oven, written

import hytq
from hytq.simulators.make import Simulator


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ["lab", "building"])
def test_the_examples_pass_gymnasiums_checker(name):
    check_env(env := hytq.make(ROOT / "examples" / f"{name}.toml"), skip_render_check=True)
    assert env.observation_space.shape == ((4,) if name == "lab" else (3,))


def test_a_step_is_paid_as_the_file_says(tmp_path):
    plant = oven(
        tmp_path, ("move_cost = 0.01", "move_cost = 0.01, price = 0.1, rate = 30"), ("hold", "weight = 2, hold")
    )
    env, setpoints = hytq.make(plant, room=20), []
    (_, setpoint), _ = env.reset(seed=3)
    seen, reward, _, _, info = env.step([100])
    assert info["power"] == 30 and info["core"] == pytest.approx(20 + 21 * (1 - math.exp(-1 / 8)), abs=1e-4)
    assert reward == pytest.approx(-2 * abs(info["T"] - setpoint) - 0.3 - 3, rel=1e-6) and seen[0] != info["T"]
    for _ in range(29):
        seen, _, terminated, truncated, info = env.step([0])
        setpoints.append(info["T_setpoint"])
    assert truncated and not terminated and np.flatnonzero(np.diff(setpoints)).tolist() == [13]


def test_levels_mix_with_continuous_actions_and_a_reward_of_ones_own(tmp_path):
    (tmp_path / "pay.py").write_text("def pay(signals):\n    return -signals['fan'] - max(signals['T'], 21)")
    plant = oven(tmp_path, ("measured.T", "reward = 'pay.py:pay'\nactions.fan = { levels = [0, 1, 3] }\nmeasured.T"))
    (env := hytq.make(plant)).reset(seed=0)
    _, reward, _, _, info = env.step([12.5, 2.2])
    assert (info["power"], info["fan"], reward) == (12.5, 3, -24)


EQUATIONS = {
    "stiff": ("a = 1, b = 0, c = 0", "-0.04 * a + 1e4 * b * c, 0.04 * a - 1e4 * b * c - 3e7 * b * b, 3e7 * b * b"),
    "swinging": ("a = 2, b = 0, c = 0", "b, -np.sin(a), a * a"),
    "scalar": ("a = 2, b = 0, c = 0", "-math.sqrt(a) if a > 1 else -a, a - b, 0"),
}


@pytest.mark.parametrize(("tolerance", "error"), [(1e-4, 2e-3), (1e-8, 1e-5)])
@pytest.mark.parametrize("name", EQUATIONS)
def test_equations_are_integrated_as_scipy_does(tmp_path, name, tolerance, error):
    states, rates = EQUATIONS[name]
    code = f"import math\nimport numpy as np\ndef rates(a, b, c):\n    return {rates}\n"
    (tmp_path / "m.py").write_text(code + "def f(x, u, p):\n    return dict(zip('abc', rates(**x)))")
    text = f"model = 'm.py:f'\nstep = 2.0\nhorizon = 5\ntolerance = {tolerance}\nstates = {{ {states} }}"
    (path := tmp_path / "m.toml").write_text(text + "\nmeasured.a = {}")
    first = (env := hytq.make(path)).reset(seed=0)[1]
    found = np.array([[*map(env.step([])[-1].get, "abc")] for _ in range(5)])
    exec(code, known := {})
    start, times = [*map(first.get, "abc")], [2, 4, 6, 8, 10]
    exact = solve_ivp(lambda t, x: known["rates"](*x), (0, 10), start, "Radau", times, rtol=1e-10, atol=1e-13).y.T
    assert (np.abs(found - exact) <= error * np.abs(np.vstack([exact, start])).max(axis=0)).all()
    assert Simulator(str(path)).plant.model.takes_arrays == (name != "scalar")


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("move_cost", "movecost", ["[actions] power.movecost", "move_cost"]),
        ("measured.T", "measured.TT", ["[measured] TT", "'T'"]),
        ("parameters.gain", "parameters.gian", ["'gain'", "gian"]),
        ("[35, 55]", "[55, 35]", ["[measured] T.setpoint", "low end first"]),
        ("high = 100", 'high = "100"', ["[actions] power.high", "number"]),
        ("step = 1.0", "step = 1,0", ["line 3"]),
        ("oven.py:derivatives", "oven.mo", ["model", "FILE.fmu"]),
        ("disturbances.room", "disturbances.power", ["power", "two tables"]),
    ],
)
def test_a_mistake_is_refused_with_its_place(cli, tmp_path, old, new, words):
    cli("train", "--env", oven(tmp_path, (old, new)), "--out", tmp_path / "run").assert_refused("oven.toml", *words)


def test_a_file_as_windows_saves_it_is_the_same_plant(tmp_path):
    plain = hytq.make(path := oven(tmp_path)).reset(seed=0)[0]
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert hytq.make(path).reset(seed=0)[0].tolist() == plain.tolist()


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("parameters.action_delay = 8", r"\[parameters\] action_delay is never read.*delay = SECONDS"),
        ("parameters.loss = { range = [1, 2] }", r"\[parameters\] loss is never read"),
        ("disturbances.wind = 3", r"\[disturbances\] wind is never read"),
        ("actions.fan = { low = 0, high = 1 }", r"\[actions\] fan is never read"),
        ("parameters.loss = { value = 1, start = true }", "no range"),
        ("actions.fan = { low = 0, high = 1, delay = { vale = 1 } }", r"fan.delay.vale.*'value'"),
        ("actions.fan = { low = 0, high = 1, delay = -1 }", "fan.delay should be 0 seconds or more"),
    ],
)
def test_what_would_have_no_effect_is_refused(tmp_path, line, words):
    with pytest.raises(hytq.InputError, match=words):
        hytq.make(oven(tmp_path, ("horizon = 30", f"horizon = 30\n{line}")))


@pytest.mark.parametrize(
    "rate",
    [
        'p["k1"] if x["y"] > 1e6 else 0',
        'rare(p) if x["y"] > 1e6 else 0',
        'neighbour.rare(p) if x["y"] > 1e6 else 0',
        'p[f"k{1}"] if x["y"] > 1e6 else 0',
        'p["k%d" % 1] if x["y"] > 1e6 else 0',
        "sum(p.values())",
        "(lambda k1: k1)(**p)",
        "types.SimpleNamespace(**p.copy()).k1",
        "0",
    ],
)
def test_a_parameter_counts_as_read_on_any_branch_and_in_any_way(tmp_path, rate):
    helper = "def rare(p):\n    return p['k1']\n"
    (tmp_path / "neighbour.py").write_text(helper)
    imports = "import neighbour" if "neighbour" in rate else "import types"
    model = f"{imports}\n{helper}def f(x, u, p):\n    return dict(y={rate})"
    path = written(tmp_path, model, "step = 1\nhorizon = 2\nparameters.k1 = 1\nstates.y = 0\nmeasured.y = {}")
    if rate == "0":
        with pytest.raises(hytq.InputError, match="k1 is never read"):
            hytq.make(path)
    else:
        assert hytq.make(path).reset(seed=0)[1] == {"y": 0}


def test_a_reward_may_be_all_that_reads_a_parameter_or_a_disturbance(tmp_path):
    (tmp_path / "pay.py").write_text("def pay(s):\n    return -s['fee'] - s['tariff'] * s['power']")
    keys = "reward = 'pay.py:pay'\nparameters.fee = 1\ndisturbances.tariff = 2\nmeasured.T"
    env = hytq.make(oven(tmp_path, ("measured.T", keys)), fee=3)
    env.reset(seed=0)
    assert env.step([10])[1] == -23
