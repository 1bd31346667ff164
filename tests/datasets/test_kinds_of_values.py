"""Masks, names and continuous values as actions; bytes and doubles as observations."""

import json
from dataclasses import replace
from pathlib import Path

import gymnasium
import h5py
import numpy as np
import pytest
from gymnasium import spaces as gym
from log_checks import said

from hytq.config.request import Config
from hytq.datasets.logs import read_logs
from hytq.datasets.native import write_log
from hytq.errors import InputError
from hytq.spaces import Spaces

MASKED = """observation,action,reward,terminated,truncated,action_mask_0,action_mask_1,action_mask_2
0,0,1,0,0,1,0,0
1,1,1,1,0,1,1,0
2,1,1,0,0,0,1,0
3,0,1,0,1,1,0,1
"""
NAMED = "observation,action,reward,terminated\n0,wait,0,0\n1,Repair,0,0\n2, wait,0,0\n1,repair,0,1\n"


def of_arrays(spaces=None, settings=None, **given):
    count = len(given.get("actions", given.get("observations")))
    ends = np.arange(count) == count - 1
    arrays = {"observations": np.zeros(count), "actions": np.zeros(count), "rewards": np.zeros(count)}
    return read_logs([arrays | {"terminations": ends} | given], Config(**settings or {}), spaces)


def test_masks_come_from_the_row_and_the_following_row(read):
    log = read(MASKED, action_mask=True)
    assert log.spaces == Spaces(gym.Discrete(4), gym.Discrete(3), masked=True)
    assert log.transitions.extras["mask"].tolist() == [[1, 0, 0], [1, 1, 0], [0, 1, 0], [1, 0, 1]]
    assert log.transitions.extras["next_mask"].tolist() == [[1, 1, 0], [1, 1, 1], [1, 0, 1], [1, 1, 1]]


def test_with_no_action_mask_masks_change_nothing_but_a_note(read):
    log = read(MASKED.replace("1,0,1\n", "x,,\n"), action_mask=False)
    assert (log.transitions.extras, log.spaces) == ({}, Spaces(gym.Discrete(4), gym.Discrete(2)))
    assert said(log, "does not keep to masks")
    assert not said(log, "warning")


def test_a_log_with_no_masks_is_refused_where_they_are_kept_to(read):
    with pytest.raises(InputError, match="log the masks, or give --no-action-mask"):
        read(MASKED.replace("action_mask", "other"), spaces=Spaces(gym.Discrete(4), gym.Discrete(3), masked=True))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("2,1,1,0,0", "2,0,1,0,0", "line 4: 'action' is 0, which the row's mask forbids"),
        ("0,1,0\n3", "0,2,0\n3", "line 4: 'action_mask_1' is 2; expected true or false"),
        ("action_mask_2", "other", "has 2 values a row; expected 3"),
    ],
)
def test_a_faulty_mask_is_refused(read, old, new, message):
    with pytest.raises(InputError, match=message):
        read(MASKED.replace(old, new), spaces=Spaces(gym.Discrete(4), gym.Discrete(3)), action_mask=True)


def test_a_successor_whose_mask_is_unknown_is_not_maximised_over():
    steps = {"observations": [0, 1, 5], "next_observations": [1, 2, 6], "action_masks": [[1, 0], [1, 1], [1, 0]]}
    rows = of_arrays(None, {"action_mask": True}, **steps).transitions
    assert rows.bootstraps.tolist() == [True, False, True]
    rows = of_arrays(None, {"action_mask": True}, **steps, next_action_masks=[[1, 1], [0, 1], [0, 0]]).transitions
    assert (rows.bootstraps.all(), rows.extras["next_mask"].tolist()) == (True, [[1, 1], [0, 1], [1, 1]])


def test_each_component_of_an_action_may_have_its_own_mask():
    spaces = Spaces(gym.Discrete(1), gym.MultiDiscrete([2, 3]), masked=True)
    log = of_arrays(spaces, actions=[[1, 2]], action_masks=[[0, 1, 1, 0, 1]])
    assert log.transitions.extras["mask"].tolist() == [[0, 0, 0, 1, 0, 1]]


