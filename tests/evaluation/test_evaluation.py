import math
import threading
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from written_runs import cartpole_run, cliff_run, linear_policy, table, write_run

import hytq
from hytq.policies.composite import MixturePolicy
from hytq.policies.discrete import GreedyPolicy, StochasticPolicy
from hytq.runs.folder import Checkpoint, RunFolder
from hytq.simulators.make import Simulator
from hytq.simulators.shifts.parameters import Parameters
from hytq.spaces import Spaces

# Pays `power` (derived from `mass`), plus `bonus`, for action 1. It observes the step, and lasts 10.
PLANT = """
import gymnasium
import numpy as np

class Plant(gymnasium.Env):
    scale = 1.0
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, bonus=0.0, noise=0.0, **ignored):
        print("a simulator that talks")
        self.mass, self.bonus, self.unused, self.h = 1.0, bonus + noise, 1.0, 0
        self.power = 2 * self.mass * self.scale

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.h = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.h += 1
        return np.float32([self.h]), action * (self.power + self.bonus) + 0 / self.mass, False, False, {}

def make(**arguments):
    return gymnasium.wrappers.TimeLimit(Plant(**arguments), 10)
"""


@pytest.fixture
def plant(tmp_path):
    """A run that takes action 1 from step 5 on, and so earns 5 × 2."""
    (tmp_path / "plant.py").write_text(PLANT)
    env = f"{tmp_path}/plant.py:make"
    policy = linear_policy(Simulator(env).describe().spaces, [[0, 1]], [0, -4.5])
    return write_run(tmp_path / "run", policy, env=env, horizon=10)


def means(result):
    return [point["mean"] for point in result["points"]]


@pytest.mark.parametrize(
    ("divergence", "lam", "expected"), [("none", None, [-14.5, -45.8, -123.8]), ("kl", 30, [-15.2, -20.7, -43.2])]
)
def test_a_known_model_gives_exact_returns(cli, tmp_path, divergence, lam, expected):
    result = cli("eval", cliff_run(tmp_path, divergence, lam), "--vary", "noise=0.005,0.1,0.3", "--json").json
    assert means(result) == pytest.approx(expected, abs=0.05)
    assert all(point["low"] == point["mean"] == point["high"] for point in result["points"])
    assert [(point["name"], point["value"]) for point in result["points"]] == [("noise", v) for v in (0.005, 0.1, 0.3)]
    assert result["nominal"] == {"none": -13, "kl": -15}[divergence]  # the training noise is left out
    assert result["worst"] == means(result)[2]
    assert result["average"] == pytest.approx(np.mean(expected), abs=0.05)
    assert hytq.evaluate(tmp_path, vary={"noise": np.array([0.005, 0.1, 0.3])}) == result
    assert hytq.evaluate(tmp_path, vary={}, noise=0.1)["nominal"] == means(result)[1]


def test_the_simulator_agrees_with_its_model(tmp_path):
    run, vary = cliff_run(tmp_path, "kl", 30), {"noise": [0.2], "breakdown": [0.02]}
    exact = hytq.evaluate(run, vary=vary)
    hidden = hytq.evaluate(
        run, vary=vary, episodes=1500, env=lambda: gymnasium.Wrapper(gymnasium.make("CliffWalking-v1"))
    )
    for known, sampled in zip(exact["points"], hidden["points"], strict=True):
        assert known["exact"] and not sampled["exact"]
        assert sampled["low"] < known["mean"] < sampled["high"]
        assert sampled["worst_tenth"] == pytest.approx(known["worst_tenth"], rel=0.15)
    # The path has 15 steps, and a breakdown after step t forfeits 50 − t steps at −100 each.
    by_hand = -sum(0.98**t for t in range(15)) - sum(0.98 ** (t - 1) * 0.02 * 100 * (50 - t) for t in range(1, 15))
    assert means(exact)[1] == pytest.approx(by_hand)


