"""Simulators in other forms, and in another interpreter, give what the plain one gives."""

import subprocess
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
import psutil
import pytest
from gymnasium.wrappers import TimeLimit
from live_runs import fingerprint
from playing import play_rows

import hytq
from hytq import user_code
from hytq.errors import RunError
from hytq.simulators.description import enforced_limit
from hytq.simulators.guests import hosting
from hytq.simulators.make import Simulator
from hytq.simulators.probes import deterministic
from hytq.simulators.shifts.parameters import Parameters

FORMS = Path(__file__).with_name("forms.py")
DRIFT = f"{FORMS}:Drift"


def play(simulator, episodes=3):
    with hosting.ending_guests():
        return play_rows(simulator, episodes, 4, options={"info": True})


def same(one, other):
    return all(np.array_equal(x, other.recorded.arrays()[name]) for name, x in one.recorded.arrays().items())


def right(observation):
    return 1


@pytest.mark.parametrize(
    ("maker", "args", "words"),
    [
        *(("vector", {"mode": mode}, "a vector environment") for mode in ("NextStep", "SameStep", "Disabled")),
        ("vector", {"wrapped": False}, "a SyncVectorEnv"),
        ("old_gym", {}, "the old gym"),
        ("old_gym", {"oldest": True}, "the old gym"),
        ("old_gym", {"version": 25}, "the old gym"),
        ("old_gym", {"version": "wrapped"}, "the old gym"),
    ],
)
def test_another_form_gives_the_same_rows_and_is_named(maker, args, words):
    simulator = Simulator(f"{FORMS}:{maker}", args, action_mask=False)
    assert words in simulator.describe().notes[0]
    assert same(play(simulator), play(Simulator(DRIFT, action_mask=False)))


def test_gym_25_gives_the_mask_of_its_reset():
    assert Simulator(f"{FORMS}:old_gym", {"version": 25}).describe().spaces.masked


def test_the_old_gym_keeps_its_time_limit_and_the_start_of_its_actions():
    described = Simulator(f"{FORMS}:old_gym_from_one").describe()
    assert (described.time_limit, described.spaces.actions.tolist()) == (7, [1, 2])
    assert enforced_limit(Simulator("gym:CartPole-v0").make(900)) == 900


@pytest.mark.parametrize("listed", [False, True])
@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
def test_the_first_of_several_copies_gives_the_rows_masks_and_info_of_one(mode, listed):
    vector = play(Simulator(f"{FORMS}:three_briefs", {"mode": mode, "listed": listed}), 12)
    plain = play(Simulator(f"{FORMS}:Brief"), 12)
    for rows in (plain.recorded, vector.recorded):
        rows.extras["next_mask"][rows.terminated] = True  # nothing is chosen there
    assert same(plain, vector)
    np.testing.assert_equal(vector.signals, plain.signals)


@pytest.mark.parametrize("listed", [False, True])
@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
def test_a_registered_vector_form_gives_the_info_of_each_episodes_last_step(monkeypatch, mode, listed):
    def vector(num_envs, max_episode_steps):
        limits = [1 + index % 3 for index in range(num_envs)]
        makers = [lambda limit=limit: TimeLimit(user_code.load(DRIFT)(), limit) for limit in limits]
        env = gymnasium.vector.SyncVectorEnv(makers, autoreset_mode=gymnasium.vector.AutoresetMode(mode))
        return gymnasium.wrappers.vector.DictInfoToList(env) if listed else env

    spec = gymnasium.envs.registration.EnvSpec("Both-v0", user_code.load(DRIFT), vector_entry_point=vector)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    done = play(Simulator(spec.id, action_mask=False))
    assert done.recorded.steps.tolist() == [0, 0, 1, 0, 1, 2]
    assert done.signals["x"].tolist() == done.recorded.next_observations[:, 0].tolist()


def test_with_autoreset_disabled_the_copies_that_end_first_are_reset_alone():
    assert play(Simulator(f"{FORMS}:Counters"), 2).recorded.next_observations[:, 0].tolist() == [2, 1, 0] * 2
    with pytest.raises(RunError, match="reset_mask"):
        play(Simulator(f"{FORMS}:Counters", {"deaf": True}))


