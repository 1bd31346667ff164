"""What a run derives, says and refuses before it starts."""

from dataclasses import FrozenInstanceError

import numpy as np
import pytest
from conftest import ROOT
from live_runs import SIMULATORS

import hytq
from hytq.api.request import Request
from hytq.api.resolving import resolve
from hytq.config import machine, modes
from hytq.config.reading import gather
from hytq.config.request import Config, flag
from hytq.errors import InputError
from hytq.notes import WarningNote

LOG = {"observations": [0, 1, 2], "actions": [0, 1, 1], "rewards": [0, 0, 1], "terminations": [False, False, True]}
TABLE = {"env": f"{SIMULATORS}:Walk", "horizon": 8, "actors": 1}
NETWORK, RPQ = TABLE | {"model": "mlp"}, {"algo": "rpq", "data": LOG}


def prepared(**settings):
    given = gather(None, settings)
    logs = given.pop("data", ())
    return resolve(Request(given | ({"data": ("<arrays>",)} if logs else {}), logs, None))


# For each setting that some run does not read: a value, and such a run.
UNREAD = {
    "env_args": ({"size": 2}, RPQ),
    "env_python": ("python", RPQ),
    "share_steps": (True, RPQ),
    "columns": ({"reward": "profit"}, TABLE),
    "time_limit": (5, TABLE),
    "num_states": (9, TABLE),
    "num_actions": (9, TABLE),
    "reward": ("rewards.py:reward", TABLE),
    "skip_bad_rows": (True, TABLE),
    "offline_share": (0.5, TABLE),
    "dual": ("fitted", TABLE | {"divergence": "none"}),
    "perturb": (2, TABLE),
    "width": (8, TABLE),
    "fit_steps": (8, TABLE),
    "batch_size": (8, TABLE),
    "learning_rate": (0.1, TABLE | {"model": "linear"}),
    "guard_threshold": (0.5, RPQ | {"model": "mlp", "guard": False}),
    "shrink": (True, NETWORK),
    "doubt": (0.1, NETWORK),
    "actors": (2, RPQ),
    "launch": ("processes", RPQ),
    "copies": (2, RPQ),
    "actor_timeout": (5, RPQ),
    "slurm": ({"partition": "cpu"}, TABLE),
    "step_seconds": (3, TABLE),
    "observed": ("0", TABLE),
    "disturbance": ({"wind": "gusts"}, TABLE),
    "risk": (0.1, TABLE),
    "authority": (0.1, TABLE),
}
# The same, for those that such a run refuses.
REFUSED = {
    **dict.fromkeys(("noise", "tail", "target_return", "memory", "exploration", "monitor"), (0.5, RPQ)),
    **dict.fromkeys(
        ("backups", "lookahead", "lanes", "port", "step_budget", "episodes"),
        (2, RPQ),
    ),
    **dict.fromkeys(("density_alpha", "density_bound", "alpha", "rho"), (1, TABLE)),
    **{name: (0.5, RPQ | {"algo": "prorl"}) for name in ("lam", "slip", "fail_reward")},
    "uncertain": ({"noise": (0, 0.5)}, RPQ),
    "real": ("log.csv", RPQ),
    "start": ({"noise": (0, 0.5)}, RPQ),
    "limit": ({"observation": (0, 1)}, RPQ),
    "improve": ("pid", RPQ),
    "search_steps": (1000, TABLE),
    "recency": (2, RPQ),
    "overlap": (True, RPQ),
    "select": ("best", RPQ),
    "guard": (True, TABLE),
    "divergence": ("kl", RPQ | {"algo": "prorl"}),
    "action_bins": (3, TABLE),
    "action_mask": (True, TABLE),
    "history": (2, TABLE | {"model": "tabular"}),
}
# With only a log, `env` gives its spaces and `horizon` is what `eval` runs for.
ALWAYS_READ = {
    "algo",
    "env",
    "horizon",
    "gamma",
    "data",
    "model",
    "iterations",
    "time_budget",
    "seed",
    "init",
    "threads",
    "unwrap",
}


@pytest.mark.parametrize("name", sorted(Config.model_fields.keys() - ALWAYS_READ))
def test_a_setting_that_nothing_reads_is_named(name):
    value, run = (UNREAD | REFUSED)[name]
    if name in REFUSED:
        with pytest.raises(InputError, match=flag(name)):
            prepared(**run | {name: value})
    else:
        (warning,) = [note for note in prepared(**run | {name: value}).notes if "is ignored" in note]
        assert warning.startswith(f"warning: {flag(name)} is ignored: ")


