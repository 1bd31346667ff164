"""Training on top of a controller and within limits, and the evidence for it."""

import re
import shlex

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces as gym
from live_runs import Command, alive, fingerprint, flags, free_port, until
from small_plants import MODEL, oven, regulator
from staging import searched
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from written_runs import write_run

import hytq
from hytq import files
from hytq.config.limits import upper_bound
from hytq.runs.folder import RunFolder

QUICK = {"search_steps": 300_000, "actors": 1}
FAMILY = ("gain = 0.7", "gain = { value = 0.7, range = [0.6, 0.8] }")


def test_a_plant_file_alone_gives_a_better_controller_within_its_limit_and_the_evidence(cli, tmp_path):
    plant, run = oven(tmp_path, FAMILY, ("hold = 15", "hold = 15, max = 52")), tmp_path / "run"
    result, folder = cli("train", "--env", plant, "--out", run, *flags(QUICK)), RunFolder(run)
    said, outcome = " ".join(result.err.split()), folder.read_outcome()
    assert result.status == 0 and "PID: power on T: Kp" in said and "the limit T ≤ 52 is met" in said
    assert outcome["handed_over"] != "the controller" and outcome["gain"]["low"] > 0
    assert folder.read_run().config.divergence == "none" and len(folder.read_offline()) > 10_000
    tags = EventAccumulator(str(run / "tensorboard")).Reload().Tags()["scalars"]
    assert {"search/return", "search/multiplier", "search/broken"} <= {*tags}
    assert "the search alone" in said and [*outcome["returns"]] == ["the search's policy", "the controller"]

    scored = hytq.evaluate(run, against="pid", episodes=300, seed=5, plot=tmp_path / "loop.png")
    assert scored["against"][0]["difference"]["low"] > 0 and (tmp_path / "loop.png").stat().st_size > 10_000
    assert all(one["limits"]["T"]["broken"] <= 0.01 and one["guard_trips"] == 0 for one in scored["points"])
    assert cli("report", run, "--out", tmp_path / "report.html").status == 0
    page = (tmp_path / "report.html").read_text()
    assert all(
        words in page for words in ("Yes. In simulation it is better than pid", "risk to T ≤ 52 at 0.", "not tested?")
    )

    cli("export", run, "--out", tmp_path / "policy.c").assert_refused("--fallback")
    assert "the fallback is 0" in cli("export", run, "--out", tmp_path / "policy.c", "--fallback", 0).out
    (tmp_path / "oven.py").write_text(MODEL.replace("/ 8", "/ 9"))
    cli("train", "--resume", "--out", run).assert_refused("oven.py")


def test_remote_actors_and_a_broken_search_give_the_same_bits(tmp_path):
    settings, port = QUICK | {"env": oven(tmp_path, FAMILY), "search_steps": 100_000}, free_port()
    hytq.train(tmp_path / "whole", progress=False, **settings)
    remote = flags(settings | {"actors": 0, "port": port, "out": tmp_path / "parts"})
    with Command(tmp_path / "head", "train", *remote) as head:
        until(lambda: "hytq actor" in head.output or head.process.poll(), "the invitation")
        joining = [f"127.0.0.1:{port}", "--token-file", tmp_path / "parts" / "token", "--actors", 1]
        with Command(tmp_path / "actor", "actor", *joining):
            until((tmp_path / "parts" / "search.npz").exists, "the search")
            nodes = head.descendants()
    until(lambda: not any(map(alive, nodes)), "the end of the nodes")
    assert not RunFolder(tmp_path / "parts").read_outcome()
    hytq.train(tmp_path / "parts", resume=True, actors=1, progress=False)
    assert fingerprint(tmp_path / "parts") == fingerprint(tmp_path / "whole")


def test_a_callback_stops_the_search_and_a_resume_finishes_it(tmp_path):
    settings, folder = {"env": oven(tmp_path), "search_steps": 20_000, "actors": 1}, RunFolder(tmp_path / "run")
    hytq.train(folder.path, progress=False, callback=lambda report: True, **settings)
    assert folder.read_outcome()["cut_short"]
    assert files.read(folder.path / "search.npz", "search").content["generation"] == 1
    hytq.train(folder.path, progress=False, resume=True)
    assert not folder.read_outcome()["cut_short"]
    assert files.read(folder.path / "search.npz", "search").content["generation"] > 1