def test_random_policies_are_scored_as_they_act(tmp_path):
    spaces = Simulator("CliffWalking-v1").describe().spaces
    up, right = (GreedyPolicy(spaces, 2, table(np.tile(np.eye(4)[action], (2, 48, 1)))) for action in (0, 1))
    coin = StochasticPolicy(spaces, None, table(np.tile([0, 0, -np.inf, -np.inf], (1, 48, 1))))
    # Going right from the start costs 100. A mixture draws once, (−2 − 200) / 2; a coin, at each step.
    for policy, expected in ((MixturePolicy(spaces, 2, (up, right)), -101), (coin, (-2 - 2 - 101 - 200) / 4)):
        run = write_run(tmp_path / type(policy).__name__, policy, env="CliffWalking-v1", horizon=2)
        result = hytq.evaluate(run, vary={})
        assert (result["nominal"], result["nominal_point"]["worst_tenth"]) == (pytest.approx(expected), -200)


def test_the_put_options_default_suite_gives_the_exact_returns(tmp_path):
    """The policy exercises below 97. Its exact return comes from the binomial tree."""
    spaces = Simulator("hytq/PutOption-v0").describe().spaces
    run = write_run(tmp_path, linear_policy(spaces, [[0, -1]], [0, 97]), env="hytq/PutOption-v0", horizon=20)
    result = hytq.evaluate(run)
    assert [point["value"] for point in result["points"]] == [0.4, 0.6, 0.7, 0.8]
    for point in result["points"]:
        start, value = np.linspace(95, 105, 2001)[:, None], np.zeros((2001, 21))
        for h in reversed(range(20)):
            price = start * 1.02 ** np.arange(h + 1) * 0.98 ** np.arange(h, -1, -1)
            hold = point["value"] * value[:, 1 : h + 2] + (1 - point["value"]) * value[:, : h + 1]
            value = np.where(price < 97, 100 - price, hold)
        assert point["mean"] == pytest.approx(value.mean(), abs=1.5 * (point["high"] - point["mean"]))


def test_cartpoles_cached_values_follow_its_attributes():
    shifted = Parameters(Simulator("CartPole-v1")).checked({"length": 2, "masspole": 0.5})
    assert shifted.vectorised
    for env in (shifted.make().unwrapped, shifted.make_vector(2, 500).unwrapped):
        assert (env.length, env.polemass_length, env.total_mass) == (2, 1.0, 1.5)
    assert gymnasium.make("CartPole-v1").unwrapped.polemass_length == 0.05


def test_another_thread_builds_its_simulator_unchanged():
    others = []

    def make():
        thread = threading.Thread(target=lambda: others.append(gymnasium.make("CartPole-v1").unwrapped))
        thread.start()
        thread.join()
        return gymnasium.make("CartPole-v1")

    assert Parameters(Simulator(make)).checked({"length": 2}).make().unwrapped.polemass_length == 0.2
    assert {(env.length, env.polemass_length) for env in others} == {(0.5, 0.05)}


def test_cartpoles_default_suite_is_the_shift_score(tmp_path):
    result = hytq.evaluate(cartpole_run(tmp_path), episodes=8, horizon=60)
    expected = {"noise": [0.2, 0.3, 0.4, 0.5], "force_mag": [2, 4, 20, 40], "length": [0.1, 0.25, 1, 2]}
    assert [point["settings"] for point in result["points"]] == [{k: v} for k in expected for v in expected[k]]
    assert result["average"] == pytest.approx(np.mean(means(result)))


@pytest.mark.parametrize("env", ["Acrobot-v1", "MountainCar-v0", "Pendulum-v1", "FrozenLake8x8-v1", "LunarLander-v3"])
def test_every_default_suite_suits_its_simulator(tmp_path, env):
    if "Lunar" in env:
        pytest.importorskip("Box2D")
    spaces = Simulator(env, action_bins=3 if "Pendulum" in env else None).describe().spaces
    policy = linear_policy(spaces, np.zeros((spaces.num_inputs, spaces.num_actions)))
    result = hytq.evaluate(write_run(tmp_path, policy, env=env, horizon=3), episodes=2)
    assert len({point["name"] for point in result["points"]}) > 1


