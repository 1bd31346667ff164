"""Simulators that break Gymnasium's interface, or use its corners."""

import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import Autoreset, TimeLimit
from playing import play_rows

from hytq import user_code
from hytq.errors import InputError, RunError
from hytq.simulators.description import enforced_limit
from hytq.simulators.make import Simulator

LEVER = f"{Path(__file__).with_name('plants.py')}:Lever"
Lever = user_code.load(LEVER)


def play(simulator, episodes=2):
    return play_rows(simulator, episodes, 3).recorded


@pytest.mark.parametrize("copies", [None, 1])
@pytest.mark.parametrize(
    ("result", "words"),
    [
        ((0, np.nan, False), "terminated is nan"),
        ((0, False, "False"), "truncated is 'False'"),
        ((0, 0.01, False), "terminated is 0.01"),
        ((0, np.array([True, False]), False), "terminated is array"),
        ((1e308, False, False), "range of float32"),
        ("exit", r"tried to end the program: SystemExit: 0 \(plants.py"),
    ],
)
def test_a_step_that_makes_no_sense_is_an_error(result, words, copies):
    with pytest.raises(RunError, match=words):
        play(Simulator(LEVER, {"result": result}, copies=copies))


@pytest.mark.parametrize("true", [True, np.True_, 1, 1.0, np.array([True])], ids=repr)
def test_any_plain_way_to_say_true_ends_an_episode(true):
    assert play(Simulator(LEVER, {"result": (0, true, None)})).terminated.tolist() == [True, True]


def test_an_exit_while_it_is_made_is_refused():
    with pytest.raises(InputError, match="SystemExit"):
        Simulator(lambda: sys.exit(0)).describe()


@pytest.mark.parametrize(("missing", "extra"), [("mujoco", "mujoco"), ("imageio", "mujoco"), ("Box2D", "box2d")])
def test_a_missing_package_names_its_extra(monkeypatch, missing, extra):
    monkeypatch.setitem(sys.modules, missing, None)
    with pytest.raises(InputError, match=rf'pip install "\.\[{extra}\]"'):
        Simulator(lambda: __import__(missing)).describe()


def test_the_lowest_of_nested_time_limits_counts():
    assert enforced_limit(Lever()) is None
    assert enforced_limit(TimeLimit(gymnasium.Wrapper(TimeLimit(Lever(), 7)), 10**9)) == 7
    assert enforced_limit(TimeLimit(gymnasium.make("CartPole-v1"), 900)) == 500


@pytest.mark.parametrize("mode", AutoresetMode)
def test_the_last_observation_is_kept_however_a_vector_form_resets(monkeypatch, mode):
    def vector(num_envs, max_episode_steps):
        limits = [1 + index % 2 for index in range(num_envs)]
        return SyncVectorEnv([lambda limit=limit: TimeLimit(Lever(), limit) for limit in limits], autoreset_mode=mode)

    spec = gymnasium.envs.registration.EnvSpec("Lever-v0", Lever, vector_entry_point=vector)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    assert Simulator(spec.id).vectorised
    rows = play(Simulator(spec.id))
    assert rows.next_observations[:, 0].tolist() == (rows.steps + 1).tolist()


def test_a_wrapper_that_resets_by_itself_adds_no_rows():
    rows = play(Simulator(lambda: Autoreset(TimeLimit(Lever(), 2)), copies=1))
    assert (rows.next_observations[:, 0].tolist(), rows.truncated.tolist()) == ([1, 2] * 2, [False, True] * 2)


def test_actions_take_their_names_from_the_metadata():
    def named(*names):
        return Simulator(type("Named", (Lever,), {"metadata": {"action_names": names}})).describe().spaces

    assert named("wait", "pull").action_names == ("wait", "pull")
    with pytest.raises(InputError, match="each action"):
        named("wait")


def test_mujocos_warnings_are_shown_once_and_leave_no_file(tmp_path, monkeypatch, capfd):
    pytest.importorskip("mujoco")
    monkeypatch.chdir(tmp_path)
    for _ in range(3):
        Simulator("HalfCheetah-v5").make().close()
    assert "".join(capfd.readouterr()).count("settotalmass") <= 1
    assert not list(tmp_path.iterdir())
