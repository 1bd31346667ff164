"""Episode ends, spaces, and the logs that are refused."""

import io
import zipfile

import h5py
import numpy as np
import pyarrow.parquet
import pytest
from gymnasium import spaces as gym
from log_checks import endings, warnings

from hytq import files
from hytq.config.request import Config
from hytq.datasets import rows
from hytq.datasets.logs import read_logs
from hytq.datasets.native import write_log
from hytq.errors import InputError
from hytq.spaces import Spaces

SPACES = Spaces(gym.Discrete(9), gym.Discrete(2))
STEPS = {"observations": [0, 1, 2, 3, 4, 5], "actions": [0, 1, 0, 1, 0, 1], "rewards": [1, 2, 3, 4, 5, 6]}
WHOLE = STEPS | {"terminations": [0, 1, 0, 0, 0, 0], "truncations": [0, 0, 0, 0, 0, 1]}


def read(*sources, spaces=SPACES, **settings):
    return read_logs(sources, Config(**settings), spaces)


def test_termination_wins_and_an_open_episode_is_cut_off():
    log = read(STEPS | {"terminals": [0, 1, 0, 0, 0, 0], "timeouts": [0, 1, 0, 1, 0, 0]})
    assert endings(log) == ".T.c.c"
    assert log.transitions.next_observations.ravel().tolist() == [1, 1, 3, 3, 5, 5]
    assert log.transitions.bootstraps.tolist() == [True, True, True, False, True, False]
    for counted in ("1 row with both end flags", "1 episode left open", "2 cut-off rows"):
        assert counted in "\n".join(log.notes)


def test_a_lone_done_is_a_termination_unless_a_time_limit_says_otherwise():
    data = STEPS | {"done": [0, 1, 0, 0, 1, 1]}
    assert endings(read(data)) == ".T..TT"
    assert "--time-limit" in read(data).notes[0]
    assert endings(settled := read(data, time_limit=3)) == ".T..cT"
    assert not warnings(settled)
    with pytest.raises(InputError, match="an episode of 3 steps, over --time-limit 2"):
        read(data, time_limit=2)


def test_time_outs_under_another_name_are_not_passed_over():
    data = STEPS | {"terminals": [0] * 6, "expired": [0, 0, 1, 0, 0, 1]}
    with pytest.raises(InputError, match="give --time-limit 3 if its time-outs are unmarked, or --time-limit 7"):
        read_logs([data], Config(), SPACES, 3)
    log = read_logs([data], Config(time_limit=7), SPACES, 3)
    assert "data: arrays not used: 'expired'" in log.notes
    assert endings(log) == ".....c"
    assert endings(read(data, columns={"truncated": "expired"})) == "..c..c"
    for columns, words in [({"truncated": "expire"}, "no 'expire' array"), ({"timeouts": "expired"}, "FIELD is one")]:
        with pytest.raises(InputError, match=words):
            read(data, columns=columns)


def test_a_running_step_count_is_renumbered_whatever_the_episodes_are_called():
    log = read(WHOLE | {"episode": list("zzaaaa"), "step": range(6)})
    assert log.transitions.steps.tolist() == [0, 1, 2, 3, 0, 1]


def test_the_time_limit_splits_a_log_that_marks_no_time_outs():
    log = read(STEPS | {"terminals": [0, 0, 0, 0, 1, 0]}, time_limit=3)
    assert endings(log) == "..c.Tc"
    assert log.transitions.steps.tolist() == [0, 1, 2, 0, 1, 0]


def test_the_time_limit_leaves_a_log_with_its_own_time_outs_alone():
    assert endings(read(WHOLE, time_limit=2)) == ".T...c"


def test_d3rlpy_1_counts_only_the_last_of_a_run_of_terminals():
    log = read(STEPS | {"terminals": [0, 1, 1, 1, 0, 0], "episode_terminals": [0, 0, 1, 0, 0, 1]})
    assert endings(log) == "..TT.c"


