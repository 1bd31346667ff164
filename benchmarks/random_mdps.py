"""Tabular PRO-RL on random MDPs, by the protocol of OptiDICE (Lee, Jeon, Lee, Pineau and Kim, 2021).

    python benchmarks/random_mdps.py [--seeds 100] [--each]

A score is (V − V_log)/(V* − V_log) for the stochastic policy, computed exactly in the true MDP.
"""

import argparse
from dataclasses import dataclass

import numpy as np
from gymnasium.spaces import Discrete
from scipy.special import softmax

from hytq.config.plan import plan_of
from hytq.config.request import Config
from hytq.learner.prorl.algorithm import make_prorl
from hytq.learner.prorl.defaults import defaults
from hytq.spaces import Spaces, sample
from hytq.transitions import Transitions

STATES, ACTIONS, SUCCESSORS, GAMMA, TIME_LIMIT = 50, 4, 4, 0.95, 50
OPTIMALITY = 0.9
BOUND = 2.0  # B, which the protocol leaves open: chosen on seeds 1000 to 1099
OPTIDICE = {10: (0.29, 0.11), 100: (0.59, 0.32), 1000: (0.89, 0.55)}  # its own code: mean, mean of the worst 5
# Whether the learner is told the logging policy in every state, as the protocol has it, and its settings.
VARIANTS = {
    f"PRO-RL, B = {BOUND:g}": (True, {"density_bound": BOUND}),
    "with the default B": (True, {}),
    "with the logging policy known in logged states only": (False, {"density_bound": BOUND}),
}
SPACES = Spaces(Discrete(STATES), Discrete(ACTIONS))
UNIFORM = np.full((STATES, ACTIONS), 1 / ACTIONS)


@dataclass(frozen=True)
class Mdp:
    """Episodes start in state 0. Any action in the goal pays 1 and ends the episode."""

    probabilities: np.ndarray  # [states, actions, states]
    goal: int

    def q(self, policy: np.ndarray) -> np.ndarray:
        rewards = (np.arange(STATES) == self.goal).astype(float)
        onward = GAMMA * self.probabilities * (1 - rewards)[:, None, None]
        values = np.linalg.solve(np.eye(STATES) - np.einsum("sa,sat->st", policy, onward), rewards)
        return rewards[:, None] + onward @ values

    def value(self, policy: np.ndarray) -> float:
        return float(policy[0] @ self.q(policy)[0])

    def optimal_q(self) -> np.ndarray:
        q = self.q(UNIFORM)
        while (better := self.q(np.eye(ACTIONS)[q.argmax(axis=1)])).sum() > q.sum() + 1e-12:
            q = better
        return q


def random_mdp(rng: np.random.Generator) -> Mdp:
    """The goal is the reachable state with the lowest optimal value."""
    probabilities = np.zeros((STATES, ACTIONS, STATES))
    probabilities[..., :SUCCESSORS] = rng.dirichlet(np.ones(SUCCESSORS), (STATES, ACTIONS))
    probabilities = rng.permuted(probabilities, axis=2)
    values = np.array([Mdp(probabilities, goal).optimal_q()[0].max() for goal in range(STATES)])
    return Mdp(probabilities, int(np.where(values > 1e-9, values, np.inf).argmin()))


def logging_policy(mdp: Mdp, rng: np.random.Generator) -> np.ndarray:
    """A softmax of Q* is heated for half of the drop in value; cuts to the best action's probability make the rest."""
    q = mdp.optimal_q()
    best = q[0].max()
    drop = (1 - OPTIMALITY) * (best - mdp.value(UNIFORM))
    temperature = 1e-6
    while mdp.value(policy := softmax(q / temperature, axis=1)) > best - drop / 2:
        temperature /= 0.9
    while mdp.value(policy) > best - drop:
        state = rng.integers(STATES)
        policy[state, q[state].argmax()] *= 0.9
        policy[state] /= policy[state].sum()
    return policy


