"""Logs that are easy to misread are read rightly or refused; and those past a limit are refused unread."""

import gzip
import zipfile

import h5py
import numpy as np
import pytest
from gymnasium import spaces as gym

from hytq.config.request import Config
from hytq.datasets.formats import json_records, text_files
from hytq.datasets.logs import read_logs
from hytq.errors import InputError
from hytq.spaces import Spaces

STEPS = "observation,action,reward"


def table(header, rows):
    return "\n".join([header, *(",".join(map(str, row)) for row in rows)]) + "\n"


def pairs(log):
    rows = log.transitions[np.flatnonzero(log.transitions.bootstraps)]
    return np.column_stack([rows.observations, rows.next_observations]).tolist()


def test_a_lone_done_at_the_simulators_limit_is_a_time_out(read):
    text = table(f"{STEPS},done", [(0, 0, 1, int(h == 2)) for _ in range(4) for h in range(3)] + [(0, 1, 9, 1)])
    rows = read(text, limit=3).transitions
    assert (rows.truncated.sum(), rows.rewards[rows.terminated].tolist()) == (4, [9])
    with pytest.raises(InputError, match="--time-limit 3 if those timed out, or --column terminated=done"):
        read(text)
    assert read(text, columns={"terminated": "done"}).transitions.terminated.sum() == 5


def test_episodes_that_seem_to_end_need_a_flag(read):
    text = table(f"episode,{STEPS}", [(e, h * (1 + e % 2), 0, h) for e in range(8) for h in range(2)])
    with pytest.raises(InputError, match="no 'terminated' flag, yet its episodes end in states"):
        read(text)
    assert read(text, time_limit=2).transitions.truncated.sum() == 8
    with pytest.raises(InputError, match="differ in length"):
        read(table(f"episode,{STEPS}", [(e, e + h / 9, 0, 1) for e in range(6) for h in range(e + 2)]))


def test_a_time_that_nobody_named_turns_the_rows_round_and_cuts_at_gaps(read):
    minutes = [*range(10), *range(15, 25)]
    rows = [(f"2024-01-01 10:{minute:02}", minute, 0, 0) for minute in minutes]
    for ordered in (rows, rows[::-1]):
        log = read(table(f"Timestamp,{STEPS}", ordered), horizon=50)
        assert pairs(log) == [[minute, minute + 1] for minute in minutes if minute not in (9, 24)]


@pytest.mark.parametrize(
    "times",
    [
        [
            f"Sun Mar 31 2024 {clock} (Europe)"
            for clock in ("02:58:00 GMT+0200", "02:59:00 GMT+0200", "04:00:00 GMT+0300")
        ],
        ["31 Dec 23:58", "31 Dec 23:59", "1 Jan 00:00"],
        ["28 Feb 23:58", "28 Feb 23:59", "1 Mar 00:00"],
        ["2024013122", "2024013123", "2024020100"],
        ["095958", "095959", "100000"],
        ["2358", "2359", "0000"],
        ["0 days 23:59:58", "0 days 23:59:59", "1 days 00:00:00"],
    ],
)
def test_times_as_they_are_written(read, times):
    log = read(table(f"t,{STEPS}", [(time, at, 0, 0) for at, time in enumerate(times)]), columns={"time": "t"})
    assert pairs(log) == [[0, 1], [1, 2]]


def test_a_code_for_a_missing_reading_is_a_bad_row(read):
    text = table(f"{STEPS},terminated", [(value, 0, 0, 0) for value in (20.5, 21, -9999, 22, 21.5)])
    with pytest.raises(InputError, match="line 4: 'observation' is -9999, a usual code for a missing reading"):
        read(text)
    assert pairs(read(text, skip_bad_rows=True)) == [[20.5, 21], [22, 21.5]]
    assert len(pairs(read(text, spaces=Spaces(gym.Box(-1e4, 1e4), gym.Discrete(2))))) == 4


