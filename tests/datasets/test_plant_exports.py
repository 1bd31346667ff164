"""Logs of a system that just runs on: times, outages, bad cells, no episodes and no rewards."""

import json
from datetime import datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces as gym
from log_checks import said

from hytq.config.request import Config
from hytq.datasets.logs import read_logs
from hytq.errors import InputError
from hytq.spaces import Spaces

TIME = {"time": "when"}
START = datetime(2024, 2, 1, 23, 30)
# Five rows over midnight, an outage of ten hours, and three more.
MOMENTS = [START + timedelta(minutes=10 * step) for step in (0, 1, 2, 3, 4, 64, 65, 66)]


def table(times, order=slice(None)):
    """Returns a CSV with these times, in which row i observes i + 0.5."""
    rows = [f'"{time}",{row + 0.5},{row % 2},1' for row, time in enumerate(times)]
    return "\n".join(["when,observation,action,reward", *np.array(rows)[order]])


def pairs(log):
    """Returns each transition as the two rows that it joins."""
    rows = log.transitions[log.transitions.bootstraps & ~log.transitions.terminated]
    return [
        (int(now), int(then)) for now, then in zip(rows.observations[:, 0], rows.next_observations[:, 0], strict=True)
    ]


def chain(*segments):
    return [(row, row + 1) for segment in segments for row in segment[:-1]]


def epoch(moment):
    return int(moment.replace(tzinfo=timezone.utc).timestamp())


SPELLINGS = {
    "iso": datetime.isoformat,
    "iso with a fraction and Z": "{:%Y-%m-%dT%H:%M:%S.%f}Z".format,
    "an offset": "{:%Y-%m-%d %H:%M:%S}-03:30".format,
    "a zone's name": "{:%Y/%m/%d %H:%M} CET".format,
    "compact": "{:%Y%m%dT%H%M%S}".format,
    "digits": "{:%Y%m%d%H%M%S}".format,
    "day first": "{:%d/%m/%Y %H:%M}".format,
    "dots and two digits": "{:%d.%m.%y %H:%M:%S}".format,
    "month first": "{:%m/%d/%Y %I:%M:%S %p}".format,
    "a month's name": "{:%d-%b-%y %H:%M:%S}".format,
    "in words": "{:%a, %B %d, %Y %H:%M}".format,
    "a clock alone": "{:%H:%M}".format,
    "epoch seconds": epoch,
    "epoch milliseconds": lambda moment: epoch(moment) * 1000,
    "epoch nanoseconds": lambda moment: epoch(moment) * 10**9,
    "a spreadsheet's days": lambda moment: f"{epoch(moment) / 86400 + 25569:.6f}".replace(".", ","),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_rows_are_never_paired_across_an_outage(read, spelling):
    log = read(table(map(SPELLINGS[spelling], MOMENTS)), columns=TIME)
    assert pairs(log) == chain(range(5), range(5, 8))
    assert log.transitions.steps.tolist() == [0, 1, 2, 3, 4, 0, 1, 2]
    assert said(log, "1 gap in 'when'")
    assert said(log, "after line 6")


@pytest.mark.parametrize("order", [[7, 6, 5, 4, 3, 2, 1, 0], [3, 6, 0, 5, 1, 7, 4, 2], [0, 1, 2, 3, 2, 3, 4, 5, 6, 7]])
def test_rows_are_put_in_order_and_overlaps_dropped(read, order):
    log = read(table(MOMENTS, order), columns=TIME)
    assert pairs(log) == chain(range(5), range(5, 8))
    assert said(log, "longest of 10:00:00")


def test_times_in_other_containers(read, tmp_path):
    frame = pd.DataFrame({"when": MOMENTS, "observation": np.arange(8) + 0.5, "action": 0, "reward": 1})
    frame.to_parquet(tmp_path / "log.parquet")
    frame.to_json(tmp_path / "log.jsonl", orient="records", lines=True, date_format="iso", date_unit="s")
    np.savez(tmp_path / "log.npz", **frame)
    files = [tmp_path / f"log.{kind}" for kind in ("parquet", "jsonl", "npz")]
    for source in [*files, frame, frame.set_index("when").tz_localize("Europe/Oslo"), frame.to_dict("list")]:
        assert pairs(read_logs([source], Config(columns=TIME))) == chain(range(5), range(5, 8))
    apart = frame.assign(day=frame.when.dt.strftime("%d.%m.%Y"), clock=frame.when.dt.time).to_csv()
    assert pairs(read(apart, columns={"time": "day,clock"})) == chain(range(5), range(5, 8))


def test_jitter_is_no_gap_but_one_lost_sample_is(read):
    log = read(table([0, 61, 119, 182, 300, 359, 365, 421]), columns=TIME)
    assert pairs(log) == chain(range(4), range(4, 6), range(6, 8))


def test_named_episodes_keep_their_own_clocks_and_count_the_steps_that_they_miss(read):
    rows = [("b", 0, 5), ("a", 0, 0), ("b", 1, 6), ("a", 4, 3), ("a", 1, 1), ("a", 5, 4)]
    text = "episode,when,observation,action,reward\n" + "\n".join(f"{a},{b},{c},0,0" for a, b, c in rows)
    log = read(text, columns=TIME)
    assert pairs(log) == [(0, 1), (3, 4), (5, 6)]
    assert log.transitions.steps.tolist() == [0, 1, 4, 5, 0, 1]
    with pytest.raises(InputError, match=r"repeats the time at line 2; .*--column episode=NAME"):
        read(text.replace("episode", "unit"), columns=TIME)


AUTUMN = pd.date_range("2024-10-26 23:00", periods=10, freq="20min", tz="UTC").tz_convert("Europe/Berlin")


@pytest.mark.parametrize("times", [AUTUMN, AUTUMN.tz_localize(None), AUTUMN[::3].tz_localize(None)])
@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1)])
def test_a_repeated_hour_is_settled_by_offsets_or_by_the_files_order(read, times, order):
    log = read(table(times, order), columns=TIME)
    assert pairs(log) == chain(range(len(times)))
    assert said(log, "clock change") == (times.tz is None)