def test_collect_keeps_to_taxis_masks_and_logs_them(cli, tmp_path):
    taxi = max(name for name in gymnasium.registry if name.startswith("Taxi"))
    command = ("data", "collect", "--env", taxi, "--episodes", 3, "--horizon", 30, "--out", tmp_path / "log.npz")
    assert "keeping to the actions" in cli(*command).err
    rows = read_logs([tmp_path / "log.npz"], Config(action_mask=True)).transitions
    env = gymnasium.make(taxi).unwrapped
    for name, states in (("mask", rows.observations), ("next_mask", rows.next_observations)):
        np.testing.assert_array_equal(rows.extras[name], [env.action_mask(int(state)) for state in states[:, 0]])
    mask = rows.extras["mask"]
    np.testing.assert_allclose(rows.action_probabilities, mask / mask.sum(axis=1, keepdims=True))
    assert "of the 6 actions, fewest" in cli("data", "inspect", tmp_path / "log.npz", "--action-mask").out


def test_with_no_simulator_names_are_numbered_by_alphabet_and_shown(read, cli, tmp_path):
    log = read(NAMED)
    assert (log.spaces.action_names, log.transitions.actions.tolist()) == (("repair", "wait"), [1, 0, 1, 0])
    assert said(log, "numbered from 0 as 'repair', 'wait'")
    assert "repair: 2  wait: 2" in cli("data", "inspect", tmp_path / "log.csv").out
    assert of_arrays(actions=np.array(["n", "s", "none"])).spaces.action_names == ("n", "none", "s")


def test_one_name_typed_in_two_ways_is_one_action_or_is_refused():
    assert of_arrays(actions=["arrêt", "ARRE\u0302T", "go  on", "go on"]).spaces.num_actions == 2
    with pytest.raises(InputError, match=r"holds both 'repair' and 'repair\.'.*--column action_names="):
        of_arrays(actions=["repair", "repair.", "wait"])
    assert not said(of_arrays(actions=["order_ten_1", "order_ten_2", "left", "right"]), "warning")


def test_a_simulators_numbers_are_never_guessed_from_names(read, tmp_path):
    unnamed = Spaces(gym.Discrete(3), gym.Discrete(3, start=5))
    named = replace(unnamed, action_names=("wait", "replace", "repair"))
    write_log(converted := tmp_path / "log.npz", read(NAMED))
    for source in (tmp_path / "log.csv", converted):
        with pytest.raises(InputError, match=r"holds names \('repair', 'wait'\).*--column action_names="):
            read_logs([source], Config(), unnamed)
        for spaces, columns in [(named, {}), (unnamed, {"action_names": "wait, replace, repair"})]:
            log = read_logs([source], Config(columns=columns), spaces)
            assert (log.spaces, log.transitions.actions.tolist()) == (named, [0, 2, 0, 2])
    write_log(converted, log)
    assert read_logs([converted], Config(), unnamed).spaces == named


def test_a_converted_logs_masks_follow_its_names(read, tmp_path):
    write_log(tmp_path / "log.npz", read(MASKED, action_mask=True, columns={"action_names": "a,b,c"}))
    spaces = Spaces(gym.Discrete(4), gym.Discrete(3), masked=True, action_names=("c", "a", "b"))
    rows = read_logs([tmp_path / "log.npz"], Config(), spaces).transitions
    assert (rows.actions.tolist(), rows.extras["mask"][1].tolist()) == ([1, 2, 2, 1], [0, 1, 1])