def test_rewards_that_float32_would_level_are_refused(read):
    with pytest.raises(InputError, match="'reward' varies by 3 around 1e"):
        read(table(f"{STEPS},terminated", [(0, 0, 100_000_000, 1), (0, 1, 100_000_003, 1)]))


def test_old_d3rlpy_rewards_go_back_a_row(tmp_path):
    with h5py.File(tmp_path / "old.h5", "w") as file:
        file.update(observations=np.float32([[0], [1], [2]]), actions=[1, 0, 0], rewards=[0.0, 5, 7])
        file.update(terminals=[0, 0, 1], episode_terminals=[0, 0, 1], discrete_action=True)
    rows = read_logs([tmp_path / "old.h5"], Config()).transitions
    assert (rows.actions.tolist(), rows.rewards.tolist(), rows.terminated.tolist()) == ([1, 0], [5, 7], [False, True])


@pytest.mark.parametrize(("last", "problem"), [("x,0,0,1,c", "line 5: 'observation'"), ("1,0", "line 5 has 2 cells")])
def test_an_error_names_its_line_after_a_cell_of_several(read, last, problem):
    with pytest.raises(InputError, match=problem):
        read(f'{STEPS},terminated,remark\n0,0,0,0,"a\nb\nc"\n{last}\n')


@pytest.mark.parametrize(
    ("name", "text", "problem"),
    [
        ("log.jsonl", '{"observation":' + "[" * 100_000 + "]" * 100_000 + "}\n{}\n", "nested too deep"),
        ("log.json", "[\n" * 100_000, "nested too deep"),
        ("log.csv", table(",".join(f"observation_{at}" for at in range(100_000)), [[0] * 100_000]), "100,000 columns"),
        ("log.csv.gz", gzip.compress(table(STEPS, [(0, 0, 0)] * 200_001).encode()), "over 200,000 lines"),
        ("log.json.gz", gzip.compress(b"[" + b"{}," * 200_001), "over 200,000 objects"),
    ],
    ids=range(5),
)
def test_a_file_past_a_limit_is_refused(read, monkeypatch, name, text, problem):
    for reader in (text_files, json_records):
        monkeypatch.setattr(reader, "MAX_ROWS", 200_000)
    with pytest.raises(InputError, match=problem):
        read(text, name)


@pytest.mark.parametrize("key", ["actions", "metadata"])
def test_an_npz_that_claims_huge_text_is_refused_unread(tmp_path, key):
    arrays = {"observations": [0], "actions": [0], "rewards": [0]}
    np.savez(tmp_path / "log.npz", **{name: array for name, array in arrays.items() if name != key})
    with zipfile.ZipFile(tmp_path / "log.npz", "a") as archive, archive.open(f"{key}.npy", "w") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<U500000000", "fortran_order": False, "shape": (1,)})
    with pytest.raises(InputError, match="the limit is"):
        read_logs([tmp_path / "log.npz"], Config())


def test_a_quote_that_is_left_open_does_not_swallow_the_rows_below(read):
    with pytest.raises(InputError, match="a cell of 'remark' holds whole rows"):
        read(f'{STEPS},terminated,remark\n0,0,0,0,"a\n1,0,0,0,b\n2,0,0,1,c\n')


def test_times_in_an_array_of_one_column_are_read():
    rows = np.arange(60.0)
    data = {"observations": rows + 0.5, "actions": 0 * rows, "rewards": 0 * rows, "time": 10 * rows[:, None]}
    assert pairs(read_logs([data], Config(step_seconds=20))) == [[row + 0.5, row + 2.5] for row in range(0, 58, 2)]


def test_deep_toml_is_refused(cli, tmp_path):
    (tmp_path / "deep.toml").write_text("data = " + "[" * 100_000 + "]" * 100_000)
    cli("train", "--config", tmp_path / "deep.toml", "--out", tmp_path / "run").assert_refused("deep.toml")
