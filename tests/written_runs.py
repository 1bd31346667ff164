"""Run folders written directly, round policies whose returns are known."""

from dataclasses import replace

import numpy as np

from hytq.config.defaults import filled, for_hytq, for_rpq
from hytq.config.request import parse
from hytq.exact.model import Model
from hytq.exact.solver import solve
from hytq.policies.discrete import GreedyPolicy
from hytq.policies.functions import Function, Standardiser
from hytq.runs.folder import Checkpoint, RunFolder
from hytq.runs.learned import Iterate, Learned, Progress
from hytq.runs.run import Run
from hytq.runs.selection import chosen
from hytq.simulators.make import Simulator
from hytq.transitions import Transitions


def resolved(spaces, **settings):
    """Returns a config with these settings, and with the defaults of all others that a plan needs."""
    config = filled(parse(settings), model="mlp", divergence="none", share_steps=True)
    if config.algo == "rpq":
        return for_rpq(config, spaces, config.gamma)
    return for_hytq(filled(config, gamma=1.0), spaces, config.horizon, lambda: 1)


def write_run(path, policy, history=(), offline=None, **settings):
    """A stationary policy with no horizon stands for one that RPQ has learned."""
    folder = RunFolder(path)
    usual = {"horizon": policy.horizon, "iterations": history[-1]["iteration"] if history else None}
    if not (policy.horizon or settings.get("horizon")):
        usual |= {"algo": "rpq", "gamma": 0.99}
    config = resolved(policy.spaces, **usual | settings)
    folder.create(Run(config, policy.spaces, {}), offline or Transitions.empty(policy.spaces))
    folder.write_policy(policy)
    for iteration in range(len(history)):
        folder.write_online(iteration, Transitions.empty(policy.spaces))
    folder.write_history(list(history)[:-1])
    learned = Learned(progress=_progress(config.select, history))
    folder.write_checkpoint(Checkpoint(history[-1]["iteration"] if history else 0, {}, list(history), learned))
    return path


def _progress(select, history):
    iterates = tuple(
        Iterate(report["iteration"], value=report.get("value/robust"), score=report.get("return/validation", 0))
        for report in history
    )
    progress = Progress(validated=iterates)
    return replace(progress, chosen=chosen(select, progress, iterates[-1])) if iterates else progress


def table(values):
    """A function of values [steps, states, actions]."""
    return Function("tabular", {"table": np.asarray(values, float)}, np.arange(len(values)))


def linear_policy(spaces, head, bias=0.0):
    """Greedy in observation @ head + bias."""
    inputs, actions = np.shape(head)
    weights = {
        "frequencies": np.zeros((inputs, 0)),
        "phases": np.zeros(0),
        "head": np.asarray(head, float),
        "bias": np.zeros(actions) + bias,
    }
    return GreedyPolicy(spaces, None, Function.stationary("linear", weights, Standardiser.identity(spaces)))


def cliff_run(path, divergence="none", lam=None, seed=0, offline=None):
    """The exact solution of CliffWalking with noise 0.005."""
    simulator = Simulator("CliffWalking-v1", noise=0.005)
    solution = solve(Model.of(simulator), 50, 1.0, divergence, lam)
    policy = GreedyPolicy(simulator.describe().spaces, 50, table(solution.greedy()))
    settings = {"divergence": divergence, "lam": lam, "fail_reward": -100, "seed": seed}
    return write_run(path, policy, offline=offline, env=simulator.env, noise=0.005, model="tabular", **settings)


def cartpole_run(path):
    """A PD controller."""
    spaces = Simulator("CartPole-v1").describe().spaces
    gains = np.array([0.1, 0.5, 10, 2])
    return write_run(path, linear_policy(spaces, np.stack([-gains, gains], axis=1)), env="CartPole-v1", horizon=500)