def test_arguments_attributes_and_delay(cli, plant):
    flags = ["bonus=1", "mass=2,3", "scale=0.5", "env.noise=3", "action_delay=2,99", "unused=7"]
    result = cli("eval", plant, *(f"--vary={one}" for one in flags), "--episodes", 2, "--json").json
    assert (result["nominal"], means(result)) == (10, [15, 20, 30, 5, 25, 6, 0, 10])
    assert result["worst_point"] == {"action_delay": 99}
    assert [note.split()[0] for note in result["notes"]] == ["unused"]


class Shop(gymnasium.Env):
    observation_space, action_space, metadata = gymnasium.spaces.Box(-1, 1, (1,)), gymnasium.spaces.Discrete(2), None

    def __init__(self, demand=1.0):
        self.demand, self.cap, self.sales = demand, 2 * demand, []

    @property
    def mean_sales(self):
        return sum(self.sales) / len(self.sales)

    def reset(self, *, seed=None, options=None):
        return np.zeros(1), {}

    def step(self, action):
        return np.zeros(1), self.demand + self.cap, False, False, {}


def test_an_argument_that_the_factory_fixes_is_varied_throughout(plant):
    assert means(hytq.evaluate(plant, env=lambda: Shop(1.0), vary={"demand": [2, 3]})) == [60, 90]
    assert Shop().cap == 2


@pytest.mark.parametrize(
    ("select", "horizon", "expected"), [("last", 10, 3), ("best", 10, 7), ("mixture", 10, None), ("last", 5, None)]
)
def test_the_guarantee_is_of_the_policy_and_horizon_that_are_scored(plant, select, horizon, expected):
    history = [{"iteration": k, "value/robust": value, "return/validation": value} for k, value in [(1, 7), (2, 3)]]
    policy = replace(hytq.load_policy(plant), horizon=10)
    policy = replace(policy, q=replace(policy.q, slots=np.zeros(10, int)))
    settings = {"env": f"{plant.parent}/plant.py:make", "divergence": "kl", "lam": 1, "select": select}
    result = hytq.evaluate(write_run(plant, policy, history, **settings), vary={}, horizon=horizon)
    assert (result["guarantee"] and result["guarantee"]["robust_value"]) == expected


def test_an_estimate_warns_where_the_log_does_not_cover_the_policy(tmp_path):
    # Action 0 leads from state 0 to 1 or 2, and the log has action 0 in state 1 alone.
    spaces = Spaces(gymnasium.spaces.Discrete(3), gymnasium.spaces.Discrete(2))
    run = write_run(tmp_path, GreedyPolicy(spaces, 2, table(np.zeros((2, 3, 2)))), model="tabular")
    log = {"observations": [0, 1, 0, 2], "next_observations": [1, 0, 2, 0], "rewards": [1] * 4}
    log |= {"terminations": [0, 1, 0, 1], "truncations": [0] * 4}
    (warning,) = hytq.evaluate(run, data=log | {"actions": [0, 0, 0, 1]})["notes"]
    assert "with probability 50%" in warning
    assert hytq.evaluate(run, data=log | {"actions": [0] * 4})["notes"] == []


def test_a_grid_tries_every_combination(plant):
    result = hytq.evaluate(plant, vary=["mass=1,2", "bonus=0,1"], grid=True, episodes=2)
    found = [(point["name"], point["value"], point["mean"]) for point in result["points"]]
    assert found == [("mass,bonus", [mass, bonus], 5 * (2 * mass + bonus)) for mass in (1, 2) for bonus in (0, 1)]


def test_random_faults_cost_what_they_should(plant):
    vary = {"noise": [0.5], "breakdown": [0.1], "observation_noise": [5]}
    result = hytq.evaluate(plant, vary=vary, episodes=600, fail_reward=-1)
    breakdown = sum(2 * 0.9**h for h in range(5, 10)) - sum(1 - 0.9**h for h in range(10))
    for point, expected in zip(result["points"], [10, breakdown, 10], strict=True):
        assert point["low"] < expected < point["high"]
    # Each step errs on its own: under noise with probability 1/4, and under blur if it crosses the threshold of 4.5.
    probabilities = [np.full(10, 0.25), np.array([math.erfc((4.5 - h) / 5 / 2**0.5) / 2 for h in range(10)])]
    for point, chance in zip(result["points"][::2], probabilities, strict=True):
        deviation = 2 * math.sqrt((chance * (1 - chance)).sum())
        assert point["high"] - point["mean"] == pytest.approx(1.964 * deviation / math.sqrt(600), rel=0.1)