def test_an_id_with_only_a_vector_form(monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Only-v0", vector_entry_point=user_code.load(f"{FORMS}:vector"))
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    assert same(play(Simulator(spec.id)), play(Simulator(DRIFT)))


def test_dm_env_repeats_from_its_seed_and_ends_by_its_discount():
    first, again = (play(Simulator(f"{FORMS}:deepmind"), 12) for _ in range(2))
    rows = first.recorded
    assert same(first, again) and len(set(rows.observations[rows.steps == 0, 0])) > 2
    assert rows.terminated.any() and rows.terminated.tolist() == (rows.rewards > 1).tolist()


@pytest.mark.parametrize("keeps", ["generator", "python", "method", "tuple", "seed"])
def test_a_wrapped_dm_env_follows_each_episodes_seed_and_keeps_a_changed_parameter(keeps):
    settings = {"env": f"{FORMS}:wrapped_deepmind", "env_args": {"keeps": keeps}, "horizon": 3, "episodes": 40}
    first = hytq.evaluate(right, vary={"inner.inner.gain": [2.0]}, **settings)
    again, other = (hytq.evaluate(right, vary={}, seed=seed, **settings) for seed in (0, 1))
    assert first["nominal"] == again["nominal"] != other["nominal"]
    assert [first["nominal"], other["nominal"]] == pytest.approx([1.5, 1.5], abs=0.25)  # three standard errors
    assert first["points"][0]["mean"] == pytest.approx(2 * first["nominal"])


def test_a_random_dm_env_is_not_taken_for_deterministic():
    simulator = Simulator(f"{FORMS}:wrapped_deepmind")
    assert not deterministic(simulator, simulator.describe().spaces, 3, lambda: None)


@pytest.mark.parametrize("kind", ["mixed", "discrete"])
def test_actions_in_parts_are_learned_and_given_back_in_parts(tmp_path, kind):
    settings = {"horizon": 1, "divergence": "none", "iterations": 2, "fit_steps": 200, "model": "mlp", "width": 16}
    policy = hytq.train(tmp_path, env=f"{FORMS}:Parted", env_args={"kind": kind}, progress=False, **settings)
    action = policy.act([[0.0]], 0)
    if kind == "mixed":
        assert action["gear"].tolist() == [3] and action["throttle"] == pytest.approx(0.5, abs=0.15)
        rival = hytq.evaluate(tmp_path, against=lambda seen: {"gear": 2, "throttle": [0.5]}, vary={}, episodes=2)
        assert rival["against"][0]["nominal"] == 2
    else:
        assert isinstance(action, tuple) and action[0].tolist() == [3]


@pytest.mark.parametrize("python", [None, sys.executable])
def test_parameters_inside_a_dict_or_a_shared_object(python, tmp_path):
    vary = {"config.pace": [2.0], "model.gain": [3.0], "noise": [0.0]}
    found = hytq.evaluate(right, env=DRIFT, env_python=python, horizon=1, vary=vary, episodes=2)
    assert [point["mean"] - found["nominal"] for point in found["points"]] == pytest.approx([1, 2, 0])
    with pytest.raises(hytq.InputError, match=r"did you mean 'config\.pace'"):
        hytq.evaluate(right, env=DRIFT, env_python=python, horizon=1, vary={"config.pase": [1]})


def test_a_guest_steps_all_copies_in_one_exchange_with_masks_and_info(monkeypatch):
    sizes, exchange = [], hosting.Guest.exchange
    monkeypatch.setattr(
        hosting.Guest,
        "exchange",
        lambda self, calls, timeout: sizes.append(len(calls)) or exchange(self, calls, timeout),
    )
    here, there = (play(Simulator(DRIFT, python=python), 5) for python in (None, sys.executable))
    assert same(here, there) and "mask" in there.recorded.extras and sizes.count(5) == 4
    assert there.signals["x"].tolist() == there.recorded.next_observations[:, 0].tolist()


def test_dict_spaces_and_arguments_of_any_kind_cross_to_a_guest():
    with hosting.ending_guests():
        for name in ("Pick", "Parted"):
            here, there = (Simulator(f"{FORMS}:{name}", python=python) for python in (None, sys.executable))
            assert there.describe() == here.describe()
            assert same(play(here), play(there))
        assert Parameters(Simulator(f"{FORMS}:Pick", python=sys.executable)).nominal("price") == 1.0


def test_a_package_that_a_guest_lacks_is_to_be_installed_there(tmp_path):
    (tmp_path / "body.py").write_text("import sys\nsys.modules['mujoco'] = None\nimport mujoco\n")
    with hosting.ending_guests(), pytest.raises(hytq.InputError) as refusal:
        Simulator(f"{tmp_path}/body.py:make", python=sys.executable).describe()
    assert str(refusal.value).endswith(f"needs mujoco, which --env-python {sys.executable} lacks: install it there")


def test_a_run_with_a_guest_has_the_same_bits_and_leaves_no_child(tmp_path):
    settings = {"env": DRIFT, "horizon": 70, "uncertain": {"config.pace": (0.5, 1.5)}, "width": 8, "backups": 2}
    settings |= {"iterations": 2, "step_budget": 1600, "divergence": "none", "progress": False}
    hytq.train(tmp_path / "here", **settings)
    before = set(psutil.Process().children(recursive=True))
    hytq.train(tmp_path / "there", env_python=sys.executable, **settings)
    assert fingerprint(tmp_path / "there") == fingerprint(tmp_path / "here")
    assert set(psutil.Process().children(recursive=True)) <= before


def test_a_guest_needs_only_gymnasium_and_numpy():
    modules = "guests.serving", "shifts.parameters", "shifts.perturb"
    imports = "; ".join(f"import hytq.simulators.{name}" for name in modules)
    code = f"import sys, gymnasium; known = {{*sys.modules}}; {imports}; import hytq.exact.model"
    code += "; print(*{*sys.modules} - known)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert {name.partition(".")[0] for name in loaded} - sys.stdlib_module_names <= {"hytq", "numpy", "__mp_main__"}


def test_a_guest_solves_exactly(cli):
    flags = ["solve", "--env", "FrozenLake-v1", "--lam", 0.5, "--json"]
    with hosting.ending_guests():
        assert cli(*flags, "--env-python", sys.executable).json == cli(*flags).json


@pytest.mark.parametrize(("fault", "words"), [("crash", "killed by SIGABRT"), ("raise", r"Zero.*forms.py, line")])
def test_a_guests_failure_is_named(fault, words):
    with pytest.raises(RunError, match=words):
        play(Simulator(DRIFT, {"fault": fault}, python=sys.executable, copies=1))


def test_a_hung_guest_times_out():
    with pytest.raises(RunError, match=r"has not answered for 0\.2 s"):
        play(Simulator(DRIFT, {"fault": "hang"}, python=sys.executable, copies=1, timeout=0.2))


def test_a_hung_guest_dies_with_its_host():
    code = (
        f"from hytq.simulators.make import *; e = Simulator({DRIFT!r}, {{'fault': 'hang'}}, python={sys.executable!r})"
    )
    code += ".make(); e.reset(); print(flush=True); e.step(0)"
    with psutil.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as host:
        host.stdout.readline()
        (guest,) = host.children()
        time.sleep(0.1)
        host.kill()
    assert not psutil.wait_procs([guest], 10)[1] or guest.status() == psutil.STATUS_ZOMBIE


def test_an_interpreter_that_cannot_serve_is_refused(cli, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path], check=True)
    for python, words in ((tmp_path / "bin" / "python", "has no Gymnasium"), (tmp_path / "none", "cannot run")):
        cli("solve", "--env", "FrozenLake-v1", "--env-python", python).assert_refused(words)
    (next(tmp_path.glob("lib/*/site-packages")) / "gymnasium.py").write_text("__version__ = '0.29.1'")
    cli("solve", "--env", "FrozenLake-v1", "--env-python", tmp_path / "bin" / "python").assert_refused("older than 1.0")