@pytest.mark.parametrize(
    ("settings", "derived"),
    [
        ({"env": "CartPole-v1"}, {"lanes": 16, "gamma": 0.99, "select": "cautious"}),
        ({"env": "CartPole-v1", "horizon": 1000}, {"gamma": 0.995}),
        ({"env": "CartPole-v1", "lam": 20}, {"divergence": "tv", "slip": 0}),
        ({"env": "CartPole-v1", "backups": 0}, {"lanes": 0, "gamma": 1, "episodes": 32}),
        ({"env": "CartPole-v1", "horizon": 64}, {"backups": 0, "gamma": 1}),
        (
            {"env": "CartPole-v1", "episodes": 8, "divergence": "kl"},
            {"lanes": 0, "dual": "closed-form"},
        ),
        ({"env": "Pendulum-v1", "horizon": 30}, {"lanes": 16, "perturb": 1}),
        ({"env": "Pendulum-v1", "horizon": 16, "divergence": "none"}, {"backups": 0, "perturb": None}),
        ({"env": "CartPole-v1", "gamma": 0.99, "horizon": 50}, {"backups": 0}),
        ({"env": "CartPole-v1", "gamma": 0.99, "share_steps": False}, {"backups": 0}),
        ({"env": "Pendulum-v1"}, {"model": "mlp", "gamma": 0.975, "lookahead": 1}),
        ({"env": "Pendulum-v1"}, {"width": 128, "learning_rate": 0.001}),
        ({"env": "Pendulum-v1", "width": 32}, {"learning_rate": 0.003}),
        ({"env": "FrozenLake-v1", "gamma": 0.9}, {"backups": 0, "shrink": False, "overlap": False}),
        ({"env": "FrozenLake-v1", "gamma": 0.9, "horizon": 50_000}, {"backups": None, "model": "tabular"}),
    ],
)
def test_what_is_derived(settings, derived):
    assert prepared(**settings).run.config.model_dump(include=set(derived)) == derived


@pytest.mark.parametrize(
    ("settings", "sizes"),
    [
        ({"env": "CartPole-v1", "step_budget": 320_000}, (16_000, 500, 320_000)),
        ({"env": "CartPole-v1", "episodes": 8}, (4000, 200, 40_000)),
        ({"env": "Pendulum-v1"}, (3200, 267, 60_000)),
    ],
)
def test_a_runs_sizes_follow_from_its_budget(settings, sizes):
    plan = prepared(**settings).run.plan
    assert (plan.collection.iteration_steps, plan.form.backups, plan.schedule.planned_steps) == sizes


CARTPOLE = {"env": "CartPole-v1", "actors": 1}
OVEN = {"env": ROOT / "tests/fixtures/runs/version-3/oven.toml", "improve": "none", "actors": 1}


@pytest.mark.parametrize(
    ("settings", "parts"),
    [
        (CARTPOLE, [modes.StationaryQ, modes.InSlots, modes.NoBudget, modes.PricedCaution, modes.NoSearch]),
        (CARTPOLE | {"backups": 0, "divergence": "kl"}, [modes.BackwardPass, modes.InEpisodes, modes.DerivedLam]),
        (CARTPOLE | {"lanes": 0, "step_budget": 9000}, [modes.StationaryQ, modes.InEpisodes, modes.StepBudget]),
        (OVEN | {"step_budget": 0}, [modes.SearchOnly, modes.ReturnSearch, modes.NoController, modes.NotRobust]),
        (RPQ | {"lam": 2}, [modes.GivenLevel]),
    ],
)
def test_each_mode_is_a_type(settings, parts):
    plan = prepared(**settings).run.plan
    assert set(parts) <= set(map(type, vars(plan).values()))
    assert None not in vars(plan).values()
    with pytest.raises(FrozenInstanceError):
        plan.gamma = 0.5


def test_only_a_warning_is_of_that_kind():
    notes = prepared(**TABLE, width=8, memory=1e-4).notes
    assert {note.startswith("warning: "): isinstance(note, WarningNote) for note in notes} == {True: True, False: False}


def test_a_simulators_mask_is_kept_to_unless_the_user_says_otherwise():
    default, plain = (prepared(env="Taxi-v4", action_mask=on) for on in (None, False))
    assert any("--no-action-mask" in note for note in default.notes)
    assert (default.run.spaces.masked, plain.run.spaces.masked, plain.notes) == (True, False, [])


def test_more_actors_are_started_only_for_a_costly_simulator(monkeypatch):
    monkeypatch.setattr(machine, "cores", lambda: 8)
    costs = (1e-5, 1e-5), (0.01, 0.01), (0.01, 0.001)  # cheap; busy; and waiting, as on a licence server
    assert [machine.actors(machine.StepCost(*cost), 3200, 32) for cost in costs] == [1, 7, 16]
    assert prepared(**TABLE | {"actors": None, "env_args": {"sleep": 0.02}}).run.config.actors == 16


def test_the_memory_bound_is_checked_before_the_run():
    with pytest.raises(InputError, match="this machine has"):
        prepared(**TABLE, memory=1e6)
    with pytest.raises(InputError, match="one iteration's rows"):
        prepared(**TABLE, memory=1e-6)
    assert any("after 4 iterations" in note for note in prepared(**TABLE, memory=1e-4).notes)


def test_refusals_lead_somewhere(cli, tmp_path):
    np.savez(tmp_path / "log.npz", **LOG)
    cli("train", "--data", tmp_path / "log.npz", "--out", tmp_path / "a").assert_refused("--algo rpq")
    cli("train", "--env", "CartPole-v1", "--backups", 5, "--gamma", 1, "--out", tmp_path / "a").assert_refused(
        "--gamma below 1"
    )
    cli("train", "--env", "Pendulum-v1", "--model", "linear", "--out", tmp_path / "a").assert_refused("--action-bins")


def test_the_version_and_short_help(cli):
    assert cli("--version").out == f"hytq {hytq.__version__}\n"
    short, whole = cli("train", "-h").out, cli("train", "--help-all").out
    assert "--step-budget" in short and "--init" not in short and "--init" in whole
