"""Any episodes, written in any format, read back as the same transitions."""

import csv
import json
import math
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest
from gymnasium import spaces as gym

from hytq.config.request import Config
from hytq.datasets.logs import Log, read_logs
from hytq.datasets.native import write_log
from hytq.spaces import Spaces
from hytq.transitions import Transitions

LIMIT = 6  # a truncated episode has this many steps, and a terminated episode fewer
OBSERVATIONS = [
    gym.Box(-9, 9, (3,)),
    gym.Discrete(7, start=-2),
    gym.Box(-9, 9, (2, 6), np.float64),
    gym.MultiDiscrete([3, 4]),
    gym.MultiBinary(3),
    gym.Tuple([gym.Discrete(4), gym.Box(-1, 1, (2,))]),
    gym.Dict([("Stock", gym.Discrete(5)), ("Cash", gym.Box(0, 1, (2,)))]),
]
ACTIONS = [
    (gym.Discrete(3), None),
    (gym.Discrete(4, start=-1), None),
    (gym.MultiDiscrete([2, 3]), None),
    (gym.Box(-2, 2, (1,)), 5),
]


@dataclass
class Case:
    spaces: Spaces
    rows: Transitions
    rng: np.random.Generator

    @classmethod
    def draw(cls, seed):
        rng = np.random.default_rng(seed)
        spaces = Spaces(OBSERVATIONS[seed % len(OBSERVATIONS)], *ACTIONS[seed % len(ACTIONS)])
        spaces.observation.seed(seed)
        episodes = []
        for _ in range(1 if seed % 5 == 4 else rng.integers(11, 15)):
            ended = rng.random() < 0.6
            steps = np.arange(rng.integers(1, LIMIT) if ended else LIMIT, dtype=np.int32)
            seen = spaces.columns([spaces.observation.sample() for _ in range(len(steps) + 1)])
            last = steps == steps[-1]
            actions = rng.integers(spaces.num_actions, size=len(steps), dtype=np.int32)
            rewards = rng.standard_normal(len(steps), np.float32)
            flags = last & ended, last & (not ended)
            episodes.append(Transitions.of(seen[:-1], actions, rewards, seen[1:], *flags, steps, steps >= 0))
        return cls(spaces, Transitions.concatenate(episodes), rng)

    @property
    def ends(self):
        return self.rows.terminated | self.rows.truncated

    def episodes(self):
        return [self.rows[rows] for rows in np.split(np.arange(len(self.rows)), np.flatnonzero(self.ends)[:-1] + 1)]

    def as_given(self, columns):
        """Returns observations as the simulator gives them, with a Tuple's parts by number."""
        values = self.spaces.observations(columns)
        return {str(index): part for index, part in enumerate(values)} if isinstance(values, tuple) else values

    def flat(self, successors):
        rows = self.rows
        arrays = {"observations": self.as_given(rows.observations), "actions": self.spaces.actions[rows.actions]}
        arrays |= {"rewards": rows.rewards, "terminals": rows.terminated, "timeouts": rows.truncated}
        return arrays | ({"next_observations": self.as_given(rows.next_observations)} if successors else {})

    def records(self, successors, lists):
        """Yields a dict for each step, in a random order."""
        rows = self.rows
        episode = np.cumsum(self.ends) - self.ends
        vectors = {"observation": rows.observations, "action": self.spaces.actions[rows.actions].reshape(len(rows), -1)}
        vectors |= {"next_observation": rows.next_observations} if successors else {}
        for row in self.rng.permutation(len(rows)):
            record = {
                "episode": f"run_{episode[row]}",
                "step": int(rows.steps[row]),
                "reward": float(rows.rewards[row]),
            }
            record |= {"terminated": bool(rows.terminated[row]), "truncated": bool(rows.truncated[row])}
            for name, values in vectors.items():
                numbers = values[row].tolist()
                record |= {name: numbers} if lists else {f"{name}_{at}": value for at, value in enumerate(numbers)}
            yield dict(sorted(record.items()))  # so observation_10 comes before observation_2


