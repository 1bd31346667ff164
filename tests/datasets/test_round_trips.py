"""Whatever steps are drawn, each kind of file gives them back, and bad rows never join their neighbours."""

import gzip
import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces as gym
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from hytq.config.request import Config
from hytq.datasets.episodes.checks import MISSING_CODES
from hytq.datasets.logs import Log, read_logs
from hytq.datasets.native import write_log
from hytq.spaces import Spaces
from hytq.transitions import Transitions

seeded = settings(max_examples=20, derandomize=True, database=None, deadline=None)
OBSERVATIONS = [
    gym.Box(-np.inf, np.inf, (2,)),
    gym.Box(-np.inf, np.inf, (3,), np.float64),
    gym.Box(0, 255, (2, 2), np.uint8),
]
ACTIONS = [(gym.Discrete(3, start=-1), None, True), (gym.Box(-2, 30, (2, 2)), None, False), (gym.MultiBinary(2),)]


def values(space, count):
    if space.dtype == np.uint8:
        return arrays(np.uint8, (count, space.low.size))
    low, high = (-2, 30) if space.is_bounded() else (-(2.0**100), 2.0**100)
    numbers = st.floats(low, high, width=8 * space.dtype.itemsize).filter(lambda number: number not in MISSING_CODES)
    return arrays(space.dtype, (count, space.low.size), elements=numbers)


@st.composite
def logs(draw):
    spaces = Spaces(draw(st.sampled_from(OBSERVATIONS)), *draw(st.sampled_from(ACTIONS)))
    episodes = []
    for count, ended in draw(st.lists(st.tuples(st.integers(1, 4), st.booleans()), min_size=1, max_size=3)):
        seen = draw(values(spaces.observation, count + 1))
        steps = np.arange(count)
        extras = {}
        if spaces.continuous:
            actions = draw(values(spaces.action, count))
        else:
            actions = draw(arrays(np.int32, count, elements=st.integers(0, spaces.num_actions - 1)))
        if spaces.masked:
            masks = draw(arrays(bool, (count + 1, 3))) | np.eye(3, dtype=bool)[[*actions, 0]]
            extras = {"mask": masks[:-1], "next_mask": masks[1:]}
        rewards = draw(values(gym.Box(-np.inf, np.inf), count))[:, 0]
        last = steps == count - 1
        flags = last & ended, last & (not ended), steps, steps >= 0
        episodes.append(Transitions.of(seen[:-1], actions, rewards, seen[1:], *flags, **extras))
    return Log(Transitions.concatenate(episodes), spaces)


def frame(log, lists):
    rows = log.transitions
    vectors = {"observation": rows.observations, "next_observation": rows.next_observations}
    vectors["action"] = log.spaces.simulator_actions(rows.actions).reshape(len(rows), -1)
    vectors |= {name.replace("mask", "action_mask"): mask for name, mask in rows.extras.items()}
    columns = {"reward": rows.rewards.tolist(), "terminated": rows.terminated, "truncated": rows.truncated}
    for name, array in vectors.items():
        columns |= {name: array.tolist()} if lists else {f"{name}_{i}": x.tolist() for i, x in enumerate(array.T)}
    return pd.DataFrame(columns)


WRITERS = {
    "log.csv": lambda table, path: table.to_csv(path),
    "log.tsv.gz": lambda table, path: table.to_csv(path, sep="\t", index=False),
    "log.txt": lambda table, path: table.to_csv(path, sep=" ", index=False),
    "log.parquet": lambda table, path: table.to_parquet(path),
    "log.json": lambda table, path: path.write_text(json.dumps(table.to_dict("records"))),
    "log.jsonl.gz": lambda table, path: path.write_bytes(
        gzip.compress("\n".join(map(json.dumps, table.to_dict("records"))).encode())
    ),
}


@pytest.mark.parametrize("name", [*WRITERS, "frame", "dict", "log.npz"])
@seeded
@given(logs(), st.booleans())
def test_steps_read_back_bit_for_bit(name, log, lists):
    table = frame(log, lists)
    with tempfile.TemporaryDirectory() as folder:
        source = {"frame": table, "dict": table.to_dict("list")}.get(name, Path(folder) / name)
        if name in WRITERS:
            WRITERS[name](table, source)
        elif name == "log.npz":
            write_log(source, log)
        actual = read_logs([source], Config(), log.spaces).transitions.pairs()
    assert actual.keys() == log.transitions.pairs().keys()
    for field, expected in log.transitions.pairs().items():
        np.testing.assert_array_equal(actual[field], expected, field, strict=True)


@settings(seeded, max_examples=60)
@given(st.sets(st.integers(0, 39), max_size=6), st.sets(st.integers(0, 39), max_size=6), st.integers(1, 9), st.data())
def test_exactly_the_neighbours_in_time_are_paired(lost, bad, horizon, data):
    ticks = data.draw(st.permutations([tick for tick in range(40) if tick not in lost]))
    when = [f"{pd.Timestamp('2024-06-30 23:00') + pd.Timedelta(minutes=5 * tick):%d/%m/%Y %H:%M}" for tick in ticks]
    seen = ["Bad Input" if tick in bad else tick + 0.5 for tick in ticks]
    table = pd.DataFrame({"when": when, "observation": seen, "action": 0, "reward": 0})
    rows = read_logs([table], Config(columns={"time": "when"}, skip_bad_rows=True, horizon=horizon)).transitions
    good = sorted({*ticks} - bad)
    assert (rows.observations[:, 0] - 0.5).tolist() == good
    assert rows.bootstraps.tolist() == [tick + 1 in good for tick in good]
    np.testing.assert_array_equal(rows.next_observations[:, 0], rows.observations[:, 0] + rows.bootstraps)
    assert rows.steps.max() < horizon