def test_a_discrete_observation_is_misread_with_the_given_chance(tmp_path):
    spaces = Simulator("CliffWalking-v1").describe().spaces
    q = np.tile([0.0, 1, 0, 0], (1, 48, 1))
    q[0, 36] = [1, 0, 0, 0]  # up from the start; anywhere else right, which from the start costs 100
    run = write_run(tmp_path, GreedyPolicy(spaces, 1, table(q)), env="CliffWalking-v1")
    (point,) = hytq.evaluate(run, vary="observation_noise=0.5", episodes=2000)["points"]
    assert point["low"] < -1 - 99 * 0.5 * 47 / 48 < point["high"]


def test_the_seed_alone_chooses_the_episodes(tmp_path):
    spaces = Simulator("hytq/PutOption-v0").describe().spaces
    runs = [
        write_run(tmp_path / str(seed), linear_policy(spaces, [[0, 0]], [0, 1]), env="hytq/PutOption-v0", seed=seed)
        for seed in (0, 1)
    ]
    first, second = (hytq.evaluate(run, vary="p_up=0.9", episodes=50) for run in runs)
    assert first["nominal"] == second["nominal"] == first["worst"]  # exercising at once depends on the start alone
    assert hytq.evaluate(runs[0], vary={}, episodes=50, seed=1)["nominal"] != first["nominal"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--vary", "mas=1"], ["no argument or attribute 'mas'", "did you mean 'mass'"]),
        (["--vary", "ignored=1"], ["no argument or attribute"]),
        (["--vary", "h=3"], ["reset overwrites"]),
        (["--vary", "mass"], ["NAME=V1,V2"]),
        (["--vary", "mass=heavy"], ["takes numbers"]),
        (["--vary", "mass=nan"], ["finite"]),
        (["--vary", "noise=1.5"], ["from 0 to 1"]),
        (["--vary", "action_delay=0.5"], ["whole numbers"]),
        (["--episodes", "1"], ["at least 2"]),
        (["--episodes", "0"], ["--episodes"]),
        (["--env", "CartPole-v1"], ["the policy is for"]),
        (["--lam", "3"], ["--lam", "--data"]),
        (["--data", "log.npz", "--vary", "mass=1"], ["--vary", "--data"]),
        (["--data", "log.npz", "--noise", "0.1"], ["--noise", "--data"]),
        (["--data", "log.npz", "--divergence", "kl"], ["needs --lam"]),
        (["--data", "log.npz"], ["log.npz"]),
    ],
)
def test_bad_input_is_refused(cli, plant, flags, words):
    cli("eval", plant, *flags).assert_refused(*words)


def test_runs_that_cannot_be_tested_are_refused(cli, tmp_path):
    cli("eval", tmp_path).assert_refused("not a run folder")
    cli("eval", cliff_run(tmp_path / "cliff"), "--horizon", 51).assert_refused("50 steps")
    policy = hytq.load_policy(tmp_path / "cliff")
    with pytest.raises(hytq.InputError, match="path of a run folder"):
        hytq.evaluate(policy)
    cli("eval", write_run(tmp_path / "logged", policy)).assert_refused("--env", "--data")
    cli("eval", write_run(tmp_path / "notebook", policy, env="<factory>")).assert_refused("Python object")
    spaces = Simulator("FrozenLake-v1").describe().spaces
    lake = write_run(tmp_path / "lake", GreedyPolicy(spaces, None, table(np.zeros((1, 16, 4)))), env="FrozenLake-v1")
    cli("eval", lake, "--vary", "map_name=8x8").assert_refused("changes the simulator's observations")