@pytest.mark.parametrize("jitter", [0, 1])
def test_a_repeated_hour_that_the_file_cannot_settle_is_named(read, jitter):
    times = AUTUMN.tz_localize(None) + pd.to_timedelta(np.arange(10) * jitter, "s")
    text = table(times, times.argsort(kind="stable"))
    with pytest.raises(InputError, match=r"line 6: 'when' repeats the time at line 5; .*clock change.*--skip-bad-rows"):
        read(text, columns=TIME)
    assert pairs(read(text, columns=TIME, skip_bad_rows=True)) == chain(range(3))


def test_dates_that_read_both_ways_are_refused_only_if_it_matters(read):
    with pytest.raises(InputError, match=r"line 2: 'when' is '01/02/2024 08:00', which could be day first or month"):
        read(table(f"{day}/2024 0{hour}:00" for day in ("01/02", "02/01") for hour in (8, 9)), columns=TIME)
    assert pairs(read(table(f"01/02/2024 0{hour}:00" for hour in range(3)), columns=TIME)) == chain(range(3))
    log = read(table(f"{day}/2024 0{hour}:00" for day in ("01/13", "02/01") for hour in (8, 9)), columns=TIME)
    assert said(log, "read month first")


@pytest.mark.parametrize("cell", ["soon", "2024-02-30 10:00", "", "7"])
def test_a_bad_time_is_refused_or_skipped(read, cell):
    text = table([*MOMENTS[:2], cell, *MOMENTS[3:5]])
    with pytest.raises(InputError, match=r"line 4: 'when' is .*--skip-bad-rows"):
        read(text, columns=TIME)
    assert pairs(read(text, columns=TIME, skip_bad_rows=True)) == [(0, 1), (3, 4)]


