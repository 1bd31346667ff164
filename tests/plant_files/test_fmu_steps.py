"""How an FMU is started and stepped, and the values that it is given."""

import ctypes
import math
import shutil

import numpy as np
import pytest
import tomli
from conftest import ROOT
from scipy.signal import lfilter
from small_plants import batch_of, compiled_fmu

import hytq

EULER, EXACT, WHOLE_SECONDS, PER_CALL = range(4)
DESCRIPTION = """<fmiModelDescription fmiVersion="2.0" modelName="lag" guid="0">
<CoSimulation modelIdentifier="lag" {capabilities}/><DefaultExperiment {experiment}/>
<ModelVariables>
<ScalarVariable name="u" valueReference="0" causality="input"><Real start="0"/></ScalarVariable>
<ScalarVariable name="y" valueReference="1" causality="output" initial="approx"><Real start="0"/></ScalarVariable>
<ScalarVariable name="T" valueReference="2" causality="parameter" variability="fixed"><Real start="1"/></ScalarVariable>
<ScalarVariable name="gap" valueReference="3" causality="output"><Real/></ScalarVariable>
<ScalarVariable name="time" valueReference="4" causality="output"><Real/></ScalarVariable>
<ScalarVariable name="tolerance" valueReference="5" causality="output"><Real/></ScalarVariable>
<ScalarVariable name="calls" valueReference="6" causality="output"><Real/></ScalarVariable>
</ModelVariables><ModelStructure/></fmiModelDescription>"""
VARIES = 'canHandleVariableCommunicationStepSize="true"'


def lag(folder, solver, keys="measured.y = {}", capabilities=VARIES, experiment=""):
    description = DESCRIPTION.format(capabilities=capabilities, experiment=experiment)
    compiled_fmu(folder, "lag", description, f"-DSOLVER={solver}")
    text = f'model = "lag.fmu"\nstep = 3.0\nhorizon = 12\nactions.u = {{ low = 0, high = 1 }}\n{keys}'
    (folder / "lag.toml").write_text(text)
    return folder / "lag.toml"


def play(path, steps=1, **arguments):
    """Returns the `info` of each step under a full input."""
    env = hytq.make(path, **arguments)
    env.reset(seed=0)
    return [env.step([1])[-1] for _ in range(steps)]


@pytest.mark.parametrize("capabilities", [VARIES, ""])
def test_the_substep_is_halved_until_the_result_settles_at_each_setting(tmp_path, capabilities):
    path = lag(tmp_path, EULER, "parameters.T = 100\nmeasured.y = {}", capabilities)
    for time_constant in (100, 3.5, 1, 0.01):
        outputs = [info["y"] for info in play(path, 12, T=time_constant)]
        assert outputs == pytest.approx(1 - np.exp(-3 * np.arange(1, 13) / time_constant), abs=1e-3)


@pytest.mark.parametrize("solver", [EXACT, WHOLE_SECONDS])
def test_an_fmu_with_a_good_solver_of_its_own_is_called_once_a_step(tmp_path, solver):
    (info,) = play(lag(tmp_path, solver))
    assert (info["y"], info["calls"]) == (pytest.approx(1 - math.exp(-3)), 1)


def test_an_fmu_that_takes_one_size_of_step_gets_that_size(tmp_path):
    (info,) = play(lag(tmp_path, PER_CALL, capabilities="", experiment='stepSize="0.5"'))
    assert (info["y"], info["time"]) == (6, 3)


def test_an_fmu_that_never_settles_is_refused_until_its_substeps_are_given(tmp_path):
    with pytest.raises(hytq.RunError, match=r"do not settle.*substeps"):
        play(lag(tmp_path, PER_CALL))
    assert play(lag(tmp_path, PER_CALL, "substeps = 2\nmeasured.y = {}"))[0]["y"] == 2


def test_a_peak_just_after_the_input_changes_is_seen(tmp_path):
    batch = batch_of(lag(tmp_path, EXACT, "parameters.T = 0.05\nmeasured.gap = {}"), [{}, {}])
    seats = np.arange(2)
    batch.reset(seats)
    batch.step(seats, np.array([[1.0], [0.5]]))
    signals = batch.signals(seats)
    assert signals["gap"] == pytest.approx([0, 0], abs=1e-9)
    assert signals["gap.highest"] == pytest.approx([1, 0.5], rel=2e-3)


def test_dead_times_split_an_fmus_step(tmp_path):
    batch = batch_of(lag(tmp_path, EXACT), [{"u.delay": 4.2}, {"y.delay": 0.7}])
    seats = np.arange(2)
    batch.reset(seats)
    readings = [batch.step(seats, np.ones((2, 1)))[0][:, 0] for _ in range(2)]
    assert readings == pytest.approx(1 - np.exp(-np.array([[0, 2.3], [1.8, 5.3]])), abs=1e-6)


def test_the_default_experiment_gives_the_start_time_and_the_tolerance(tmp_path):
    (info,) = play(lag(tmp_path, EXACT, experiment='startTime="86400" stopTime="86401" tolerance="1e-7"'))
    assert (info["time"], info["tolerance"]) == (86403, 1e-7)


def test_what_an_fmu_prints_shows_only_when_it_fails(tmp_path, capfd):
    play(path := lag(tmp_path, EXACT))
    with pytest.raises(hytq.RunError, match=r"failed to start with T=-1.*T must be positive"):
        play(path, T=-1)
    ctypes.CDLL(None).fflush(None)
    print("ours")
    assert capfd.readouterr() == ("ours\n", "")


