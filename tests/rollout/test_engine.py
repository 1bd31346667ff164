from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from playing import play_rows

from hytq.config.limits import Limits
from hytq.errors import RunError
from hytq.perturbations import Perturbations
from hytq.policies import networks
from hytq.policies.continuous import ActorPolicy
from hytq.policies.functions import Function, Standardiser
from hytq.policies.memory import Window
from hytq.policies.policy import Step
from hytq.policies.scripted import OpenLoop, Population, idle
from hytq.randomness import Stream, normals, uniforms
from hytq.rollout.runner import LocalRunner
from hytq.rollout.task import Player, Task
from hytq.rollout.tickets import Exploration, Options, Positions, Result, Ticket
from hytq.scenarios import RUINED, Scenarios
from hytq.simulators.make import Simulator


class Walk(gymnasium.Env):
    """x moves by the action, is paid −|x|, and ends past `wall`. Its second reading counts the steps."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, wall=2.5, spread=0.0, blows_up=False):
        self.wall = wall
        self.spread = spread
        self.blows_up = blows_up

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.zeros(2, np.float32)
        return self.state, {}

    def step(self, action):
        self.state += [action[0] + self.spread * self.np_random.normal(), 1]
        x = float(self.state[0])
        reward = np.nan if self.blows_up and x > 1 else -abs(x)
        return self.state, reward, abs(x) > self.wall, False, {"is_success": x == 1, "x": x}


def task_of(horizon=4, copies=None, args=None, **fields):
    simulator = Simulator(Walk, args or {}, copies=copies)
    return Task(simulator, simulator.describe().spaces, horizon, **fields)


def scenarios_of(count, seed=0):
    return Scenarios.nominal(count, np.random.default_rng(seed))


def holding(spaces, *actions):
    return OpenLoop(spaces, None, np.array(actions, np.float32).reshape(-1, 1, 1))


def soft_actor(spaces):
    rng = np.random.default_rng(0)
    weights = networks.first_weights("mlp", rng, spaces, 64, 2 * spaces.action_size)
    weights["head"] = rng.normal(0, 0.1, weights["head"].shape).astype(np.float32)
    return ActorPolicy(spaces, None, Function.stationary("mlp", weights, Standardiser.identity(spaces)))


def same_bits(ours: Result, theirs: Result) -> bool:
    ours, theirs = (result.packed()[1] for result in (ours, theirs))
    return ours.keys() == theirs.keys() and all(ours[name].tobytes() == theirs[name].tobytes() for name in ours)


def test_trials_hold_the_figures_of_a_case_worked_by_hand():
    task = task_of(limits=Limits({"x": (None, 1.2)}))
    options = Options(gamma=0.5, info=True, extremes=True)
    with LocalRunner(task) as runner:
        trials = runner.play(holding(task.spaces, 1, 0.3125), scenarios_of(1).for_members(2), options)
    assert trials.returns.tolist() == [-6, -3.125]
    assert trials.discounted.tolist() == [-2.75, -1.015625]
    assert trials.lengths.tolist() == [3, 4]
    assert trials.peaks[:, 0] == pytest.approx([1.8, 0.05])
    assert trials.steps_kept[:, 0].tolist() == [1, 3]
    assert trials.success.tolist() == [1, 0]
    assert trials.info["x"].tolist() == [2, 0.78125]
    assert trials.extremes[0].tolist() == [[0, 0], [3, 3]]
    assert np.isnan(trials.tripped).all()
    assert not trials.explored.any()


def test_an_episode_that_stops_being_finite_is_an_error_unless_that_is_tolerated():
    task = task_of(args={"blows_up": True})
    policy = holding(task.spaces, 1, 0)
    scenarios = scenarios_of(1).for_members(2)
    with LocalRunner(task) as runner:
        assert runner.play(policy, scenarios, Options(tolerant=True)).returns.tolist() == [RUINED, 0]
        with pytest.raises(RunError, match="at step 1, the reward is NaN"):
            runner.play(policy, scenarios)


def test_settings_override_the_point_and_no_point_is_the_nominal_simulator():
    task = task_of(horizon=9, uncertain={"wall": (0.5, 5.5)})
    policy = holding(task.spaces, 1)
    at_ends = Scenarios(np.array([[0.5], [5.5]]), np.zeros(2, int))
    with LocalRunner(task) as runner:
        assert runner.play(policy, at_ends).lengths.tolist() == [1, 6]
        assert runner.play(policy, at_ends, Options({"wall": 3.5})).lengths.tolist() == [4, 4]
        assert runner.play(policy, scenarios_of(2)).lengths.tolist() == [3, 3]
        assert runner.play(policy, scenarios_of(1), Options({"wall": "200%"})).lengths.tolist() == [6]


def test_each_member_of_a_population_earns_what_it_would_alone():
    task = task_of(horizon=6, args={"spread": 0.3})
    spaces = task.spaces
    rng = np.random.default_rng(0)
    like = networks.first_weights("shortcut", rng, spaces, 4, 1)
    weights = {name: rng.normal(0, 0.4, (3, *array.shape)).astype(np.float32) for name, array in like.items()}
    actor = Function("shortcut", weights, np.zeros(1, int), Standardiser.identity(spaces))
    scenarios = scenarios_of(5)
    with LocalRunner(task) as runner:
        together = runner.play(Population(spaces, None, actor), scenarios.for_members(3)).returns
        alone = [runner.play(ActorPolicy(spaces, None, replace(actor, slots=[at])), scenarios) for at in range(3)]
    assert together == pytest.approx(np.concatenate([trials.returns for trials in alone]), abs=1e-4)
    assert len(set(together)) == 15


def test_a_slot_restarts_and_a_cut_or_a_time_limit_is_no_termination():
    task = task_of(horizon=3)
    positions = Positions.at_start(replace(scenarios_of(3), members=np.arange(3)))
    exploration = Exploration.of(3, cut=[9, 9, 2])
    with LocalRunner(task) as runner:
        order = runner.issue(holding(task.spaces, 1, 0, 0), positions, 4, exploration, scenarios_of(3, seed=1))
        result = runner.gather(order)
    rows = result.recorded
    assert rows.steps.tolist() == [0, 1, 2, 0, 0, 1, 2, 0, 0, 1, 0, 1]
    assert np.flatnonzero(rows.truncated).tolist() == [2, 6, 9, 11]
    assert not rows.terminated.any()
    assert result.trials.slots.tolist() == [0, 1, 2, 2]
    assert result.trials.cut.tolist() == [False, False, True, True]
    assert len({*result.trials.scenarios.seeds, *result.positions.scenarios.seeds}) == 7
    assert result.positions.episodes.tolist() == [1, 1, 2]
    assert result.positions.lengths.tolist() == [1, 1, 0]


@pytest.mark.parametrize("history", [1, 3])
def test_slots_give_the_same_bits_whoever_holds_them_and_however_many_copies_run(history):
    task = task_of(horizon=12, args={"spread": 0.5}, history=history, uncertain={"noise": (0.0, 0.3)})
    window = Window(task.spaces, history)
    policy = window.policy(soft_actor(window.wide))
    sizes = Perturbations.usual(task.spaces, np.ones(2), np.array([True, False]))
    exploration = Exploration.of(6, uniform=[0, 0, 0, 0.3, 0.3, 1], hold=3, policy_noise=[0, 1, 1, 1, 0, 0], cut=9)
    rng = np.random.default_rng(0)

    def scenarios():
        perturbed = Scenarios.at(0.3 * rng.random((4, 1)), rng).perturbed(sizes)
        return perturbed.then(Scenarios.at(np.zeros((2, 1)), rng))

    steady = Player(task)
    others = [Player(replace(task, simulator=replace(task.simulator, copies=copies))) for copies in (1, 2, 6)]
    positions = Positions.at_start(scenarios())
    replayed = 0
    for _ in range(8):
        ticket = Ticket(positions, exploration, Options(steps=5, rows=True, trains=True), scenarios(), width=6)
        expected = steady.serve(ticket, policy)
        parts = [Ticket.unpacked(*part.packed()) for part in ticket.split(np.sort(rng.integers(3, size=6)))]
        results = [others[rng.integers(3)].serve(part, policy) for part in parts]
        shared = Result.concatenate([Result.unpacked(*result.packed()) for result in results])
        assert same_bits(shared, expected)
        assert not expected.replayed
        assert expected.recorded.bootstraps.sum() == 30
        assert len(expected.recorded) == 30 + np.minimum(positions.lengths, history - 1).sum()
        replayed += shared.replayed
        positions = Positions.from_arrays(shared.positions.arrays())
    assert replayed > 20
    assert positions.episodes.min() >= 3


def test_whole_episodes_give_the_same_bits_in_any_tickets():
    task = task_of(horizon=8, args={"spread": 0.5})
    policy = soft_actor(task.spaces)
    exploration = Exploration.of(70, dither=0.2, policy_noise=1)
    ticket = Ticket(Positions.at_start(scenarios_of(70)), exploration, Options(rows=True, info=True), width=64)
    player = Player(replace(task, simulator=replace(task.simulator, copies=5)))
    parts = [player.serve(part, policy) for part in ticket.split(np.arange(70) // 9)]
    assert same_bits(Result.concatenate(parts), Player(task).serve(ticket, policy))


def test_uniform_actions_come_at_their_rate_and_are_held():
    task = task_of(horizon=40, args={"wall": 99.0})
    exploration = Exploration.of(50, uniform=0.3, hold=4)
    with LocalRunner(task) as runner:
        result = runner.gather(runner.issue(idle(task.spaces), Positions.at_start(scenarios_of(50)), 40, exploration))
    actions = result.recorded.actions.reshape(-1, 4)
    assert (actions == actions[:, :1]).all()
    assert np.mean(actions != 0) == pytest.approx(0.3, abs=0.06)
    assert np.array_equal(result.recorded.extras["explored"], actions.ravel() != 0)
    assert result.trials.explored.all()


def test_a_vector_form_plays_whole_episodes_and_takes_settings():
    simulator = Simulator("CartPole-v1")
    task = Task(simulator, simulator.describe().spaces, 50)
    with LocalRunner(task) as runner:
        nominal = runner.play(idle(task.spaces), scenarios_of(500))
        weak = runner.play(idle(task.spaces), scenarios_of(500), Options({"force_mag": 2.0}))
        slipping = runner.play(idle(task.spaces), scenarios_of(500), Options({"noise": 1.0}))
    assert task.in_arrays
    assert 9 < nominal.returns.mean() < 10
    assert weak.returns.mean() > 15
    assert slipping.returns.mean() == pytest.approx(22, abs=2)
    assert np.isnan(nominal.success).all()


def test_random_numbers_are_uniform_and_independent_across_seeds_steps_and_streams():
    seeds = np.arange(20_000)
    draws = np.hstack(
        [
            uniforms(Stream.SLIPS, seeds, 0, 2),
            uniforms(Stream.SLIPS, seeds, 1),
            uniforms(Stream.SLIPS, seeds + 1),
            uniforms(Stream.DITHER, seeds),
        ]
    )
    assert np.abs(np.corrcoef(draws.T) - np.eye(5)).max() < 0.03
    assert np.abs(np.sort(draws, axis=0).T - seeds / len(seeds)).max() < 0.015
    normal = normals(Stream.POLICY_NOISE, seeds, 0, 3)
    assert np.cov(normal.T) == pytest.approx(np.eye(3), abs=0.04)
    assert np.mean(np.abs(normal) > 2) == pytest.approx(0.0455, abs=0.004)


class FarAway(Walk):
    """Its readings move by far less than float32 can show at their size."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,), np.float64)

    def reset(self, *, seed=None, options=None):
        self.state = np.full(2, 1e9 + 0.25)
        return self.state, {}

    def step(self, action):
        self.state += 0.125
        return self.state, 0.0, False, False, {}


class Differencing(ActorPolicy):
    """Under a history of 2, it takes the last change of the first reading as its action."""

    def step(self, memory, columns, mask, context):
        return Step(columns[:, 2:3].astype(np.float32), memory)


def test_a_policys_memory_keeps_the_precision_of_its_observations():
    simulator = Simulator(FarAway)
    window = Window(simulator.describe().spaces, 2)
    rows = play_rows(simulator, 1, 3, window.policy(Differencing(window.wide, None, None))).recorded
    assert rows.actions.ravel().tolist() == [0, 0.125, 0.125]