@pytest.mark.parametrize(("name", "times"), [("when", MOMENTS), ("Time (s)", range(8)), ("TimeStamp", range(8))])
def test_a_column_that_is_named_as_a_time_or_holds_dates_is_used(read, name, times):
    log = read(table(times).replace("when", name), time_limit=8)
    assert said(log, f"{name!r} is read as the time")
    assert not said(log, "columns not used")
    assert not said(read(table(range(8)), time_limit=8), "is read as the time")


def test_a_time_with_no_values_is_an_outage_even_where_times_are_not_read(read):
    text = table(MOMENTS[:5]).replace("2.5,0,1", ",,").replace("\n", "\n,,,\n")
    frame = pd.DataFrame({"observation": [0.5, 1.5, None, 3.5, 4.5]}, MOMENTS[:5]).eval("action = 0 * observation")
    for log in (read(text, horizon=9), read_logs([frame], Config(horizon=9), needs_rewards=False)):
        assert pairs(log) == [(0, 1), (3, 4)]
        assert said(log, "1 for a time with no values")


def test_a_log_with_no_episodes_is_cut_at_the_horizon(read):
    log = read(table(MOMENTS), columns=TIME, limit=2)
    assert log.transitions.steps.tolist() == [0, 1, 0, 1, 0, 0, 1, 0]
    assert log.transitions.truncated.tolist() == [0, 1, 0, 1, 1, 0, 1, 1]
    assert pairs(log) == chain(range(5), range(5, 8))  # the times show that the cuts are no resets
    numbered = read(table(range(100, 108)).replace("when", "step"), horizon=3)
    assert (numbered.transitions.steps.tolist(), pairs(numbered)) == ([0, 1, 2, 0, 1, 2, 0, 1], chain(range(8)))
    blind = read(table(range(8)), horizon=3, limit=5, step_seconds=1, columns={"time": "none"})
    assert pairs(blind) == chain(range(3), range(3, 6), range(6, 8))
    assert said(blind, "neither times nor episodes")
    with pytest.raises(InputError, match=r"does not say where episodes end.*--time-limit N"):
        read(table(range(8)))


