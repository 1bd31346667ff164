import faulthandler
import math
import sys

import fmpy
import numpy as np
import pytest
import tomli
from small_plants import compiled_fmu

import hytq

DESCRIPTION = """<fmiModelDescription fmiVersion="2.0" modelName="tank" guid="0" description="A &#10;tank">
<{kind} modelIdentifier="tank" canBeInstantiatedOnlyOncePerProcess="{alone}"/>
<ModelVariables>
<ScalarVariable name="in.flow" valueReference="0" causality="input"><Real start="0" min="0" max="2"/></ScalarVariable>
<ScalarVariable name="level" valueReference="1" causality="output"><Real unit="m"/></ScalarVariable>
<ScalarVariable name="fault" valueReference="2" causality="parameter" variability="fixed"><Real start="0"/>
</ScalarVariable></ModelVariables><ModelStructure/></fmiModelDescription>"""
PLANT = """model = "tank.fmu"
step = 1.0
horizon = 6
actions."in.flow" = { low = 0, high = 2 }
measured.level = { setpoint = 1, unit = "m" }
"""


def tank(folder, alone=False, kind="CoSimulation", platform="linux64"):
    description = DESCRIPTION.format(kind=kind, alone=str(alone).lower())
    compiled_fmu(folder, "tank", description, f"-DALONE={alone:d}", platform)
    (folder / "tank.toml").write_text(PLANT)
    return folder / "tank.toml"


def full(observation):
    return [1.0]


@pytest.mark.parametrize("alone", [False, True])
def test_episodes_do_not_depend_on_how_many_instances_there_may_be(tmp_path, alone):
    result = hytq.evaluate(full, env=tank(tmp_path, alone), vary={}, episodes=3)
    assert result["nominal"] == pytest.approx(-sum(math.exp(-t) for t in range(1, 7)))


def test_an_fmu_with_one_instance_a_process_trains(tmp_path):
    settings = {"improve": "none", "step_budget": 400, "search_steps": 3000, "lanes": 2, "actors": 1}
    hytq.train(tmp_path / "run", env=tank(tmp_path, alone=True), progress=False, **settings)
    assert hytq.evaluate(tmp_path / "run", vary={}, episodes=2)["nominal"] > -0.58


@pytest.mark.parametrize(("fault", "words"), [(1, "failed a step at 2 s"), (2, "crashed"), (3, "not answered")])
def test_a_failure_a_crash_and_a_hang_are_errors_that_name_the_setting(request, tmp_path, fault, words):
    faulthandler.disable()  # pytest's would print the stack of each child that crashes
    request.addfinalizer(lambda: faulthandler.enable(sys.__stderr__))
    settings = {"env": tank(tmp_path), "env_args": {"fault": fault}}
    with pytest.raises((hytq.RunError, hytq.InputError), match=f"{words}.*fault={fault}"):
        hytq.train(tmp_path / "run", actor_timeout=1, **settings)
    if fault < 3:
        with pytest.raises((hytq.RunError, hytq.InputError), match=words):
            hytq.evaluate(full, vary={}, episodes=2, **settings)


@pytest.mark.parametrize(("form", "words"), [({"kind": "ModelExchange"}, "exchange"), ({"platform": "win64"}, "win64")])
def test_an_fmu_that_cannot_run_here_is_told_what_to_export(tmp_path, form, words):
    with pytest.raises(hytq.InputError, match=f"{words}.*co-simulation.*Linux"):
        hytq.make(tank(tmp_path, **form))


def test_a_wrong_unit_or_name_is_refused(tmp_path):
    for old, new, words in [('"m"', '"cm"', "level.unit.*'m'"), ("in.flow", "inflow", "'in.flow'")]:
        (path := tank(tmp_path)).write_text(PLANT.replace(old, new))
        with pytest.raises(hytq.InputError, match=words):
            hytq.make(path)


def test_init_writes_a_file_that_runs(cli, tmp_path):
    tank(tmp_path)
    path = tmp_path / "new" / "plant.toml"
    assert cli("init", tmp_path / "tank.fmu", "--out", path).status == 0
    assert tomli.loads(path.read_text())["actions"] == {"in.flow": {"low": 0, "high": 2}}
    (env := hytq.make(path)).reset(seed=0)
    assert env.step([2])[0] == pytest.approx([2 * (1 - math.exp(-1))])
    cli("init", tmp_path / "tank.fmu", "--out", path).assert_refused("--overwrite")


@pytest.mark.parametrize(
    "name",
    ["Board", "StateSpace3", *(f"{one}{n}" for one in ("BouncingBall", "Feedthrough", "VanDerPol") for n in "23")],
)
def test_public_fmus_give_what_fmpy_gives(cli, public_data, tmp_path, name):
    model, path = public_data / "fmus" / f"{name}.fmu", tmp_path / "plant.toml"
    assert cli("init", model, "--out", path).status == 0
    file, env = tomli.loads(path.read_text()), hytq.make(path)
    env.reset(seed=0)
    found = [env.step(env.action_space.high)[-1] for _ in range(100)][-1]
    starts = {}
    for name in [*file["actions"], *file["disturbances"]]:
        starts.setdefault(name.partition("[")[0], []).append(found[name])
    starts = {name: x if len(x) > 1 else int(x[0]) if x[0] % 1 == 0 else x[0] for name, x in starts.items()}
    timing = {"stop_time": 100 * file["step"], "output_interval": file["step"]}
    expected = fmpy.simulate_fmu(model, fmi_type="CoSimulation", start_values=starts, **timing)[-1]
    for name in file["measured"]:
        own = np.ravel(expected[name.partition("[")[0]])[int(name[-2]) - 1 if "[" in name else 0]
        assert found[name] == pytest.approx(float(own), rel=1e-5, abs=1e-9)