def paths(arrays, prefix=""):
    for key, value in arrays.items():
        yield from paths(value, f"{prefix}{key}/") if isinstance(value, dict) else [(prefix + key, value)]


def hdf5(path, arrays):
    path.parent.mkdir(exist_ok=True)
    with h5py.File(path, "w") as file:
        for key, value in paths(arrays):
            file[key] = value
    return path


def npz(path, arrays):
    np.savez_compressed(path, **dict(paths(arrays)))
    return path


def all_seen(episode):
    return np.concatenate([episode.observations, episode.next_observations[-1:]])


def native(case, folder, successors):
    write_log(folder / "log.npz", Log(case.rows, case.spaces))
    return folder / "log.npz"


def dictionary(case, folder, successors):
    return case.flat(successors)


def d4rl_npz(case, folder, successors):
    arrays = case.flat(successors)
    arrays["actions"] = arrays["actions"].astype(np.float64).reshape(len(case.rows), -1)
    return npz(folder / "log.npz", arrays | {"rewards": case.rows.rewards.astype(np.float64)[:, None]})


def d4rl_hdf5(case, folder, successors):
    return hdf5(folder / "log.hdf5", case.flat(successors) | {"metadata": {"algorithm": "SAC"}})


def d3rlpy_1(case, folder, successors):
    arrays = case.flat(False) | {"episode_terminals": case.ends.astype(np.float32), "discrete_action": True}
    del arrays["timeouts"]
    return hdf5(folder / "log.h5", arrays | {"version": "1.0"})


def d3rlpy_2(case, folder, successors):
    arrays = {"columns": ["observations", "actions", "rewards", "terminated"], "num_episodes": len(case.episodes())}
    for index, episode in enumerate(case.episodes()):
        if isinstance(case.spaces.observation, gym.Tuple):
            arrays |= {f"observations_{index}_{key}": part for key, part in case.as_given(episode.observations).items()}
        else:
            arrays[f"observations_{index}"] = episode.observations
        arrays[f"actions_{index}"] = case.spaces.actions[episode.actions].reshape(len(episode), -1)
        arrays |= {f"rewards_{index}": episode.rewards[:, None], f"terminated_{index}": episode.terminated[-1]}
    return hdf5(folder / "log.h5", arrays | {"version": "2.1"})


def imitation(case, folder, successors):
    arrays = {
        "obs": case.as_given(np.concatenate([all_seen(episode) for episode in case.episodes()])),
        "rews": case.rows.rewards,
    }
    arrays |= {"acts": case.spaces.actions[case.rows.actions], "indices": np.flatnonzero(case.ends)[:-1] + 1}
    return npz(folder / "log.npz", arrays | {"terminal": np.ones(case.ends.sum(), bool), "infos": np.array([{}])})


def stable_baselines(case, folder, successors):
    arrays = {"obs": case.rows.observations, "actions": case.spaces.actions[case.rows.actions]}
    arrays |= {"rewards": case.rows.rewards, "episode_starts": case.rows.steps == 0}
    return npz(folder / "log.npz", arrays | {"episode_returns": [episode.rewards.sum() for episode in case.episodes()]})


def minari_steps(case, episode):
    flags = {"terminations": episode.terminated, "truncations": episode.truncated}
    return {"actions": case.spaces.actions[episode.actions], "rewards": episode.rewards, **flags}


def minari_hdf5(case, folder, successors):
    episodes = [
        {"observations": case.as_given(all_seen(episode)), **minari_steps(case, episode)} for episode in case.episodes()
    ]
    hdf5(folder / "data" / "main_data.hdf5", {f"episode_{index}": episode for index, episode in enumerate(episodes)})
    return folder


def minari_arrow(case, folder, successors):
    for index, episode in enumerate(case.episodes()):
        columns = {"observations": all_seen(episode)}
        for key, array in minari_steps(case, episode).items():  # each has a last row of padding
            columns[key] = np.concatenate([array, np.zeros_like(array[:1])])
        for key, array in columns.items():
            if array.ndim > 1:
                columns[key] = pa.FixedSizeListArray.from_arrays(array.ravel(), array.shape[1])
        (folder / str(index)).mkdir()
        pyarrow.feather.write_feather(pa.table(columns), folder / str(index) / "part-0.arrow")
    (folder / "metadata.json").write_text('{"data_format": "arrow"}')
    return folder