def test_an_fmu_that_takes_euler_steps_is_calibrated_to_its_true_lag(tmp_path):
    path = lag(tmp_path, EULER, "parameters.T = { value = 6, range = [2, 10] }\nmeasured.y = {}")
    inputs = np.repeat(np.random.default_rng(0).random(10), 4)
    fade = math.exp(-3 / 3.5)
    summary = hytq.calibrate(env=path, real={"u": inputs, "y": lfilter([0, 1 - fade], [1, -fade], inputs)})
    assert summary["parameters"]["T"]["value"] == pytest.approx(3.5, rel=0.005)


def test_a_start_that_is_only_a_guess_is_refused(tmp_path):
    with pytest.raises(hytq.InputError, match=r"\[states\] y is only a guess"):
        hytq.make(lag(tmp_path, EXACT, "states.y = 0.5\nmeasured.y = {}"))


def public(public_data, folder, name, keys, step=0.1):
    path = folder / "plant.toml"
    path.write_text(f'model = "{public_data / "fmus" / name}.fmu"\nstep = {step}\nhorizon = 200\n{keys}')
    return path


@pytest.mark.parametrize("version", "23")
def test_whole_numbers_get_levels(cli, public_data, tmp_path, version):
    keys = "actions.Int32_input = { low = -2, high = 3 }\nmeasured.Int32_output = {}"
    env = hytq.make(public(public_data, tmp_path, f"Feedthrough{version}", keys))
    env.reset(seed=0)
    info = env.step([1.7])[-1]
    assert info["Int32_input"] == info["Int32_output"] == 2
    assert cli("init", public_data / "fmus" / f"Feedthrough{version}.fmu", "--out", tmp_path / "new.toml").status == 0
    assert tomli.loads((tmp_path / "new.toml").read_text())["actions"]["Enumeration_input"] == {"levels": [1, 2]}


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("actions.Int8_input = { low = 0, high = 200 }", "from -128 to 127, not 200"),
        ("disturbances.UInt64_input = -1", "from 0 to"),
        ("disturbances.Int64_input = 9.223372036854775808e18", "whole numbers from"),
        ("actions.Enumeration_input = { low = 0, high = 2 }", "only 1, 2, not 0"),
        ("actions.Boolean_input = { levels = [0, 5] }", "from 0 to 1, not 5"),
    ],
)
def test_a_whole_number_never_wraps(public_data, tmp_path, keys, words):
    with pytest.raises(hytq.InputError, match=words):
        hytq.make(public(public_data, tmp_path, "Feedthrough3", f"{keys}\nmeasured.Int8_output = {{}}"))


def test_an_argument_never_wraps_either(public_data, tmp_path):
    path = public(public_data, tmp_path, "Feedthrough3", "disturbances.Int8_input = 1\nmeasured.Int8_output = {}")
    with pytest.raises(hytq.RunError, match="Int8_input takes whole numbers from -128 to 127, not 300"):
        hytq.make(path, Int8_input=300).reset(seed=0)


def test_an_alias_names_its_variable(public_data, tmp_path):
    env = hytq.make(public(public_data, tmp_path, "BouncingBall3", "states.h_ft = 2\nmeasured.h_ft = {}"))
    env.reset(seed=0)
    info = env.step([])[-1]
    assert info["h_ft"] == info["h"] == pytest.approx(2 - 9.81 * 0.1**2 / 2, abs=1e-3)
    with pytest.raises(hytq.InputError, match="h_ft is another name for h"):
        hytq.make(public(public_data, tmp_path, "BouncingBall3", "states = { h = 1, h_ft = 2 }\nmeasured.v = {}"))


def test_steps_are_multiples_of_an_fmus_fixed_internal_step(public_data, tmp_path):
    keys = 'actions."u[1]" = { low = 0, high = 1, start = 0, delay = 1.2 }\nmeasured.time = {}'
    with pytest.raises(hytq.InputError, match="step should be a multiple of the FMU's own fixed step, 1 s"):
        hytq.make(public(public_data, tmp_path, "StateSpace3", keys, step=2.5))
    infos = play(public(public_data, tmp_path, "StateSpace3", keys, step=3), 3)
    assert [info["time"] for info in infos] == pytest.approx([3, 6, 9])


@pytest.mark.parametrize("step", [3, 10, 30])
def test_the_labs_fmu_follows_its_equations(public_data, tmp_path, step):
    shutil.copy(ROOT / "examples" / "lab.py", tmp_path)
    shutil.copy(public_data / "fmus" / "Board.fmu", tmp_path)
    temperatures = []
    for source in (ROOT / "examples" / "lab.toml", ROOT / "benchmarks" / "plants" / "board.toml"):
        (tmp_path / source.name).write_text(source.read_text().replace("step = 3.0", f"step = {step}"))
        env = hytq.make(tmp_path / source.name)
        env.reset(seed=0)
        powers = np.repeat([[100, 100], [0, 100], [100, 0], [0, 0], [60, 30]], 40, axis=0)
        temperatures.append([[*map(env.step(power)[-1].get, ("T1", "T2"))] for power in powers])
    assert np.abs(np.subtract(*temperatures)).max() < 0.05


def test_an_fmus_delay_lines_start_full_of_what_holds_it(public_data, tmp_path):
    heaters = "".join(f"actions.{name} = {{ low = 0, high = 100, delay = 60 }}\n" for name in ("Q1", "Q2"))
    keys = f"parameters.start = 40\n{heaters}measured = {{ T1 = {{}}, T2 = {{}} }}"
    env = hytq.make(public(public_data, tmp_path, "Board", keys, step=3))
    env.reset(seed=0)
    readings = [env.step([0, 0])[0] for _ in range(30)]
    assert readings[19] == pytest.approx([40, 40], abs=0.01)
    assert readings[29].max() < 38