class Lever(gymnasium.Env):
    """Each step pays its speed, from 0 to 1. Only the speed's own `info` shows it."""

    observation_space = gym.Box(0, 1, (1,))

    def __init__(self, discrete=False, least=0.0):
        self.action_space, self._least = gym.Discrete(5) if discrete else gym.Box(0, 4, (1,)), least

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._h = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self._h, speed = self._h + 1, float(np.ravel(action)[0]) / 4
        return np.float32([self._h / 9]), speed, False, False, {"speed": max(speed, self._least * (self._h > 2))}


LEVER = {"env": Lever, "horizon": 4, "model": "mlp", "width": 16, "fit_steps": 150, "progress": False}


@pytest.mark.parametrize("discrete", [True, False])
def test_a_limit_on_info_is_kept_with_no_weight_given(tmp_path, discrete):
    hytq.train(tmp_path, env_args={"discrete": discrete}, limit="speed=:0.6", iterations=4, **LEVER)
    found = hytq.evaluate(tmp_path, env=Lever, vary={}, episodes=2)["nominal_point"]
    assert found["limits"]["speed"]["broken"] == 0 and 0.4 < found["kpis"]["speed"] <= 0.6
    tags = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Tags()["scalars"]
    assert {"limits/multiplier", "limits/broken"} <= {*tags}


def test_a_limit_that_is_not_met_fails_the_run_and_stops_the_export(cli, tmp_path):
    settings = LEVER | {"env_args": {"least": 0.7}, "limit": "speed=:0.6", "iterations": 1, "fit_steps": 1}
    with pytest.raises(hytq.RunError, match=r"not shown to keep speed ≤ 0\.6"):
        hytq.train(run := tmp_path / "run", **settings)
    with pytest.raises(hytq.InputError, match="cannot leave the learner out"):
        hytq.train(run, resume=True, env=Lever, step_budget=0)
    cli("export", run, "--out", tmp_path / "a.onnx").assert_refused("--ignore-limits")
    assert cli("export", run, "--out", tmp_path / "a.onnx", "--ignore-limits").status == 0


def test_a_limit_that_cannot_be_kept_or_found_is_named_before_training(cli, tmp_path):
    train = "train", "--env", oven(tmp_path), "--out", tmp_path / "run"
    result = cli(*train, "--limit", "T=30:")
    assert result.status == 1 and "no policy can keep T ≥ 30" in result.err
    cli(*train, "--limit", "cor=:50").assert_refused("--limit cor", "it has core, T")
    cli(*train, "--step-budget", 0, "--search-steps", 0).assert_refused("needs --search-steps")
    cli(*train, "--limit", "T=:").assert_refused("--limit")
    cli("train", "--env", "Pendulum-v1", "--improve", "pid", "--out", tmp_path / "run").assert_refused("plant file")


@pytest.mark.parametrize(("action", "authority", "earned"), [(2.0, 0.25, 3), (4.0, 0.5, 4)])
def test_a_users_controller_is_improved_within_its_authority_or_handed_back(cli, tmp_path, action, authority, earned):
    (tmp_path / "mine.py").write_text(f"def steady(observation):\n    return [{action}]")
    run, improve = tmp_path / "run", f"{tmp_path}/mine.py:steady"
    learning = {"iterations": 3, "fit_steps": 600} if action < 4 else {"iterations": 1}  # 600 is the default
    learning["search_steps"] = 0
    policy = hytq.train(run, improve=improve, authority=authority, **LEVER | learning)
    assert earned - 0.1 < hytq.evaluate(run, env=Lever, vary={}, episodes=2)["nominal"] <= earned + 1e-6
    assert (RunFolder(run).read_outcome()["handed_over"] == "the controller") == (action == 4)
    assert policy.for_episode(0).act([[0.0]], 0) == pytest.approx(earned, abs=0.1)
    cli("export", run, "--out", tmp_path / "a.onnx").assert_refused("mine.py")


