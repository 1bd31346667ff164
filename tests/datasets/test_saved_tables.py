"""The same steps, as NumPy, pandas and loggers save them or hold them."""

import bz2
import gzip
import json
import pkgutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from gymnasium import spaces as gym
from log_checks import warnings

from hytq.config.request import Config
from hytq.datasets import formats
from hytq.datasets.formats import text_files
from hytq.datasets.logs import read_logs
from hytq.errors import InputError
from hytq.spaces import Spaces

SAVED = Path(__file__).parents[1] / "fixtures" / "saved-tables"
TEXT = gzip.decompress((SAVED / "log.csv.gz").read_bytes()).decode()
FRAME = pd.read_csv(SAVED / "log.csv.gz")
SEEN = FRAME.iloc[:, :4].to_numpy()
REST = FRAME.iloc[:, 4:]
POSITIONS = {"observation": "1,2,3,4", "action": "5", "reward": "6", "terminated": "7"}


def assert_cartpole(log):
    rows = log.transitions
    np.testing.assert_allclose(rows.observations, SEEN, atol=2e-6)
    assert rows.actions.tolist() == FRAME.action.tolist()
    assert rows.rewards.tolist() == [1] * 20
    assert np.flatnonzero(rows.terminated).tolist() == [10, 19]
    assert rows.steps.tolist() == [*range(11), *range(9)]
    assert log.spaces.action == gym.Discrete(2)
    assert not warnings(log)


@pytest.mark.parametrize(
    "name",
    ["log.csv.gz", "numpy-cells.csv", "records.json", "savetxt-header.csv", "savetxt-spaces.txt", "units-row.csv"],
)
def test_each_saved_table_holds_the_same_steps(name):
    assert_cartpole(read_logs([SAVED / name], Config()))


def test_a_file_with_no_header_is_told_so_and_read_by_position(cli):
    path = SAVED / "no-header.csv"
    cli("data", "inspect", path).assert_refused("has no header", "7 columns", "--column observation=1,2")
    assert_cartpole(read_logs([path], Config(columns=POSITIONS)))
    assert_cartpole(read_logs([path], Config(columns=POSITIONS | {"observation": "1-4"})))
    assert_cartpole(read_logs([SAVED / "savetxt-spaces.txt"], Config(columns=POSITIONS)))
    with pytest.raises(InputError, match="no column '8'"):
        read_logs([path], Config(columns=POSITIONS | {"terminated": "8"}))


BODY = TEXT.split("\n", 1)[1]
BY_POSITION = {
    "names of its own": "a,b,c,d,e,f,g\n" + BODY,
    "a title": "Reward log\n\n" + BODY,
    "semicolons and decimal commas": BODY.replace(",", ";").replace(".", ","),
    "spaces": "# made by a logger\n" + BODY.replace(",", "  "),
}


@pytest.mark.parametrize("variant", BY_POSITION)
def test_positions_count_from_one_whatever_is_above_the_rows(read, variant):
    assert_cartpole(read(BY_POSITION[variant], columns=POSITIONS))


def test_names_that_are_numbers_are_never_taken_for_positions(read):
    text = "0,1,2,3,4,5,6\n" + BODY
    assert_cartpole(read(text, columns={"observation": "0,1,2,3", "action": "4", "reward": "5", "terminated": "6"}))
    with pytest.raises(InputError, match="no column '7'"):
        read(text, columns=POSITIONS)


def with_cells(observation, action=str, flag=str):
    cells = {"observation": [*map(observation, SEEN)], "action": REST.action.map(action)}
    return REST.assign(**cells, terminated=REST.terminated.map(flag)).to_csv(index=False)


SAME = {
    "aligned.txt": FRAME.to_string(index=False),
    "matlab.txt": "% " + TEXT.replace(",", "\t"),
    "two-rows-of-units.csv": TEXT.replace("\n", "\nx,speed,angle,spin,push,pay,end\n[m],m/s,°,1/s,N,,\n", 1),
    "numpy-2.csv": with_cells(
        lambda row: f"[{', '.join(f'np.float32({x})' for x in row)}]", "np.int64({})".format, "np.{}_".format
    ),
    "torch.csv": with_cells(lambda row: f"tensor({row.tolist()}, device='cuda:0')", "tensor({})".format),
    "printed.csv": with_cells(str, "array([{}])".format),
    "indented.json": FRAME.to_json(orient="records", indent=2),
    "pandas-default.json": FRAME.to_json(),
    "lists.json": json.dumps(FRAME.to_dict("list"), indent=1),
    "lines.jsonl.gz": gzip.compress(FRAME.to_json(orient="records", lines=True).encode()),
    "log.csv.bz2": bz2.compress(TEXT.encode()),
}


@pytest.mark.parametrize("name", SAME)
def test_other_ways_of_saving_them(read, name):
    assert_cartpole(read(SAME[name], name))