def test_known_names_win_over_words_for_flags(read):
    text = "observation,action,reward,terminated\n0,yes,0,0\n1,no,0,1\n"
    assert read(text).transitions.actions.tolist() == [1, 0]
    assert read(text, columns={"action_names": "yes,no"}).transitions.actions.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("text", "names", "message"),
    [
        (NAMED, "wait,fix", "line 3: 'action' is 'Repair'; expected one of 'wait', 'fix'"),
        (NAMED, "wait,Wait", "a different name for each action"),
        (NAMED, "wait,repair,sell", r"3 actions are named .* Discrete\(2\) has 2"),
        (NAMED.replace("Repair", "Bad Input"), "wait,repair", "line 3: 'action' is empty or NaN; expected an action's"),
    ],
)
def test_faulty_names_are_refused(read, text, names, message):
    with pytest.raises(InputError, match=message):
        read(text, spaces=Spaces(gym.Discrete(3), gym.Discrete(2)), columns={"action_names": names})


def test_continuous_actions_are_inferred_with_their_shape_and_range():
    actions = np.array([[[0.1, 5], [-3, 7]], [[0.7, 5], [40, 7.5]]])
    log = of_arrays(actions=actions)
    assert log.spaces.action == gym.Box(*np.float32([actions.min(axis=0), actions.max(axis=0)]))
    np.testing.assert_array_equal(log.transitions.actions, np.float32(actions).reshape(2, 4), strict=True)
    assert not said(log, "warning")
    assert of_arrays(actions=[-1.0, 1.0]).spaces.action == gym.Discrete(3, start=-1)
    assert said(of_arrays(actions=[0, 1, 1.5, 1]), "most are whole numbers, but not at row 2")
    assert said(of_arrays(actions=[[0, 50], [99, 100]]), "span over 4,096 values: read as continuous")


def test_only_rounding_may_pass_a_simulators_bounds():
    spaces = Spaces(gym.Discrete(1), gym.Box(0, 0.7, (1,)))
    assert not said(of_arrays(spaces, actions=[0.7, 0]), "warning")
    log = of_arrays(spaces, actions=[0.3, 0.705])
    assert log.transitions.actions.max() == np.float32(0.7)
    assert said(log, "clipped 1 action to the bounds, by up to 0.005, first at row 1")
    with pytest.raises(InputError, match=r"row 1: 'actions' is 70; expected an action in Box\(0.0, 0.7"):
        of_arrays(spaces, actions=[0.3, 70])


def minari(folder, action_space, actions, **infos):
    count = len(actions)
    (folder / "data").mkdir()
    seen = {"type": "Box", "dtype": "float64", "shape": [2], "low": [-np.inf] * 2, "high": [np.inf] * 2}
    metadata = {"observation_space": json.dumps(seen), "action_space": json.dumps(action_space)}
    (folder / "data" / "metadata.json").write_text(json.dumps(metadata))
    with h5py.File(folder / "data" / "main_data.hdf5", "w") as file:
        steps = {"observations": np.ones((count + 1, 2)), "actions": actions, "rewards": np.ones(count)}
        steps |= {"terminations": np.zeros(count, bool), "truncations": np.arange(count) == count - 1}
        file.create_group("episode_0").update(steps | {f"infos/{key}": values for key, values in infos.items()})
    return folder


@pytest.mark.parametrize("bound", [1, np.inf])
def test_a_minari_log_with_28_actions_that_pass_their_bounds(cli, tmp_path, bound):
    actions = np.random.default_rng(0).normal(size=(9, 28)).astype(np.float32)
    space = {"type": "Box", "dtype": "float32", "shape": [28], "low": [-bound] * 28, "high": [bound] * 28}
    result = cli("data", "inspect", minari(tmp_path, space, actions))
    assert "action 11" in result.out
    assert "16 more" in result.out
    assert ("clipped 9 actions" in result.err) == (bound == 1)
    assert cli("data", "convert", tmp_path, "--out", tmp_path / "log.npz").status == 0
    np.testing.assert_array_equal(np.load(tmp_path / "log.npz")["actions"], actions.clip(-bound, bound))


def test_minaris_infos_give_masks(tmp_path):
    minari(tmp_path, {"type": "Discrete", "n": 2, "start": 0}, [0, 1], action_mask=np.int8([[1, 0], [1, 1], [0, 1]]))
    extras = read_logs([tmp_path], Config()).transitions.extras
    assert (extras["mask"].tolist(), extras["next_mask"].tolist()) == ([[1, 0], [1, 1]], [[1, 1], [0, 1]])