def collect(mdp: Mdp, policy: np.ndarray, episodes: int, rng: np.random.Generator) -> Transitions:
    states, parts = np.zeros(episodes, np.int64), []
    for h in range(TIME_LIMIT):
        count, ended = len(states), states == mdp.goal
        actions = sample(policy[states], rng.random(count))
        successors = sample(mdp.probabilities[states, actions], rng.random(count))
        parts.append(
            Transitions.of(
                observations=SPACES.columns(states),
                actions=actions.astype(np.int32),
                rewards=ended.astype(np.float32),
                next_observations=SPACES.columns(successors),
                terminated=ended,
                truncated=~ended & (h == TIME_LIMIT - 1),
                steps=np.full(count, h, np.int32),
                bootstraps=np.ones(count, bool),
                action_probabilities=policy[states].astype(np.float32),
            )
        )
        states = successors[~ended]
    return Transitions.concatenate(parts)


def telling(policy: np.ndarray) -> Transitions:
    """The logging policy in every state, as a row a state with no successor. Such rows stay out of the objective."""
    columns, no = SPACES.columns(np.arange(STATES)), np.zeros(STATES, bool)
    actions, rewards, steps = np.zeros(STATES, np.int32), np.zeros(STATES, np.float32), np.ones(STATES, np.int32)
    return Transitions.of(
        columns, actions, rewards, columns, no, ~no, steps, no, action_probabilities=policy.astype(np.float32)
    )


def learn(data: Transitions, episodes: int, **settings: float) -> np.ndarray:
    config = Config(algo="prorl", model="tabular", gamma=GAMMA)
    plan = plan_of(config.updated(**defaults("tabular", GAMMA, data) | {"density_alpha": 1 / episodes} | settings))
    algorithm = make_prorl(plan, plan.fitting, SPACES, data, {})
    algorithm.iterate(0)
    return algorithm.policy().distribution(SPACES.columns(np.arange(STATES)), 0)


def scores(seed: int) -> np.ndarray:
    """[variants, sizes]"""
    rng = np.random.default_rng(seed)
    mdp = random_mdp(rng)
    policy = logging_policy(mdp, rng)
    values = np.empty((len(VARIANTS), len(OPTIDICE)))
    for column, episodes in enumerate(OPTIDICE):
        log = collect(mdp, policy, episodes, rng)
        for row, (told, settings) in enumerate(VARIANTS.values()):
            data = Transitions.concatenate([log, telling(policy)]) if told else log
            values[row, column] = mdp.value(learn(data, episodes, **settings))
    return (values - mdp.value(policy)) / (mdp.optimal_q()[0].max() - mdp.value(policy))


def main() -> None:
    parser = argparse.ArgumentParser(description="Tabular PRO-RL on OptiDICE's random MDPs.")
    parser.add_argument("--seeds", type=int, default=100, help="run seeds 0 to this number minus 1")
    parser.add_argument("--each", action="store_true", help="print every seed's scores too")
    arguments = parser.parse_args()
    if arguments.seeds < 5:
        parser.error("--seeds must be at least 5")
    results = np.array([scores(seed) for seed in range(arguments.seeds)])
    print(f"| {len(results)} seeds: mean ± standard error (mean of the worst 5) | 10 trajectories | 100 | 1,000 |")
    print("|---|---|---|---|")
    for name, table in zip(VARIANTS, results.swapaxes(0, 1), strict=True):
        errors, worst = table.std(axis=0, ddof=1) / len(table) ** 0.5, np.sort(table, axis=0)[:5].mean(axis=0)
        cells = map("{:.4f} ± {:.3f} ({:.2f})".format, table.mean(axis=0), errors, worst)
        print(f"| {name} | {' | '.join(cells)} |")
    print(f"| OptiDICE | {' | '.join(f'{mean} ({low})' for mean, low in OPTIDICE.values())} |")
    for seed, row in enumerate(results[:, 0] if arguments.each else ()):
        print(f"| PRO-RL, seed {seed} | {' | '.join(f'{score:.3f}' for score in row)} |")


if __name__ == "__main__":
    main()