FAULTS = {
    "a historian's word": ('"3",3.5,1,1', '"3",Bad Input,1,1'),
    "a spreadsheet's error": ('"3",3.5,1,1', '"3",3.5,#N/A,1'),
    "an empty cell": ('"3",3.5,1,1', '"3",3.5,1,'),
    "infinity": ('"3",3.5,1,1', '"3",3.5,1,inf'),
    "a short line": ('"3",3.5,1,1', '"3",3.5'),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("settings", [{"columns": TIME}, {"time_limit": 8}, {"horizon": 8, "needs_rewards": False}])
def test_a_bad_row_is_refused_with_the_flag_that_drops_it(read, fault, settings):
    text = table(range(8)).replace(*FAULTS[fault])
    with pytest.raises(InputError, match=r"line 5.*--skip-bad-rows"):
        read(text, **settings)
    log = read(text, skip_bad_rows=True, **settings)
    assert pairs(log) == chain(range(3), range(4, 8))
    assert said(log, "skipped 1 bad row")
    assert said(log, "first at line 5")


def test_skipped_rows_are_counted_by_column_and_leave_the_steps_as_they_were(read):
    lines = ["a,Bad Input,Bad Input,Bad Input,Bad Input", 'a,"[1, 0]",0,0,0', "a,I/O Timeout,0,0,0", 'a,"[3, 0]",0,0,0']
    lines += ['a,"[4, 0]",0,0,1', 'b,"[5]",0,0,0', 'b,"[6, 0]",0,0,0', ',"[7, 0]",0,0,0', 'b,"[8, 0]",0,0,0']
    log = read("\n".join(["episode,observation,action,reward,terminated", *lines]), skip_bad_rows=True)
    assert log.transitions.steps.tolist() == [1, 3, 4, 1, 3]
    assert pairs(log) == [(3, 4)]
    assert said(log, "skipped 4 bad rows (2 for 'observation', 1 for")
    with pytest.raises(InputError, match=r"leaves no row \(8 for 'reward'\)"):
        read(table(range(8)).replace(",1\n", ",x\n") + "x", skip_bad_rows=True, time_limit=8)


def test_a_broken_json_line_and_a_nan_in_arrays_are_skipped_too(read):
    lines = [json.dumps({"observation": row + 0.5, "action": 0, "reward": 1}) for row in range(5)]
    lines[2] = lines[2][:-4]
    assert pairs(read("\n".join(lines), "log.jsonl", skip_bad_rows=True, time_limit=9)) == [(0, 1), (3, 4)]
    arrays = {"observations": np.array([0.5, 1.5, np.nan, 3.5, 4.5]), "actions": np.zeros(5), "rewards": np.ones(5)}
    assert pairs(read_logs([arrays], Config(skip_bad_rows=True, time_limit=9))) == [(0, 1), (3, 4)]


UNPAID = "episode,observation,action,terminated\na,1,-1,0\na,2,1,0\na,4,,\nb,7,0,1\n"
SPACES = Spaces(gym.Box(0, 9, (1,)), gym.Discrete(3, start=-1))


@pytest.fixture
def reward(tmp_path):
    def write(expression):
        (tmp_path / "pay.py").write_text(
            f"def pay(seen, taken, after):\n    print('paying')\n    return {expression}\n"
        )
        return f"{tmp_path}/pay.py:pay"

    return write


def test_rewards_are_computed_from_the_simulators_own_values(read, reward):
    log = read(UNPAID, spaces=SPACES, reward=reward("10 * seen[:, 0] + taken"))
    assert log.transitions.rewards.tolist() == [9, 21, 70]
    assert not said(log, "warning")
    log = read(UNPAID.replace("7,0,1", "7,0,0"), spaces=SPACES, reward=reward("after - seen"))
    assert log.transitions.rewards.tolist() == [1, 2, 0]
    assert said(log, "--reward reads the next observation, which 1 last row")
    with pytest.raises(InputError, match="log the observation at each termination"):
        read(UNPAID, spaces=SPACES, reward=reward("after - seen"))


def test_reward_fills_the_empty_cells_or_else_replaces_all(read, reward):
    text = "observation,action,reward,terminated\n1,0,5,0\n2,0,,1\n"
    assert read(text, reward=reward("seen")).transitions.rewards.tolist() == [5, 2]
    assert read(text.replace(",,", ",6,"), reward=reward("seen")).transitions.rewards.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("expression", "words"),
    [("1 / 0", "ZeroDivisionError"), ("1.0", r"gave shape \(\), not \(3,\)"), ("[0, None, 0]", "line 3: .* gave nan")],
)
def test_a_faulty_reward_is_named(read, reward, expression, words):
    with pytest.raises(InputError, match=words):
        read(UNPAID, spaces=SPACES, reward=reward(expression))


def test_only_a_log_of_the_real_system_may_lack_rewards(read):
    with pytest.raises(InputError, match=r"no 'reward' column.*--reward file.py:callable"):
        read(UNPAID)
    log = read(UNPAID, needs_rewards=False)
    assert (log.has_rewards, log.transitions.rewards.tolist()) == (False, [0, 0, 0])
    assert read(table(MOMENTS), columns=TIME, needs_rewards=False).has_rewards


def test_an_export_goes_through_the_command_line_as_it_is(cli, tmp_path, reward):
    cells = [f"{moment:%d.%m.%Y %H:%M};{20 + row},5;0,{row}" for row, moment in enumerate(MOMENTS)]
    cells[1] = cells[1].replace("21,5", "Bad Input")
    (path := tmp_path / "export.csv").write_text("\n".join(["Zeit;Raum;Ventil", ";°C;%", *cells]))
    flags = ["--column", "time=Zeit", "--column", "observation=Raum", "--column", "action=Ventil", "--skip-bad-rows"]
    result = cli("data", "inspect", path, *flags, "--reward", reward("taken"), "--horizon", 2, "--json")
    counts = {"episodes": 5, "transitions": 4, "terminated": 0, "truncated": 5}
    assert result.json == counts | {"mean_return": pytest.approx(2.7 / 5)}