def test_collect_logs_continuous_actions_in_the_simulators_units(cli, tmp_path):
    (tmp_path / "rule.py").write_text("def push(observation):\n    return [observation[0]]\n")
    command = ("data", "collect", "--env", "Pendulum-v1", "--episodes", 4, "--out", out := tmp_path / "log.npz")
    assert cli(*command).status == 0
    actions = np.load(out)["actions"]
    assert actions.shape == (800, 1)
    assert -2 <= actions.min() < -1.9 < 1.9 < actions.max() <= 2
    assert cli(*command, "--policy", f"{tmp_path}/rule.py:push", "--exploration", 0.25, "--overwrite").status == 0
    log = np.load(out)
    assert (log["actions"][:, 0] == log["observations"][:, 0]).mean() == pytest.approx(0.75, abs=0.05)
    assert "action_probabilities" not in log


@pytest.mark.parametrize("kind", [np.uint8, bool])
@pytest.mark.parametrize("in_dict", [False, True])
def test_frames_of_bytes_stay_bytes(tmp_path, kind, in_dict):
    screen = np.random.default_rng(0).integers(2, size=(5, 8, 8, 3)).astype(kind)
    speed = np.arange(5) / 4
    log = of_arrays(actions=np.zeros(5), observations={"screen": screen, "speed": speed} if in_dict else screen)
    write_log(tmp_path / "log.npz", log)
    stored = np.load(tmp_path / "log.npz")
    assert sum(stored[key].nbytes for key in stored if key.startswith("observations")) == 5 * (192 + 4 * in_dict)
    again = read_logs([tmp_path / "log.npz"], Config())
    assert again.transitions.frames.nbytes == 6 * (192 + 4 * in_dict)
    seen = again.spaces.observations(again.transitions.observations)
    np.testing.assert_array_equal(seen["screen"] if in_dict else seen, screen, strict=True)


def test_values_that_are_no_bytes_are_not_cut_to_bytes():
    with pytest.raises(InputError, match=r"row 1: 'observations' is 0 0.5; expected an observation in Box\(0, 255"):
        of_arrays(Spaces(gym.Box(0, 255, (2,), np.uint8), gym.Discrete(1)), observations=[[0, 255], [0, 0.5]])


def test_a_meter_reading_keeps_its_signal(read, tmp_path):
    readings = [1.7e9 + step / 4 for step in range(4)]
    text = "meter,level,action,reward,terminated\n" + "\n".join(f"{meter},0.1,0,0,1" for meter in readings)
    columns = {"observation": "level,meter"}
    write_log(tmp_path / "log.npz", read(text, columns=columns))
    assert read_logs([tmp_path / "log.npz"], Config()).transitions.observations[:, 1].tolist() == readings
    double, single = (Spaces(gym.Box(0, 2e9, (2,), kind), gym.Discrete(1)) for kind in (np.float64, np.float32))
    assert read(text, spaces=double, columns=columns).transitions.observations[:, 1].tolist() == readings
    assert said(read(text, spaces=single, columns=columns), "'meter' is near 1.7e+09, where the space's float32")
    assert read(text.replace("1700000000", "17"), columns=columns).spaces.dtype == np.float32


@pytest.mark.parametrize("name", ["box", "tuple", "binned"])
def test_a_version_1_log_opens_whole(name):
    path = Path(__file__).parents[1] / "fixtures" / "logs" / f"{name}.npz"
    stored = np.load(path)
    log = read_logs([path], Config())
    metadata = json.loads(str(stored["metadata"]))
    rows = log.transitions
    assert (metadata["version"], log.spaces.to_json(), log.notes) == (1, metadata["spaces"], [])
    np.testing.assert_array_equal(log.spaces.simulator_actions(rows.actions), stored["actions"])
    for key in ("observations", "next_observations", "rewards", "steps", "action_probabilities"):
        np.testing.assert_array_equal(getattr(rows, key), stored[key], strict=True)