def walks(episodes=20, length=10):
    """Returns the arrays of some episodes in which no observation comes twice. Every other one terminates."""
    seen = np.random.default_rng(0).normal(size=(episodes, length + 1, 2)).cumsum(axis=1).astype(np.float32)
    episode, step = np.divmod(np.arange(episodes * length), length)
    last = step == length - 1
    return {
        "observations": seen[:, :-1].reshape(-1, 2),
        "next_observations": seen[:, 1:].reshape(-1, 2),
        "actions": step % 2,
        "rewards": episode,
        "terminations": last & (episode % 2 == 0),
        "truncations": last & (episode % 2 == 1),
    }


def picked(arrays, rows):
    return {key: array[rows] for key, array in arrays.items()}


@pytest.mark.parametrize(
    "order",
    [np.random.default_rng(1).permutation(200), np.arange(200).reshape(4, 50).T.ravel()],
    ids=["shuffled", "vector"],
)
def test_rows_that_are_out_of_order_are_joined_into_their_episodes(order):
    log = read(picked(walks(), order), spaces=None)
    assert log.transitions.steps.tolist() == list(range(10)) * 20
    assert sorted(log.returns) == list(range(0, 200, 10))
    assert log.transitions.terminated.sum() == 10


def test_a_sample_of_transitions_has_no_returns_and_no_start_states(cli, tmp_path):
    sample = picked(walks(), np.random.default_rng(1).permutation(200)[:80])
    log = read(sample, spaces=None)
    np.testing.assert_array_equal(log.transitions.next_observations, sample["next_observations"])
    np.testing.assert_array_equal(log.transitions.terminated, sample["terminations"])
    assert log.transitions.bootstraps.all()
    assert log.transitions.steps.all()
    write_log(tmp_path / "log.npz", log)
    assert cli("data", "inspect", tmp_path / "log.npz", "--json").json["mean_return"] is None


def test_a_sample_of_transitions_is_refused_where_steps_or_time_outs_matter():
    sample = picked(walks(), np.random.default_rng(1).permutation(200)[:80])
    with pytest.raises(InputError, match="their steps are unknown: add a column 'step'"):
        read(sample, spaces=None, share_steps=False)
    sample["done"] = sample.pop("terminations") | sample.pop("truncations")
    with pytest.raises(InputError, match=r"'done' may hold time-outs.*--column terminated=done"):
        read(sample, spaces=None)


def test_next_observations_that_were_rounded_do_not_look_shuffled():
    arrays = walks()
    log = read(arrays | {"next_observations": arrays["next_observations"].round(2)}, spaces=None)
    assert log.lengths.tolist() == [10] * 20


def unmarked(readings):
    return {"observations": readings, "actions": np.zeros(len(readings)), "rewards": np.ones(len(readings))}


def test_a_log_that_marks_nothing_is_trained_on_only_if_a_flag_says_where_its_episodes_end():
    data = unmarked(np.arange(60) / 8)
    with pytest.raises(InputError, match=r"neither times nor episodes.*--time-limit N.*--step-seconds"):
        read(data, spaces=None, horizon=25)
    assert read(data, spaces=None, horizon=25, step_seconds=1).lengths.tolist() == [25, 25, 10]
    assert read(data, spaces=None, horizon=25, time_limit=20).lengths.tolist() == [20, 20, 20]


def test_a_record_for_calibration_that_marks_nothing_is_one_run_unless_it_shows_a_reset():
    def lengths(readings, horizon):
        return read_logs([unmarked(readings)], Config(horizon=horizon), needs_rewards=False).lengths.tolist()

    rising = np.arange(60) / 8
    step_response = np.round(np.exp(-3 * np.maximum(rising - 2, 0)), 2)
    assert lengths(step_response, 60) == [60]
    assert lengths(rising % 2.5, 20) == [20, 20, 20]
    with pytest.raises(InputError, match="its observation jumps after row 19, as at a reset"):
        lengths(rising % 2.5, 25)


def test_several_logs_are_joined_but_their_episodes_are_not():
    log = read(STEPS | {"terminals": [0] * 6}, WHOLE | {"observations": [7] * 6}, spaces=None)
    assert endings(log) == ".....c.T...c"
    assert log.spaces == Spaces(gym.Discrete(8), gym.Discrete(2))