def comma_separated(case, folder, successors):
    records = list(case.records(successors, lists=case.rng.random() < 0.5))
    with (folder / "log.csv").open("w", newline="", encoding=case.rng.choice(["utf-8", "utf-8-sig"])) as file:
        writer = csv.DictWriter(file, records[0], delimiter=str(case.rng.choice([",", ";", "\t"])))
        writer.writeheader()
        writer.writerows(records)
    return folder / "log.csv"


def json_lines(case, folder, successors):
    records = case.records(successors, lists=case.rng.random() < 0.5)
    (folder / "log.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    return folder / "log.jsonl"


def parquet(case, folder, successors):
    table = pa.Table.from_pylist(list(case.records(successors, lists=case.rng.random() < 0.5)))
    pyarrow.parquet.write_table(table, folder / "log.parquet", row_group_size=7)
    return folder / "log.parquet"


EITHER = [dictionary, d4rl_npz, d4rl_hdf5, comma_separated, json_lines, parquet]
WITH_SUCCESSORS = [*EITHER, native, imitation, minari_hdf5, minari_arrow]
WITHOUT_SUCCESSORS = [*EITHER, d3rlpy_1, d3rlpy_2, stable_baselines]


def assert_same(actual, expected):
    assert actual.pairs().keys() == expected.pairs().keys()
    for name, array in expected.pairs().items():
        np.testing.assert_array_equal(actual.pairs()[name], array, name, strict=True)


@pytest.mark.parametrize(
    ("write", "successors"),
    [(write, True) for write in WITH_SUCCESSORS] + [(write, False) for write in WITHOUT_SUCCESSORS],
)
def test_episodes_read_back_and_convert_unchanged(write, successors, tmp_path):
    for seed in range(math.lcm(len(OBSERVATIONS), len(ACTIONS))):
        case = Case.draw(seed)
        folder = tmp_path / str(seed)
        folder.mkdir()
        expected = case.rows
        if not successors:
            last = np.where(case.ends[:, None], expected.observations, expected.next_observations)
            expected = Transitions.of(
                **expected.pairs() | {"next_observations": last, "bootstraps": ~expected.truncated}
            )
        config = Config(time_limit=LIMIT if write in (imitation, stable_baselines) else None)
        log = read_logs([write(case, folder, successors)], config, case.spaces)
        assert_same(log.transitions, expected)
        write_log(folder / "converted.npz", log)
        converted = read_logs([folder / "converted.npz"], Config(), None)
        assert_same(converted.transitions, expected)
        assert converted.spaces.to_json() == case.spaces.to_json()


def test_a_native_dict_log_follows_the_simulators_order_of_keys(tmp_path):
    case = Case.draw(6)
    reordered = replace(case.spaces, observation=gym.Dict(list(case.spaces.observation.items())[::-1]))
    log = read_logs([native(case, tmp_path, True)], Config(), reordered)
    np.testing.assert_array_equal(log.transitions.observations, case.rows.observations[:, [1, 2, 0]])


@pytest.fixture(scope="module")
def minari_root(tmp_path_factory):
    """Data sets that Minari wrote, as `fixtures/make_minari.py` describes."""
    root = tmp_path_factory.mktemp("minari")
    for path in (Path(__file__).parents[1] / "fixtures" / "minari").glob("*.zip"):
        with zipfile.ZipFile(path) as archive:
            archive.extractall(root)
    return root


@pytest.mark.parametrize("kind", ["hdf5", "arrow", "parquet"])
@pytest.mark.parametrize("task", ["cartpole", "blackjack", "warehouse", "screen"])
def test_minaris_own_files_hold_the_steps_that_the_simulator_made(task, kind, minari_root):
    log = read_logs([minari_root / task / f"{kind}-v0"], Config(), None)
    steps = json.loads((minari_root / task / "steps.json").read_text())
    observations, actions, rewards, successors, terminated, truncated, h = map(np.array, zip(*steps, strict=True))
    indices = log.spaces.stored_actions(actions)
    floats = [observations.astype(log.spaces.dtype), rewards, successors.astype(log.spaces.dtype)]
    expected = Transitions.of(
        floats[0], indices, *floats[1:], terminated, truncated & ~terminated, h.astype(np.int32), h >= 0
    )
    assert_same(log.transitions, expected)
    assert log.inferred == ()


def test_minari_by_id_by_inner_folder_and_by_file(cli, minari_root, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(minari_root))
    data = minari_root / "cartpole" / "hdf5-v0" / "data"
    sources = ["cartpole/arrow-v0", data, data / "main_data.hdf5"]
    first, *others = [cli("data", "inspect", log, "--env", "CartPole-v1", "--json").json for log in sources]
    assert first["episodes"] == 12
    assert others == [first, first]
    cli("data", "inspect", "cartpole/missing-v0").assert_refused("cartpole/missing-v0", str(minari_root))
    cli("data", "inspect", data, "--env", "Acrobot-v1").assert_refused("'observations'", "(4,)", "(6,)")
    cli("data", "inspect", minari_root).assert_refused("not a whole Minari data set")


def test_a_minari_data_set_that_lacks_episodes_is_refused(cli, tmp_path):
    minari_arrow(Case.draw(0), tmp_path, True)
    (tmp_path / "metadata.json").write_text('{"data_format": "arrow", "total_episodes": 40}')
    cli("data", "inspect", tmp_path).assert_refused("expected 40", "cut off")


def test_minaris_arrow_episodes_give_masks_and_pass_over_hidden_files(tmp_path):
    masks = pa.FixedSizeListArray.from_arrays(np.int8([1, 0, 1, 1, 0, 1]), 2)
    steps = {"observations": [0, 1, 2], "actions": [0, 1, 0], "rewards": [1, 1, 0], "terminations": [False] * 3}
    steps |= {"truncations": [False, True, False], "infos": pa.StructArray.from_arrays([masks], ["action_mask"])}
    (tmp_path / "0").mkdir()
    pyarrow.feather.write_feather(pa.table(steps), tmp_path / "0" / "part-0.arrow")
    (tmp_path / "0" / "._part-0.arrow").write_bytes(b"left by a copy from macOS")
    (tmp_path / "metadata.json").write_text('{"data_format": "arrow"}')
    extras = read_logs([tmp_path], Config(action_mask=True)).transitions.extras
    assert (extras["mask"].tolist(), extras["next_mask"].tolist()) == ([[1, 0], [1, 1]], [[1, 1], [0, 1]])


def test_the_public_dqn_log(cli, public_data):
    result = cli("data", "inspect", public_data / "cartpole_dqn_log.h5", "--env", "CartPole-v1", "--json")
    counts = {"episodes": 1582, "transitions": 99_732, "terminated": 1448, "truncated": 134}
    assert result.json == counts | {"mean_return": pytest.approx(63.13, abs=0.005)}
    assert "134 cut-off rows" in result.err


def test_the_public_expert_log(cli, public_data):
    path = public_data / "cartpole_expert_rollouts.npz"
    cli("data", "inspect", path).assert_refused("15 episodes at the greatest length", "--time-limit 500")
    result = cli("data", "inspect", path, "--time-limit", 500, "--json")
    counts = {"episodes": 57, "transitions": 26_964, "terminated": 42, "truncated": 15}
    assert result.json == counts | {"mean_return": pytest.approx(473.05, abs=0.005)}
    assert "warning" not in result.err


@pytest.mark.parametrize("write", [minari_hdf5, minari_arrow])
def test_minari_episodes_stay_apart_with_no_end_flags(write, tmp_path, monkeypatch):
    case = Case.draw(0)
    unflagged = [replace(episode, truncated=np.zeros(len(episode), bool)) for episode in case.episodes()]
    monkeypatch.setattr(case, "episodes", lambda: unflagged)
    assert_same(read_logs([write(case, tmp_path, True)], Config(), case.spaces).transitions, case.rows)
