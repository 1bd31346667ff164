"""The files of MATLAB, LeRobot, robomimic, NeoRL and Stable-Baselines3, and logs whose time-outs are not marked."""

import json
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
from gymnasium import spaces as gym
from log_checks import endings

from hytq.config.request import Config
from hytq.datasets.logs import read_logs
from hytq.datasets.native import write_log
from hytq.errors import InputError
from hytq.spaces import Spaces

PENDULUM = Spaces(gym.Box(-np.inf, np.inf, (1,)), gym.Box(-2, 2, (1,)))


def seen(log):
    return log.transitions.observations[:, 0].tolist()


def save_as_hdf5(path, variables):
    """Writes MATLAB's version 7.3, in which a matrix is transposed."""

    def write(group, variables):
        for name, value in variables.items():
            if isinstance(value, dict):
                write(group.create_group(name), value)
            else:
                is_text = isinstance(value, str)
                group[name] = np.atleast_2d(np.uint16([*map(ord, value)]) if is_text else value).T
                group[name].attrs["MATLAB_class"] = np.bytes_("char" if is_text else "double")

    with h5py.File(path, "w", userblock_size=512) as file:
        write(file, variables)


T = np.arange(6.0)
PAIR = np.column_stack([T, -T])
MATLAB = {
    "columns": ({"t": T[:, None], "y": PAIR, "u": T[:, None] / 4, "gain": 2.0, "by": "me"}, {}),
    "rows": ({"t": T, "y": PAIR.T, "u": T / 4}, {}),
    "a struct": ({"data": {"time": T, "y": PAIR, "u": T / 4}}, {}),
    "two structs": ({"a": {"y": PAIR, "u": T / 4}, "b": {"u": T}, "tout": T}, {"action": "a.u"}),
    "one matrix": ({"m": np.c_[T, PAIR, T / 4]}, {"time": "m_1", "observation": "m_2,m_3", "action": "m_4"}),
}


@pytest.mark.parametrize("save", [scipy.io.savemat, save_as_hdf5])
@pytest.mark.parametrize("form", MATLAB)
def test_a_mat_files_variables_are_columns(tmp_path, form, save):
    variables, columns = MATLAB[form]
    save(tmp_path / "log.mat", variables)
    config = Config(columns={"observation": "y", "action": "u"} | columns)
    log = read_logs([tmp_path / "log.mat"], config, needs_rewards=False)
    np.testing.assert_array_equal(log.transitions.observations, PAIR)
    assert (log.transitions.actions[:, 0].tolist(), log.step_seconds) == ((T / 4).tolist(), 1)


def test_a_mat_file_with_no_arrays_or_cut_off_is_refused(tmp_path):
    scipy.io.savemat(path := tmp_path / "log.mat", {"name": "a table"})
    with pytest.raises(InputError, match="table2struct"):
        read_logs([path], Config())
    scipy.io.savemat(path, MATLAB["rows"][0])
    for size in (10, 200):
        (tmp_path / "cut.mat").write_bytes(path.read_bytes()[:size])
        with pytest.raises(InputError, match="damaged or cut off"):
            read_logs([tmp_path / "cut.mat"], Config())


def test_a_file_that_matlab_itself_saved_as_hdf5():
    path = Path(scipy.io.matlab.__file__).parent / "tests" / "data" / "testhdf5_7.4_GLNX86.mat"
    if not path.exists():
        pytest.skip("this SciPy comes without its test files")
    config = Config(columns={"observation": "testdouble", "action": "testdouble"}, horizon=9)
    assert seen(read_logs([path], config, needs_rewards=False)) == pytest.approx(np.arange(9) * np.pi / 4)


def test_the_public_drive(public_data):
    config = Config(columns={"observation": "qm", "action": "vir"}, step_seconds=0.001)
    log = read_logs([public_data / "plants" / "emps.mat"], config, needs_rewards=False)
    assert endings(log) == "." * 24_840 + "c"


def lerobot(folder, files, total=5, **columns):
    steps = pd.DataFrame({"episode_index": [0, 0, 0, 1, 1], "frame_index": [0, 1, 2, 0, 1], "next.reward": 1.0})
    steps["observation.state"] = list(np.float32(np.c_[range(5), range(5)]))
    steps["observation.image"] = [{"bytes": b"\x89PNG", "path": "frame.png"}] * 5
    steps = steps.assign(action=[[0.5, 0.25]] * 5, timestamp=steps.frame_index / 10, **columns)
    (folder / "meta").mkdir()
    (folder / "meta" / "info.json").write_text(json.dumps({"fps": 10, "total_frames": total}))
    (folder / "data" / "chunk-000").mkdir(parents=True)
    for name, rows in files.items():
        steps[rows].to_parquet(folder / "data" / "chunk-000" / f"{name}.parquet", index=False)
    return folder


@pytest.mark.parametrize("files", [{"episode_000000": slice(3), "episode_000001": slice(3, 5)}, {"file-000": slice(5)}])
@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({}, "..c.c"),
        ({"next.done": [False, True, True, False, True]}, "..T.T"),
        ({"next.done": [False, False, True, False, True], "next.success": [False, True, True, False, False]}, "..T.c"),
    ],
)
def test_lerobots_folders(tmp_path, files, flags, expected):
    log = read_logs([lerobot(tmp_path, files, **flags)], Config())
    assert (endings(log), seen(log), log.spaces.observation.shape) == (expected, [0, 1, 2, 3, 4], (2,))