def test_a_controller_on_a_gymnasium_simulator_gets_the_search_with_no_flag(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text("def steady(observation):\n    return [2.0]")
    settings = LEVER | {"iterations": 1, "fit_steps": 1}
    monkeypatch.setattr("hytq.api.improving.SEARCH_EPISODES", 1000)
    hytq.train(run := tmp_path / "run", improve=f"{tmp_path}/mine.py:steady", **settings)
    assert RunFolder(run).read_outcome()["handed_over"] == "the search's policy"
    assert hytq.evaluate(run, env=Lever, vary={}, episodes=2)["nominal"] > 3.5


def test_the_indicators_and_a_limits_figures_by_hand(tmp_path):
    (tmp_path / "m.py").write_text("def f(x, u, p):\n    return {'y': u['u']}")
    text = "model = 'm.py:f'\nstep = 2.0\nhorizon = 4\nstates.y = 0\nactions.u = { low = -5, high = 5, price = 0.5 }\n"
    (tmp_path / "p.toml").write_text(text + "measured.y = { setpoint = 10, max = 11 }")

    def controller(observation, h):
        return [(3, 3, -1, 0.1)[h]]  # y is 6, 12, 10 and 10.2

    found = hytq.evaluate(controller, env=tmp_path / "p.toml", vary={}, episodes=2)["nominal_point"]
    kpis = {"y.absolute_error": 1.55, "y.settled_error": 0.2, "y.overshoot": 2, "y.settling_time": 4}
    assert found["kpis"] == pytest.approx(kpis | {"u.travel": 5.1, "price": 2.55, "y": 9.55, "u": 1.275}, abs=1e-5)
    assert found["limits"] == {"y": pytest.approx({"broken": 1, "upper": 1, "steps": 1, "worst": 12})}
    assert upper_bound(0, 299) == pytest.approx(1 - 0.05 ** (1 / 299)) and upper_bound(0, 298) > 0.01


def test_eval_counts_the_guards_trips_under_a_shift(tmp_path):
    run = write_run(
        tmp_path / "run", regulator(plant := oven(tmp_path, ("move", "fallback = 0, move"))), env=str(plant)
    )
    points = hytq.evaluate(run, vary={"room": [20, -200]}, episodes=4)["points"]
    assert [one["guard_trips"] for one in points] == [0, 1]


def test_the_pid_pairs_crossed_loops(cli, tmp_path):
    rates = "{'a': (0.2 * u['u'] - 2 * u['v'] - x['a']) / 5, 'b': (u['u'] + 0.1 * u['v'] - x['b']) / 5}"
    (tmp_path / "m.py").write_text(f"def f(x, u, p):\n    return {rates}")
    text = "model = 'm.py:f'\nstep = 1.0\nhorizon = 30\nstates = { a = 0, b = 0 }\n"
    text += "".join(f"actions.{name} = {{ low = -5, high = 5 }}\n" for name in "uv")
    (tmp_path / "p.toml").write_text(text + "".join(f"measured.{name}.setpoint = [1, 2]\n" for name in "ab"))
    found = cli("eval", "pid", "--env", tmp_path / "p.toml", "--json").json
    assert re.findall(r"PID: (. on .): Kp (-?)", " ".join(found["notes"])) == [("u on b", ""), ("v on a", "-")]
    assert max(found["nominal_point"]["kpis"][f"{name}.settled_error"] for name in "ab") < 0.03


def test_a_new_log_shows_whether_the_plant_has_left_the_family(cli, tmp_path):
    plant = oven(tmp_path, FAMILY, ("move", "fallback = 0, move"), ("range = [18, 22]", "value = 20"))
    searched(run := tmp_path / "run", env=plant, search_steps=5000)

    def checked(gain):
        env, power = hytq.make(plant, gain=gain), np.repeat(np.random.default_rng(0).integers(100, size=12), 10)
        readings = [env.reset(seed=0)[0][0], *(env.step([x])[0][0] for x in power[:-1])]
        np.savetxt(log := tmp_path / "new log.csv", np.c_[readings, power], "%g", ",", header="T,power", comments="")
        return cli("calibrate", "--run", run, "--real", log)

    assert checked(0.78).status == 0
    said = " ".join((result := checked(0.42)).out.split())
    assert result.status == 1
    assert float(re.search(r"gain has left the family: it is now ([\d.]*\d)", said)[1]) == pytest.approx(
        0.42, abs=0.002
    )
    assert cli(*shlex.split(said.partition("as it now is: hytq ")[2]), "--search-steps", 5000).status == 0
    low, high = RunFolder(tmp_path / "run-new").read_run().config.uncertain["gain"]
    assert 0.4 < low < 0.42 < high < 0.44