def test_spaces_come_from_the_metadata_then_the_flags_then_the_values(tmp_path):
    inferred = read(WHOLE, spaces=None)
    assert inferred.spaces == Spaces(gym.Discrete(6), gym.Discrete(2))
    assert "inferred to be Discrete(6)" in "\n".join(inferred.notes)
    assert read(WHOLE, spaces=None, num_states=7, num_actions=4).spaces == Spaces(gym.Discrete(7), gym.Discrete(4))
    assert read(WHOLE | {"observations": np.arange(6) / 2}, spaces=None).spaces.observation.shape == (1,)
    write_log(tmp_path / "known.npz", read(WHOLE))
    declared = read(tmp_path / "known.npz", spaces=None, num_states=7)
    assert declared.spaces == SPACES
    assert "--num-states 7 is ignored" in warnings(declared)[0]
    with pytest.raises(InputError, match=r"declared as Discrete\(9\); expected Discrete\(16\)"):
        read(tmp_path / "known.npz", spaces=Spaces(gym.Discrete(16), gym.Discrete(2)))


def test_a_guessed_space_does_not_bind_a_converted_log(tmp_path):
    write_log(tmp_path / "log.npz", read(WHOLE, spaces=None))
    assert read(tmp_path / "log.npz").spaces == SPACES


def test_continuous_actions_go_to_the_nearest_bin():
    log = read(WHOLE | {"actions": [-2, -1.2, 0.4, 0, 1.1, 2]}, spaces=None, action_bins=3)
    assert log.transitions.actions.tolist() == [0, 0, 1, 1, 2, 2]
    assert "3 of the actions moved" in "\n".join(log.notes)


def test_a_callers_arrays_are_unchanged_and_each_observation_is_held_once():
    seen = np.arange(14, dtype=np.float32).reshape(7, 2)
    data = {key: np.array(value) for key, value in WHOLE.items()} | {"observations": seen[:-1], "next_obs": seen[1:]}
    for array in data.values():
        array.flags.writeable = False
    rows = read(data, spaces=None).transitions
    np.testing.assert_array_equal(rows.next_observations, seen[1:])
    assert len(rows.frames) == len(rows) + (rows.terminated | rows.truncated).sum()


def test_observations_may_be_a_list_of_the_simulators_own():
    space = gym.Tuple([gym.Discrete(3), gym.Dict({"b": gym.Box(0, 1, (2,)), "a": gym.MultiBinary(2)})], seed=0)
    spaces = Spaces(space, gym.Discrete(2))
    seen = [space.sample() for _ in range(6)]
    log = read(WHOLE | {"observations": seen}, spaces=spaces)
    np.testing.assert_array_equal(log.transitions.observations, spaces.columns(seen))


def test_a_hand_made_native_log_needs_no_metadata(tmp_path):
    np.savez(tmp_path / "log.npz", **WHOLE, next_observations=[1, 8, 3, 4, 5, 6], steps=[0, 1, 4, 5, 6, 7])
    log = read(tmp_path / "log.npz")
    assert endings(log) == ".T...c"
    assert log.transitions.steps.tolist() == [0, 1, 4, 5, 6, 7]
    assert log.transitions.bootstraps.all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rewards": [1, 2, np.nan, 4, 5, 6]}, "row 2: 'rewards' is empty or NaN"),
        ({"observations": [0, 1, 2, np.inf, 4, 5]}, "row 3: 'observations' is inf"),
        ({"observations": [0, 1, 2, 3, 9, 5]}, r"row 4: 'observations' is 9; expected an observation in Discrete\(9\)"),
        ({"observations": np.zeros((6, 4))}, r"'observations' has shape \(4,\) a row; expected \(1,\)"),
        ({"observations": [[0], [1, 1], [2], [3], [4], [5]]}, "rows of 'observations' differ in length"),
        ({"observations": list("abcdef")}, "'observations' holds text"),
        ({"actions": [0, 1, 0, 1, 2, 1]}, r"row 4: 'actions' is 2; expected an action in Discrete\(2\)"),
        ({"actions": [0, 0.5, 0, 1, 0, 1]}, "row 1: 'actions' is 0.5"),
        ({"actions": [0, 1]}, "'actions' has 2 rows; expected 6"),
        ({"actions": np.eye(6, 2)}, "'actions' has 2 values a row; expected 1"),
        ({"rewards": 1.0}, "'rewards' is a single value"),
        ({"action_probabilities": np.ones((6, 4)) / 4}, "'action_probabilities' has 4 values a row; expected 2"),
        ({"rewards": None}, "no 'rewards' array"),
        ({"terminations": None, "truncations": None}, "does not say where episodes end"),
        (dict.fromkeys(WHOLE, np.zeros(0)), "holds no steps"),
    ],
)
def test_a_faulty_log_is_refused_with_its_file_and_field(change, message):
    with pytest.raises(InputError, match=f"^data.*{message}"):
        read({key: value for key, value in (WHOLE | change).items() if value is not None})