IN_MEMORY = {
    "frame": FRAME,
    "nullable types": FRAME.convert_dtypes(),
    "text": FRAME.astype(str),
    "units": pd.read_csv(SAVED / "units-row.csv"),
    "arrays in cells": REST.assign(observation=list(SEEN), notes=[object()] * 20),
    "an index": FRAME.assign(episode=[0] * 11 + [1] * 9, step=[*range(11), *range(9)])[::-1].set_index(
        ["episode", "step"]
    ),
    "arrow": pa.Table.from_pandas(FRAME),
    "lists": FRAME.to_dict("list"),
    "series": dict(FRAME.rename(columns=str.title).items()),
    "a matrix beside columns": {"observation": SEEN, "action_0": REST.action, "reward": REST.reward, "seed": 3}
    | {"terminated": REST.terminated},
}


@pytest.mark.parametrize("kind", IN_MEMORY)
def test_data_frames_and_dicts_of_columns(kind):
    assert_cartpole(read_logs([IN_MEMORY[kind]], Config()))


def test_a_dict_takes_the_same_mappings_and_refusals_as_a_table():
    renamed = FRAME.set_axis([*"abcd", *REST], axis=1).to_dict("list")
    assert_cartpole(log := read_logs([renamed], Config(columns={"observation": "a,b,c,d"})))
    assert log.names == tuple("abcd")
    with pytest.raises(InputError, match="'reward' has 3 rows; expected 20"):
        read_logs([FRAME.to_dict("list") | {"reward": [1, 2, 3]}], Config())
    with pytest.raises(InputError, match="data, row 19: 'reward' is 'Bad Input'"):
        read_logs([FRAME.assign(reward=[1] * 19 + ["Bad Input"])], Config())


def test_no_reader_imports_pandas():
    readers = ", ".join(module.name for module in pkgutil.iter_modules(formats.__path__))
    imports = f"import sys, hytq.datasets.logs; from hytq.datasets.formats import {readers}"
    code = f"{imports}; sys.exit('pandas' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("old", "new", "field"),
    [
        ("observation_0", "obsevation_0", "observation"),
        ("observation_3", "observation_3 (rad/s)", "observation"),
        ("terminated", "terminate", "terminated"),
    ],
)
def test_an_unused_column_that_is_nearly_a_field_is_refused(read, old, new, field):
    with pytest.raises(InputError) as refusal:
        read(TEXT.replace(old, new), time_limit=50)
    assert f"{new!r} is not used, but is nearly a name of {field!r}" in str(refusal.value)


def test_other_unused_columns_get_none(read):
    assert_cartpole(read(FRAME.assign(state=1, zone="a", fraction=0.5, rewards=2, operator="x").to_csv()))


def test_a_shortened_array_is_named(read):
    with pytest.raises(InputError, match=r"line 2: 'observation' was shortened to '\.\.\.'"):
        read(with_cells(lambda row: repr(np.resize(row, 2000))))


def test_a_compressed_file_is_held_to_the_limit_and_may_be_cut_off(read, monkeypatch):
    with pytest.raises(InputError, match=r"log.csv.gz .*cut off"):
        read(gzip.compress(TEXT.encode())[:-30], "log.csv.gz")
    monkeypatch.setattr(text_files, "MAX_TEXT_BYTES", 1000)
    with pytest.raises(InputError, match="the limit is 1,000"):
        read(gzip.compress(TEXT.encode() * 3), "log.csv.gz")


@pytest.mark.parametrize("episodes", [("2024-01-01", "2024-01-01 00:00:00"), (10**25, 10**25 + 1), ("07", "7")])
def test_json_lines_keep_an_episodes_name_as_written(read, episodes):
    lines = [{"episode": name, "obs": [0.5], "action": 0, "reward": 1, "terminated": False} for name in episodes]
    assert read("\n".join(map(json.dumps, lines)), "log.jsonl").transitions.steps.tolist() == [0, 0]


def test_json_lines_may_have_blank_lines_between_them(read):
    assert_cartpole(read(FRAME.to_json(orient="records", lines=True).replace("\n", "\r\n\r\n"), "log.jsonl"))


@pytest.mark.parametrize("line", ["null", "[1]", '{"action": 1} {"action": 0}', '{"obs": [null, 1], "action": 0}'])
def test_an_odd_json_line_is_named(read, line):
    good = '{"obs": [0.5, 2], "action": 0, "reward": 1, "terminated": true}'
    with pytest.raises(InputError, match="line 2"):
        read("\n".join([good, line, good]), "log.jsonl")


def test_an_error_never_prints_a_whole_table(read):
    wide = pd.DataFrame(np.zeros((300, 300))).add_prefix("observation_").assign(action=0, reward=0, terminated=True)
    spaces = Spaces(gym.Box(-np.arange(400.0), np.arange(400.0) + 1, dtype=np.float64), gym.Discrete(2))
    attempts = [
        lambda: read_logs([wide.to_csv()], Config()),
        lambda: read_logs([wide.to_dict("records")], Config()),
        lambda: read_logs([wide.drop(columns="action")], Config()),
        lambda: read_logs([wide.assign(observation=0)], Config()),
        lambda: read_logs([wide], Config(), spaces),
        lambda: read_logs([wide.rename(columns=lambda name: name.replace("_", "."))], Config(), spaces),
        lambda: read(wide.to_csv().replace("\n", " ")),
        lambda: read(json.dumps({wide.to_csv(): [1]}), "log.json"),
    ]
    for attempt in attempts:
        with pytest.raises(InputError) as refusal:
            attempt()
        assert len(str(refusal.value)) < 700
        assert "\n" not in str(refusal.value)
