"""A plant's log is read by its times, without its bad values, and with nothing held across an outage."""

import numpy as np
import openpyxl
import pandas as pd
import pytest
from gymnasium import spaces as gym

from hytq.config.request import Config
from hytq.datasets.logs import read_logs
from hytq.errors import InputError
from hytq.spaces import Spaces

SPACES = Spaces(gym.Box(-np.inf, np.inf, (1,)), gym.Box(0, 100, (1,)))
ROWS = np.arange(120)
STAMPS = pd.date_range("2025-03-03 23:50", periods=len(ROWS), freq="10s")
# Row i reads i, so that a result shows which rows it came from.
SIGNALS = pd.DataFrame({"valve": ROWS // 12 * 7.5, "T": ROWS})
LOG = SIGNALS.assign(Time=STAMPS)[["Time", "valve", "T"]]


@pytest.fixture
def read(tmp_path):
    """Reads tables, texts or paths as a plant's log. A dict gives the files' names."""

    def read_plant_log(content, step=20, disturbances=None, skip_bad_rows=False, spaces=SPACES, **columns):
        paths = []
        for name, table in (content if isinstance(content, dict) else {"log.csv": content}).items():
            paths.append(tmp_path / name)
            if table is not None:
                paths[-1].write_text(table if isinstance(table, str) else table.to_csv(index=False))
        columns = {"observation_0": "T", "action_0": "valve"} | columns
        config = Config(columns=columns, step_seconds=step, skip_bad_rows=skip_bad_rows)
        return read_logs(paths, config, spaces, needs_rewards=False, disturbances=disturbances)

    return read_plant_log


def runs(log):
    """Returns the readings of each unbroken run."""
    rows = log.transitions
    return [run.tolist() for run in np.split(rows.observations[:, 0], np.flatnonzero(rows.truncated)[:-1] + 1)]


def span(first, end, every=1):
    return list(range(first, end, every))


def by_tag(table):
    return table.melt(table.columns[0], var_name="Tag", value_name="Value").sort_values(table.columns[0], kind="stable")


TEN_SECONDS_APART = {
    "a date and a clock": SIGNALS.assign(Date=STAMPS.date, Time=STAMPS.time),
    "a spreadsheet's date and clock": SIGNALS.assign(
        Day=STAMPS.strftime("%m/%d/%Y 0:00"), At=STAMPS.strftime("1899-12-30 %H:%M:%S")
    ),
    "a unit as the name": SIGNALS.assign(Seconds=10 * ROWS),
    "a unit in the name": SIGNALS.assign(ElapsedMs=10_000 * ROWS),
    "microseconds": SIGNALS.assign(**{"timestamp (us)": 112e6 + 1e7 * ROWS}),
    "a row of units": SIGNALS.assign(Time=np.round(ROWS / 6, 4)).to_csv(index=False).replace("\n", "\n%,C,min\n", 1),
    "minutes in a row for each tag": by_tag(LOG.assign(Time=np.round(ROWS / 6, 4))).rename(
        columns={"Time": "Time (min)"}
    ),
    "bare seconds": SIGNALS.assign(time=10 * ROWS),
    "nanoseconds since 1970": SIGNALS.assign(**{"%time": 1_700_000_000 * 10**9 + 10**10 * ROWS + ROWS % 3 * 10**5}),
    "stamps beside a count": LOG.assign(Sample=ROWS, Seconds=10 * ROWS),
    "stamps beside a time that is none": LOG.assign(dead_time=ROWS % 7),
    "one row out of place": LOG.iloc[[*range(30), 31, 30, *range(32, 120)]],
    "a dash before the clock": LOG.assign(Time=STAMPS.strftime("%d/%m/%Y - %H:%M:%S")),
    "the clock first": LOG.assign(Time=STAMPS.strftime("%H:%M:%S %d/%m/%Y")),
}


@pytest.mark.parametrize("form", TEN_SECONDS_APART)
def test_rows_are_brought_to_the_step_by_their_times(read, form):
    log = read(TEN_SECONDS_APART[form])
    assert runs(log) == [span(0, 120, 2)]
    np.testing.assert_allclose(log.transitions.actions[:, 0], SIGNALS.valve[::2], atol=0.01)


@pytest.mark.parametrize("seconds", [1e-9, 1e-6, 1e-3, 1, 60, 3600, 86_400])
def test_a_bare_time_has_the_one_unit_that_fits_the_step(read, seconds):
    assert runs(read(SIGNALS.assign(time=(20 * ROWS + ROWS % 2 / 100) / seconds))) == [span(0, 120)]


def test_a_bare_time_that_two_units_fit_needs_its_unit(read):
    table = SIGNALS.assign(time=ROWS)
    with pytest.raises(InputError, match=r"'time' has rows 1 apart in no stated unit.*--column time_unit=s"):
        read(table, step=20)
    assert runs(read(table, step=20, time_unit="s")) == [span(0, 120, 20)]
    assert runs(read(table, step=120, time_unit="min")) == [span(0, 120, 2)]
    with pytest.raises(InputError, match="time_unit takes"):
        read(table, time_unit="weeks")


MAY_BE_A_TIME = {
    "'Aika' rises at a steady pace, and may be the time": SIGNALS.assign(Aika=10 * ROWS),
    "line 2: 'Time' is 'week 1, shift 0'": SIGNALS.assign(Time=[f"week 1, shift {row}" for row in ROWS]),
    "'Time' is '2025-03-03.*in one format throughout": LOG.assign(
        Time=[*STAMPS[:60].astype(str), *(STAMPS[60:] - pd.Timedelta("1D")).strftime("%d.%m.%Y %H:%M:%S")]
    ),
    "several columns of times, 'Time', 'Valve time'": LOG.assign(**{"Valve time": STAMPS + pd.Timedelta("1h")}),
}


@pytest.mark.parametrize("problem", MAY_BE_A_TIME)
def test_a_column_that_may_be_a_time_is_never_passed_over(read, problem):
    with pytest.raises(InputError, match=f"{problem}.*--column time="):
        read(MAY_BE_A_TIME[problem])
    assert runs(read(MAY_BE_A_TIME[problem], time="none")) == [span(0, 120)]


def test_durations_that_are_called_time_and_a_clock_that_reads_both_ways_are_refused(read):
    with pytest.raises(InputError, match="'time' is in no order and keeps no pace"):
        read(SIGNALS.assign(time=np.random.default_rng(0).random(120)), None)
    with pytest.raises(InputError, match="may be hours and minutes, or minutes and seconds"):
        read(SIGNALS.assign(Time=[f"{row // 60}:{row % 60:02}" for row in ROWS]), 1)


def test_a_time_with_thousands_separators_is_refused(read):
    with pytest.raises(InputError, match="'1,000', where the comma may be"):
        read(SIGNALS.assign(Seconds=[f"{1000 + 10 * row:,}" for row in ROWS]))


def test_a_row_number_is_no_time_and_a_clock_that_restarts_begins_a_run(read):
    assert runs(read(SIGNALS.to_csv())) == [span(0, 120)]
    assert runs(read(SIGNALS.assign(Seconds=ROWS % 60 * 10))) == [span(0, 60, 2), span(60, 120, 2)]


def test_one_format_reads_every_date(read):
    days = pd.date_range("2024-03-01", periods=120, freq="6h")
    for form in ("%d/%m/%Y - %H:%M", "%H:%M %m/%d/%Y", "%d %B %Y, %I:%M %p"):
        assert runs(read(SIGNALS.assign(Time=days.strftime(form)), step=6 * 3600)) == [span(0, 120)]


def test_episodes_with_no_steady_pace_keep_their_rows_together(tmp_path):
    stamps = STAMPS[0] + pd.to_timedelta(np.cumsum(ROWS % 5 * 3), "s")
    table = pd.DataFrame({"timestamp": stamps, "obs": ROWS, "action": 0, "reward": 0})
    for times in (stamps, ROWS % 40):
        flagged = table.assign(timestamp=times, terminated=False, truncated=ROWS % 40 == 39)
        assert runs(read_logs([flagged], Config())) == [span(0, 40), span(40, 80), span(80, 120)]


def test_the_later_of_a_solvers_two_rows_at_an_event_counts(read):
    table = SIGNALS.assign(time=20.0 * ROWS)
    before = table[12::12].assign(valve=lambda rows: rows.valve - 7.5)
    log = read(events := pd.concat([before, table]).sort_values("time", kind="stable"))
    assert runs(log) == [span(0, 120)]
    assert log.transitions.actions[:, 0].tolist() == SIGNALS.valve.tolist()
    between = pd.DataFrame({"time": 105.0, "T": 5.25, "valve": [0, 40]})
    log = read(pd.concat([events, between]).sort_values("time", kind="stable"))
    assert runs(log) == [span(0, 120)]
    assert log.transitions.actions[4:7, 0].tolist() == [0, 30, 0]


BAD = (ROWS >= 40) & (ROWS < 70)


def with_quality(tag, good, bad):
    table = by_tag(LOG.assign(Other=1))
    failed = table.Time.isin(STAMPS[BAD]) & (table.Tag == tag)
    return table.assign(Value=table.Value.where(~failed, 0), Quality=np.where(failed, bad, good))


def wide(header, *columns):
    return pd.DataFrame(dict(enumerate(columns))).to_csv(index=False, header=header.split(","))


WORDS = np.where(BAD, "Bad", "Good")
QUALITIES = {
    "words": with_quality("T", "Good", "Bad (Not Connected)"),
    "OPC DA, on an input": with_quality("valve", 192, 24),
    "OPC UA": with_quality("T", 0, 0x80050000),
    "one for each column": wide("Time,valve,Quality,T,Quality", STAMPS, LOG.valve, "Good", ROWS * ~BAD, WORDS),
    "named after its column": wide("Time,T.Quality,valve,T", STAMPS, WORDS, LOG.valve, np.where(BAD, "?", ROWS)),
    "one for the row": LOG.assign(Status=np.where(BAD, "{fault}", "{ok}")),
}


@pytest.mark.parametrize("form", QUALITIES)
@pytest.mark.parametrize("step", [10, 20])
def test_values_of_bad_quality_are_left_out(read, form, step):
    log = read(QUALITIES[form], step)
    assert runs(log) == [span(0, 40, step // 10), span(70, 120, step // 10)]
    assert any("skipped 30 bad rows (30 for their quality)" in note for note in log.notes)


def test_a_quality_speaks_only_of_its_own_tag_and_a_machines_status_is_none(read):
    assert runs(read(with_quality("Other", "Good", "Bad"), 10)) == [span(0, 120)]
    assert runs(read(LOG.assign(Other=1, Other_quality=WORDS), 10)) == [span(0, 120)]
    assert runs(read(LOG.assign(Status=np.where(BAD, "Idle", "Running")), 10)) == [span(0, 120)]


def test_unknown_codes_of_quality_need_to_be_told(read):
    table = with_quality("T", 0, 1)
    with pytest.raises(InputError, match=r"'Quality' holds '0', '1'.*--column good_quality="):
        read(table, 10)
    assert runs(read(table, 10, good_quality="0")) == [span(0, 40), span(70, 120)]
    assert len(runs(read(table, 10, quality="none"))) == 1


@pytest.mark.parametrize("step", [10, 20])
def test_an_input_is_not_held_into_its_outage(read, step):
    room = pd.Series(20 + np.sin(ROWS)).where(~BAD)
    log = read(LOG.assign(Room=room), step, {"room": "Room"})
    assert runs(log) == [span(0, 40, step // 10), span(70, 120, step // 10)]
    table = by_tag(LOG)
    log = read(table[(table.Time != STAMPS[41]) | (table.Tag == "T")], step)
    assert runs(log) == [span(0, 41 if step == 10 else 40, step // 10), span(42, 120, step // 10)]


def test_a_value_is_not_held_past_a_row_that_was_dropped(read):
    lines = LOG.assign(valve=LOG.valve.where(ROWS % 12 == 0)).to_csv(index=False).splitlines()
    lines[25] = lines[25][:12]  # where the valve moved
    assert runs(read("\n".join(lines), 10, skip_bad_rows=True)) == [span(0, 23), span(36, 120)]


def trend(name, title):
    """Returns a tag's file as Niagara writes it, over the night in which the clocks go back."""
    times = pd.date_range("2024-11-03 00:50", periods=120, freq="5min", tz="America/New_York")
    table = pd.DataFrame({"Timestamp": times.strftime("%d-%b-%y %I:%M:%S %p %Z"), "Trend Flags": "{ }"})
    return title + table.assign(Status="{ok}", Value=SIGNALS[name]).to_csv(index=False)


def test_a_file_for_each_tag_is_named_by_its_title_or_its_own_name(read):
    titled = {"a.csv": trend("T", "history:Site/T\n\n"), "b.csv": trend("valve", "history:Site/valve\n\n")}
    for files in (titled, {"site_T.csv": trend("T", ""), "valve.csv": trend("valve", "")}):
        log = read(files, 300)
        assert runs(log) == [span(0, 120)]
        assert log.transitions.actions[:, 0].tolist() == SIGNALS.valve.tolist()
    with pytest.raises(InputError, match=r"no column 'T'.*it has 'time', .*'room'.*'valve'"):
        read({"room.csv": trend("T", ""), "valve.csv": trend("valve", "")}, 300)


def test_two_files_that_give_one_tag_for_one_period_are_refused(read):
    outside = LOG[["Time", "T"]].assign(Time=STAMPS + pd.Timedelta("1s"))
    with pytest.raises(InputError, match="several files give 'T' for one period"):
        read({"a.csv": LOG[["Time", "T"]], "b.csv": outside, "c.csv": LOG[["Time", "valve"]]})


@pytest.fixture
def workbook(tmp_path):
    def write(hidden=(), **sheets):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for title, rows in sheets.items():
            sheet = book.create_sheet(title)
            sheet.sheet_state = "hidden" if title in hidden else "visible"
            for row in rows if isinstance(rows, list) else [list(rows), *rows.itertuples(index=False)]:
                sheet.append([None if cell != cell else cell for cell in row])
        book.active = len(sheets) - 1
        book.save(tmp_path / "log.xlsx")
        return {"log.xlsx": None}

    return write


def test_every_visible_sheet_with_the_logs_columns_is_read(read, workbook):
    summary = [["", "T"], ["mean", 59.5]]
    log = read(workbook(["old"], old=LOG[:30], about=[["A step test"]], jan=LOG[:50], feb=LOG[60:], sum=summary), 10)
    assert runs(log) == [span(0, 50), span(60, 120)]
    assert any("sheet 'about' is not read" in note for note in log.notes)
    with pytest.raises(InputError, match="sheet 'feb' has no column 'valve'"):
        read(workbook(jan=LOG[:50], feb=LOG[60:].rename(columns={"valve": "vlave"})), 10)
    tags = {name: LOG[["Time", name]].rename(columns={name: "Value"}) for name in SIGNALS}
    assert runs(read(workbook(about=[["A step test"]], **tags), 10)) == [span(0, 120)]


def test_an_error_cell_is_bad_and_not_a_value_that_stays(read, workbook):
    table = LOG.assign(valve=LOG.valve.where(ROWS % 12 == 0).astype(object).mask(ROWS == 36, "#N/A"))
    for content in (workbook(log=table), table):
        with pytest.raises(InputError, match="38: 'valve' is '#N/A'"):
            read(content, 10)
        assert runs(read(content, 10, skip_bad_rows=True)) == [span(0, 36), span(48, 120)]


def test_a_sheets_empty_columns_count_among_the_positions(read, workbook):
    rows = [[], [None, "x", "u"], *([None, row, 5] for row in range(120)), []]
    assert runs(read(workbook(log=rows), observation_0="2", action_0="3", time="none")) == [span(0, 120)]
