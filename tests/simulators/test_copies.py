"""How many copies of a simulator run side by side, and that their number changes no result."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from playing import play_rows

from hytq.actors.worker import Worker
from hytq.config.defaults import for_hytq
from hytq.config.request import parse
from hytq.policies import networks
from hytq.policies.discrete import GreedyPolicy
from hytq.policies.functions import Function, Standardiser
from hytq.policies.policy import Step
from hytq.rollout.tickets import Exploration, Options, Positions, Ticket
from hytq.runs.run import Run
from hytq.scenarios import Scenarios
from hytq.simulators import probes
from hytq.simulators.make import Simulator

GUESS = f"{Path(__file__).with_name('plants.py')}:Guess"


def measured(copies=None, **args):
    simulator = Simulator(GUESS, args, copies=copies)
    return simulator, probes.copies_of(simulator, simulator.describe().spaces, 6)


@pytest.mark.parametrize(
    ("args", "count", "words"),
    [
        ({}, 64, ""),
        ({"source": "global"}, 64, ""),
        ({"keeps": "module"}, 1, "share state"),
        ({"keeps": "module", "copies": 8}, 1, "share state"),
        ({"keeps": "module", "source": "global"}, 1, "share state"),
        ({"keeps": "module", "source": "fresh"}, 1, "does not repeat"),
        ({"source": "fresh", "copies": 8}, 8, "on trust"),
        ({"licensed": True}, 1, "the licence is in use"),
    ],
    ids=str,
)
def test_copies_that_share_state_run_one_at_a_time(args, count, words):
    simulator, copies = measured(**args)
    assert (copies.count, bool(copies.notes)) == (count, bool(words))
    assert words in "".join(copies.notes)
    result = play_rows(simulator, 9, 6, lambda now: now.columns[:, 0].astype(int))
    assert result.trials.returns.tolist() == [6] * 9


def test_the_trial_leaves_the_global_generator_as_it_was():
    spaces = Simulator(GUESS).describe().spaces
    np.random.seed(7)
    assert probes.copies_of(Simulator(GUESS, {"source": "global"}, copies=5), spaces, 6).count == 5
    assert np.random.random() == np.random.RandomState(7).random()


def test_copies_keep_within_their_memory():
    copies = measured(megabytes=60)[1]
    assert copies.count == probes.MEMORY // (60 << 20)
    assert "takes 60 MB" in copies.notes[0]


@pytest.mark.parametrize("args", [{"keeps": "module"}, {"licensed": True}], ids=str)
def test_actors_on_threads_take_turns_with_such_a_simulator(tmp_path, args):
    spaces = Simulator(GUESS).describe().spaces
    config = parse({"env": GUESS, "env_args": args, "horizon": 50, "actors": 3, "launch": "threads", "memory": 1})
    run = Run(
        for_hytq(config.updated(model="tabular", divergence="none", share_steps=True), spaces, 50, lambda: 1),
        spaces,
        {},
    )
    policy = GreedyPolicy(spaces, None, Function.stationary("tabular", {"table": np.eye(2)}))

    def serve(seed):
        with closing(Worker(run, lambda: None, tmp_path)) as worker:
            positions = Positions.at_start(Scenarios.nominal(4, np.random.default_rng(seed)))
            return [worker.serve(Ticket(positions, Exploration.of(4), Options()), policy) for _ in range(3)]

    with ThreadPoolExecutor(3) as pool:
        served = [result for results in pool.map(serve, range(3)) for result in results]
    assert {value for result in served for value in result.trials.returns} == {50}
    assert "take turns" in served[0].notes[-1]


class Telling(GreedyPolicy):
    """Shows its network's last bits, which an argmax would nearly always hide."""

    def step(self, memory, columns, mask, context):
        return Step(self.q(self.spaces, columns, context.h)[:, :1], memory)


@pytest.mark.parametrize(("noise", "exploring"), [(0, {}), (0.2, {"uniform": 0.2, "hold": 2, "dither": 0.3})], ids=str)
def test_any_number_of_copies_gives_the_same_bits(noise, exploring):
    spaces, rng = Simulator("Pendulum-v1").describe().spaces, np.random.default_rng(0)
    weights = networks.first_weights("mlp", rng, spaces, 64, 1) | {
        "head": rng.normal(0, 0.1, (64, 1)).astype(np.float32)
    }
    policy, found = Telling(spaces, None, Function.stationary("mlp", weights, Standardiser.identity(spaces))), set()
    for copies in (1, 5, 64):
        faults = {"observation_noise": 0.1, "action_delay": 1, "breakdown": 0.2, "noise": noise}
        simulator = Simulator("Pendulum-v1", copies=copies)
        assert probes.copies_of(simulator, spaces, 20).count == copies
        rows = play_rows(
            simulator, 70, 20, policy, exploring=exploring, options={"settings": faults}, fail_reward=-1
        ).recorded
        found.add(b"".join(array.tobytes() for array in rows.arrays().values()))
    assert len(found) == 1