def test_a_lerobot_folder_that_lacks_frames_is_refused(tmp_path):
    with pytest.raises(InputError, match="cut off"):
        read_logs([lerobot(tmp_path, {"episode_000000": slice(3)})], Config())


def test_robomimics_demonstrations_go_on_past_their_first_success(tmp_path):
    with h5py.File(path := tmp_path / "demos.hdf5", "w") as file:
        for number, dones in {10: [0, 1, 0], 2: [0, 1, 1, 1]}.items():
            position = number + np.arange(len(dones) + 1.0)[:, None]
            steps = {"obs/eef": position[:-1], "next_obs/eef": position[1:], "rewards": dones, "dones": dones}
            steps |= {"obs/object": -position[:-1], "next_obs/object": -position[1:], "actions": position[1:] / 99}
            file.create_group(f"data/demo_{number}").update(steps)
        file["mask/train"] = [b"demo_2"]
    log = read_logs([path], Config())
    assert (endings(log), seen(log), list(log.spaces.observation)) == (
        "...T..c",
        [2, 3, 4, 5, 10, 11, 12],
        ["eef", "object"],
    )
    log = read_logs([path], Config(columns={"observation": "obs.eef", "next_observation": "next_obs.eef"}))
    assert log.transitions.next_observations.tolist() == [[3], [4], [5], [6], [11], [12], [13]]


@pytest.mark.parametrize("index", [[0, 2], [2], [2, 6]])
def test_neorls_index_starts_each_episode(tmp_path, index):
    steps = {"obs": T[:, None], "next_obs": T[:, None] + 1, "action": T[:, None] / 9, "reward": np.ones((6, 1))}
    np.savez(tmp_path / "log.npz", **steps, done=np.zeros((6, 1)), index=index)
    assert endings(read_logs([tmp_path / "log.npz"], Config())) == ".c...c"


def replay_buffer(size, count):
    """Returns the arrays after `count` steps of two simulators: one times out every 3, and one fails every 2."""
    buffer = {key: np.zeros((size, 2, 1), np.float32) for key in ("observations", "next_observations", "actions")}
    buffer |= {key: np.zeros((size, 2), np.float32) for key in ("rewards", "dones", "timeouts")}
    for step in range(count):
        now = np.array([[1], [101]]) + step
        ends = [step % 3 == 2, step % 2 == 1]
        for array, values in zip(buffer.values(), [now, now + 1, 0.5, 1, ends, [ends[0], 0]], strict=True):
            array[step % size] = values
    return buffer


def test_a_replay_buffer_is_read_simulator_by_simulator_with_its_actions_unscaled(tmp_path):
    np.savez(path := tmp_path / "buffer.npz", **replay_buffer(50, 4))
    log = read_logs([path], Config(), PENDULUM)
    assert (endings(log), seen(log)) == ("..cc.T.T", [1, 2, 3, 4, 101, 102, 103, 104])
    assert (log.transitions.actions == 1).all()
    write_log(tmp_path / "log.npz", read_logs([path], Config()))
    with pytest.raises(InputError, match="may be scaled"):
        read_logs([tmp_path / "log.npz"], Config(), PENDULUM)


def test_a_replay_buffer_that_has_wrapped_round_is_never_paired_across_its_seam():
    buffer = replay_buffer(6, 7)
    assert seen(read_logs([buffer | {"pos": 1}], Config(), PENDULUM))[:6] == [2, 3, 4, 5, 6, 7]
    log = read_logs([buffer], Config(), PENDULUM)
    assert (seen(log)[:6], endings(log)[:6]) == ([7, 2, 3, 4, 5, 6], "c.c..c")


def lone_flag(lengths):
    ends = np.concatenate([np.arange(length) == length - 1 for length in lengths])
    return {"observations": np.zeros(len(ends)), "actions": 0 * ends, "rewards": 1 * ends, "terminals": ends}


@pytest.mark.parametrize("lengths", [[1, 10, 10, 10], [*range(1, 10)] + [1, 2, 3] * 30 + [10] * 6])
def test_a_lone_terminated_that_piles_up_at_one_length_is_settled_or_refused(lengths):
    data = lone_flag(lengths)
    with pytest.raises(InputError, match="--time-limit 10 if those timed out, or --column terminated=terminals"):
        read_logs([data], Config())
    for log in (read_logs([data], Config(time_limit=10)), read_logs([data], Config(), None, 10)):
        assert log.transitions.truncated.sum() == lengths.count(10)
    assert not read_logs([data], Config(columns={"terminated": "terminals"})).transitions.truncated.any()


def test_successors_show_where_unmarked_episodes_end():
    states = np.array([0, 1, 2, 0, 1, 2, 0, 1])
    data = lone_flag([8]) | {"observations": states, "next_observations": states + 1}
    log = read_logs([data], Config(), None, 3)
    assert (endings(log), log.transitions.steps.tolist()) == ("..c..c.T", states.tolist())


def test_probabilities_that_contradict_the_actions_and_a_stray_fraction_are_refused():
    data = lone_flag([30])
    with pytest.raises(InputError, match="gives the logged action no probability"):
        read_logs([data | {"action_probabilities": [[0, 1]] * 30}], Config())
    with pytest.raises(InputError, match="most are whole numbers, but not at row 29"):
        read_logs([data | {"actions": [1] * 29 + [1.1]}], Config())
