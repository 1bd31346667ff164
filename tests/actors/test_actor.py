"""Actors on threads and a dispatcher, joined by a real server, against the local runner."""

from functools import partial

import numpy as np
import pytest
from live_runs import free_port, until
from written_runs import resolved

from hytq.actors.actor import Actor
from hytq.actors.worker import Worker
from hytq.perturbations import Perturbations
from hytq.policies import networks
from hytq.policies.continuous import ActorPolicy
from hytq.policies.functions import Function, Standardiser
from hytq.replay import dispatcher, tables
from hytq.replay.client import Replay
from hytq.replay.waiting import in_background
from hytq.rollout.runner import LocalRunner
from hytq.rollout.task import Task
from hytq.rollout.tickets import Exploration, Options, Positions
from hytq.runs.run import Run
from hytq.scenarios import Scenarios
from hytq.simulators.make import Simulator

SIMULATOR = Simulator("Pendulum-v1")
SPACES = SIMULATOR.describe().spaces
SLOTS = 8
RUN = Run(
    resolved(SPACES, env="Pendulum-v1", horizon=12, lanes=SLOTS, gamma=0.9, uncertain={"g": (8.0, 12.0)}), SPACES, {}
)


@pytest.fixture
def runners(tmp_path, monkeypatch):
    """The dispatcher of three actors, a client of their server, and a local runner."""
    monkeypatch.setattr(dispatcher, "GRACE", 0)
    server = tables.serve(tables.step_tables(RUN.hytq), port := free_port(), SLOTS)
    connect = partial(Replay, f"localhost:{port}", "key")
    head = dispatcher.Dispatcher(connect(), RUN, print)
    head.open()
    actors = [Actor(connect(), partial(Worker, folder=tmp_path), print, lambda *_: None, 60) for _ in range(3)]
    running = [in_background(actor.run) for actor in actors]
    until(lambda: len(head.status()["actors"]) == 3, "three actors", 60)
    with LocalRunner(Task.of(RUN, SIMULATOR)) as local:
        yield head, connect(), local
    head.end(failed=False)
    assert [future.result(60) for future in running] == [True] * 3
    assert all(actor.served for actor in actors)
    server.stop()


def actor_policy(seed):
    rng = np.random.default_rng(seed)
    weights = networks.first_weights("mlp", rng, SPACES, 32, 2)
    weights["head"] = rng.normal(0, 0.2, weights["head"].shape).astype(np.float32)
    return ActorPolicy(SPACES, None, Function.stationary("mlp", weights, Standardiser.identity(SPACES)))


def scenarios_of(count, seed):
    rng = np.random.default_rng(seed)
    sizes = Perturbations.usual(SPACES, np.ones(3), np.ones(3, bool))
    return Scenarios.at(rng.uniform(8, 12, (count, 1)), rng).perturbed(sizes)


def collected(runner):
    """Returns the arrays of three rounds in which two policies drive their own slots, and of a play after each."""
    groups = [np.arange(SLOTS) % 4 > 0, np.arange(SLOTS) % 4 == 0]
    positions = [Positions.at_start(scenarios_of(SLOTS, 0)).take(group) for group in groups]
    arrays = []
    for number in range(3):
        orders = [
            runner.issue(
                actor_policy([number, len(slots)]),
                slots,
                5,
                Exploration.of(len(slots), uniform=0.2, policy_noise=1),
                scenarios_of(len(slots), number + 1),
            )
            for slots in positions
        ]
        orders.append(runner.start(actor_policy(9), scenarios_of(7, 9), Options({"m": "150%"}, rows=True)))
        results = [runner.gather(order) for order in orders]
        positions = [result.positions for result in results[:2]]
        arrays += [result.packed()[1] for result in results]
    return arrays


def test_the_actors_give_the_local_runners_bits_and_only_training_rows_reach_the_tables(runners):
    head, client, local = runners
    head.gather(head.start(actor_policy(0), scenarios_of(3, 0), Options(rows=True)))
    assert not any(size for table, size in client.sizes().items() if table.startswith("online"))
    np.testing.assert_equal(collected(head), collected(local))
    assert client.sizes()["online/0"]