def test_a_simulator_that_fails_names_the_point(cli, plant):
    result = cli("eval", plant, "--vary", "mass=0")
    assert result.status == 1
    assert "failed at mass=0: ZeroDivisionError" in result.err


def test_the_table_shows_each_point_and_the_guarantee(cli, tmp_path):
    lines = cli("eval", cliff_run(tmp_path, "kl", 30)).out.splitlines()
    assert next(line for line in lines if line.startswith("noise=0.3")).split()[:3] == ["noise=0.3", "-43.17", "exact"]
    assert "at least -16.16 − 30·E_P[Σ_t KL(P, P°)]" in lines[-1]


def test_an_unfinished_run_gets_a_note(plant):
    policy, history = hytq.load_policy(plant), [{"iteration": 1}, {"iteration": 2}]
    for iterations, expected in ((2, 0), (5, 1)):
        run = write_run(
            plant,
            policy,
            history,
            env=f"{plant.parent}/plant.py:make",
            horizon=10,
            iterations=iterations,
            fail_reward=0,
        )
        RunFolder(run).write_checkpoint(Checkpoint(2, {}, history))
        notes = hytq.evaluate(run, vary={}, episodes=2)["notes"]
        assert len(notes) == expected and all("has not run all its iterations (2 so far)" in note for note in notes)


@pytest.mark.parametrize(
    ("flags", "status"),
    [
        (["--vary", "scale=1e308"], 2),
        (["--vary", "scale=3e38"], 1),
        (["--env-arg", "bonus=1e308"], 1),
        (["--vary", "breakdown=0.5", "--fail-reward", "-1e308"], 1),
        (["--vary", "scale=1e37"], 0),
    ],
)
def test_figures_that_overflow_give_one_line_and_no_json(cli, plant, flags, status):
    result = cli("eval", plant, *flags, "--episodes", 4, "--json")
    assert result.status == status
    assert (
        (result.out == "" and result.err.splitlines()[-1].startswith("error:"))
        if status
        else result.json["worst"] > 1e37
    )


def test_exact_figures_that_overflow_are_refused(cli, tmp_path):
    policy = hytq.load_policy(cliff_run(tmp_path))
    run = write_run(tmp_path, policy, env="CliffWalking-v1", divergence="kl", lam=1e-320)
    result = cli("eval", run, "--vary", "noise=0.1", "--json")
    assert result.json["guarantee"] is None and "no guarantee" in result.err
    assert cli("eval", run, "--vary", "breakdown=1e-9", "--fail-reward", "-1e308", "--json").status == 1
    assert cli("solve", "--env", "CliffWalking-v1", "--horizon", 9, "--fail-reward", "-1e308", "--json").status == 1


def test_continuous_actions_are_scored_under_noise_and_delay():
    class Valve(gymnasium.Env):
        observation_space, action_space = gymnasium.spaces.Box(0, 9, (1,)), gymnasium.spaces.Box(2, 6, (2, 1))

        def reset(self, *, seed=None, options=None):
            return np.zeros(1), {}

        def step(self, action):
            assert self.action_space.contains(action)
            return np.zeros(1), float(action.sum()), False, False, {}

    vary = {"noise": [1], "action_delay": [2]}
    result = hytq.evaluate(lambda observation, h: [2 + h, 2], env=Valve, horizon=4, vary=vary, episodes=200)
    noisy, late = result["points"]
    assert (result["nominal"], late["mean"]) == (4 + 5 + 6 + 7, 4 + 4 + 4 + 5)
    assert noisy["low"] < 4 * 8 < noisy["high"]


def test_with_lookahead_the_guarantee_is_of_blocks_of_steps(plant):
    policy, history = hytq.load_policy(plant), [{"iteration": 1, "value/robust": 3}]
    settings = {"env": f"{plant.parent}/plant.py:make", "divergence": "kl", "lam": 1, "gamma": 0.5, "lookahead": 3}
    result = hytq.evaluate(write_run(plant, replace(policy, horizon=None), history, horizon=10, **settings), vary={})
    assert all(text in result["guarantee"]["statement"] for text in ("stands for 3 in a row", "0.125^(t+1)"))
