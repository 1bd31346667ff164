"""Bad flags, configs and simulators: one clear line, status 2, and nothing started."""

import subprocess
import sys
import threading

import gymnasium
import numpy as np
import pytest
from conftest import ROOT
from live_runs import SIMULATORS

import hytq
from hytq.config.reading import gather
from hytq.config.request import Config, flag, parse

LAKE = ["--env", "FrozenLake-v1"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "--env"),
        ([*LAKE, "--lamb", 3], "--lam"),
        ([*LAKE, "--lam", 0], "--lam should be greater than 0"),
        ([*LAKE, "--lam", "nan"], "finite"),
        ([*LAKE, "--divergence", "cvar", "--lam", 3], "takes --alpha"),
        ([*LAKE, "--divergence", "hellinger"], "hellinger"),
        ([*LAKE, "--gamma", 1.5], "--gamma"),
        ([*LAKE, "--horizon", 10**6, "--backups", 0], "at most 2,000"),
        ([*LAKE, "--actors", 0], "--port"),
        ([*LAKE, "--env-arg", "slippery"], "NAME=VALUE"),
        ([*LAKE, "--env-arg", "ice=thin"], "ice"),
        ([*LAKE, "--model", "forest"], "--model"),
        ([*LAKE, "--model", f"{SIMULATORS}:Old"], "cannot be used"),
        ([*LAKE, "--data", "missing.npz"], "missing.npz"),
        ([*LAKE, "--config", "missing.toml"], "missing.toml"),
        (["--algo", "rpq"], "--data"),
        (["--algo", "rpq", "--noise", 0.1], "--noise is for --algo hytq"),
        (["--algo", "prorl", "--alpha", 0.1], "--density-alpha"),
        (["--env", "Nowhere-v0"], "Nowhere"),
        (["--env", "nowhere.py:make"], "nowhere.py"),
        (["--env", f"{SIMULATORS}:Nothing"], "Nothing"),
        (["--env", f"{SIMULATORS}:Old"], "old `gym`"),
        (["--env", f"{SIMULATORS}:HalfPorted"], "old `gym`"),
        (["--env", "CliffWalking-v1"], "--horizon"),
        (["--env", "Pendulum-v1", "--model", "linear"], "--action-bins"),
        (["--env", "CartPole-v1", "--model", "tabular"], "discrete observations"),
    ],
)
def test_bad_input_is_refused_before_anything_starts(tmp_path, cli, arguments, words):
    cli("train", "--out", tmp_path / "run", *arguments).assert_refused(words)
    assert not (tmp_path / "run").exists()


def test_a_log_of_another_simulator_is_refused(tmp_path, cli):
    assert cli("data", "collect", "--env", "CartPole-v1", "--episodes", 2, "--out", tmp_path / "log.npz").status == 0
    cli("train", "--out", tmp_path / "run", *LAKE, "--data", tmp_path / "log.npz").assert_refused("log.npz")


def test_a_users_files_are_not_overwritten(tmp_path, cli):
    (tmp_path / "offline.npz").write_text("mine")
    cli("train", "--out", tmp_path, *LAKE).assert_refused("offline.npz")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_missing_extra_says_how_to_install_it():
    script = "import sys; sys.modules['Box2D'] = None; from hytq.cli.main import main; main()"
    arguments = ["solve", "--env", "LunarLander-v3"]
    done = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True)
    assert (done.returncode, 'pip install ".[box2d]"' in done.stderr) == (2, True)


def test_help_loads_nothing_heavy():
    script = "import sys; from hytq.cli.main import run; run(['--help']); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "train" in loaded
    assert not {"tensorflow", "reverb", "launchpad", "matplotlib", "pyarrow"} & set(loaded)


def test_flags_override_a_config_as_windows_saves_it(tmp_path):
    text = 'env = "shop.py:make"\ndivergence = "kl"\nlam = 2\nfit-steps = 7\n[env_args]\ndemand = 4\nshelf = 9\n'
    (tmp_path / "run.toml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    config = parse(gather(tmp_path / "run.toml", {"lam": 5, "env_arg": ["demand=6.5", "open=True", "map=4x4"]}))
    assert (config.env, config.lam, config.fit_steps) == (f"{tmp_path / 'shop.py'}:make", 5, 7)
    assert config.env_args == {"demand": 6.5, "shelf": 9, "open": True, "map": "4x4"}
    assert parse(gather(tmp_path / "run.toml", {"divergence": "none"})).lam is None


def test_an_unknown_setting_is_refused_with_the_nearest(tmp_path):
    with pytest.raises(hytq.InputError, match="did you mean 'iterations'"):
        hytq.train(tmp_path, env="FrozenLake-v1", iteration=3)


@pytest.mark.parametrize("path", sorted((ROOT / "examples").glob("*.toml")), ids=lambda path: path.name)
def test_the_examples_are_valid_configs_or_plant_files(cli, tmp_path, path):
    if "[measured]" in path.read_text():
        assert hytq.make(path).reset(seed=0)[0].size
        cli("train", "--config", path, "--out", tmp_path).assert_refused("plant file", "--env")
    else:
        assert parse(gather(path, {})) != Config()


def test_every_setting_is_documented():
    page = (ROOT / "docs" / "reference" / "settings.md").read_text()
    assert [name for name in Config.model_fields if f"`{flag(name)}" not in page] == []


@pytest.mark.parametrize(("observations", "h"), [(3, 0), ([16], 0), ([np.nan], 0), ([0], 5), ([0], -1), ([0], None)])
def test_a_policy_refuses_what_it_cannot_act_on(observations, h):
    with pytest.raises(hytq.InputError):
        hytq.load_policy(ROOT / "tests" / "fixtures" / "runs" / "tabular").act(observations, h)


def test_a_factory_must_make_new_simulators_that_last_the_horizon(tmp_path):
    lake = gymnasium.make("FrozenLake-v1")
    with pytest.raises(hytq.InputError, match="a new simulator at each call"):
        hytq.train(tmp_path / "run", env=lambda: lake)
    with pytest.raises(hytq.InputError, match="ends episodes after 100 steps"):
        hytq.train(tmp_path / "run", env=lambda: gymnasium.make("FrozenLake-v1"), horizon=101)


def test_tuples_and_numpy_values_are_arguments_too():
    given = gather(None, {"env_args": {"size": (2, np.int64(3)), "gain": np.float32(0.5)}})
    assert parse(given).env_args == {"size": [2, 3], "gain": 0.5}


def test_a_factory_that_cannot_reach_the_actors_is_refused(tmp_path):
    lock = threading.Lock()
    with pytest.raises(hytq.InputError, match="cannot be sent"):
        hytq.train(tmp_path / "run", env=lambda: lock)
    assert not (tmp_path / "run").exists()