def test_a_cut_off_or_empty_file_is_refused(cli, tmp_path):
    np.savez(tmp_path / "log.npz", **WHOLE)
    pyarrow.parquet.write_table(pyarrow.table(WHOLE), tmp_path / "log.parquet")
    with h5py.File(tmp_path / "log.h5", "w") as file:
        file.update(WHOLE)
    for path in list(tmp_path.iterdir()):
        assert cli("data", "inspect", path, "--json").json["episodes"] == 2
        path.write_bytes(path.read_bytes()[:-40])
        cli("data", "inspect", path).assert_refused(path.name, "cut off")
        path.write_bytes(b"")
        cli("data", "inspect", path).assert_refused(path.name, "empty")


def test_nothing_is_unpickled(cli, tmp_path):
    class Marker:
        def __reduce__(self):
            return open, (str(tmp_path / "unpickled"), "w")

    pickled = np.array([Marker()] * 6)
    np.savez(tmp_path / "unused.npz", **WHOLE, infos=pickled, metadata=pickled)
    assert cli("data", "inspect", tmp_path / "unused.npz", "--json").json["episodes"] == 2
    np.savez(tmp_path / "used.npz", **WHOLE | {"observations": pickled})
    cli("data", "inspect", tmp_path / "used.npz").assert_refused("'observations' is pickled")
    (tmp_path / "buffer.pkl").write_bytes(pickled.dumps())
    cli("data", "inspect", tmp_path / "buffer.pkl").assert_refused("never unpickles")
    assert not (tmp_path / "unpickled").exists()


def test_too_large_a_log_is_refused_from_its_header(cli, tmp_path):
    with h5py.File(tmp_path / "log.h5", "w") as file:
        for key in WHOLE:
            file.create_dataset(key, (10**12,), "f4", chunks=(1024,))
    cli("data", "inspect", tmp_path / "log.h5").assert_refused("'observations'", "limit is 50,000,000")
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (10**6, 10**6)})
    with zipfile.ZipFile(tmp_path / "log.npz", "w") as archive:
        for key in WHOLE:
            archive.writestr(f"{key}.npy", header.getvalue())
    cli("data", "inspect", tmp_path / "log.npz").assert_refused("'observations'", "limit is 1,000,000,000")


def test_the_limit_covers_all_logs_together(monkeypatch):
    monkeypatch.setattr(rows, "MAX_ROWS", 10)
    with pytest.raises(InputError, match="12 rows; the limit is 10"):
        read(WHOLE, WHOLE)


def test_a_later_version_and_another_kind_of_file_are_refused(tmp_path):
    np.savez(tmp_path / "log.npz", **WHOLE, metadata='{"format": "hytq-log", "version": 99}')
    with pytest.raises(InputError, match=r"version 99.*upgrade"):
        read(tmp_path / "log.npz")
    files.write_arrays(tmp_path / "policy.npz", "policy", {}, {})
    with pytest.raises(InputError, match="hytq-policy file; expected a log"):
        read(tmp_path / "policy.npz")
