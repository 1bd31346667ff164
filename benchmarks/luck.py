"""A noisy table with thin samples: what a run claims and what its policy earns, with and without --shrink."""

import tempfile

import gymnasium
import numpy as np
import typer

from hytq.exact.model import Model
from hytq.exact.solver import solve

STATES = 700
ACTIONS = 25
HORIZON = 15


def ward() -> Model:
    """Patients move among states, some of them rare, and leave alive (1) or not (0). Most treatments barely differ."""
    rng = np.random.default_rng(0)
    shape = (STATES, ACTIONS)
    common = rng.dirichlet(np.full(STATES, 0.7))
    alive = np.clip(rng.beta(6, 1.7, (STATES, 1)) + rng.normal(0, 0.05, shape), 0, 1)
    probabilities = np.concatenate([0.3 * np.stack([alive, 1 - alive], -1), np.full((*shape, 10), 0.07)], -1)
    successors = np.broadcast_to(rng.choice(STATES, (STATES, 1, 12), p=common), probabilities.shape)
    outcome = np.broadcast_to(np.arange(12), probabilities.shape)
    return Model(probabilities, successors, (outcome == 0) * 1.0, outcome < 2, common)


MODEL = ward()


class Ward(gymnasium.Env):
    observation_space = gymnasium.spaces.Discrete(STATES)
    action_space = gymnasium.spaces.Discrete(ACTIONS)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self._drawn(MODEL.start)
        return self.state, {}

    def step(self, action):
        at = self.state, action, self._drawn(MODEL.probabilities[self.state, action])
        self.state = int(MODEL.successors[at])
        return self.state, MODEL.rewards[at], MODEL.terminated[at], False, {}

    def _drawn(self, probabilities):
        return int(probabilities[:-1].cumsum().searchsorted(self.np_random.random()))


def earned(policy) -> float:
    """Returns the policy's exact return."""
    table = np.stack([policy.distribution(np.arange(STATES)[:, None], h) for h in range(HORIZON)])
    return solve(MODEL, HORIZON, 1.0, policy=table).value


def main(seeds: int = 5) -> None:
    from harness import show

    import hytq

    rows = []
    for shrink in (False, True):
        reports = []
        claims = []
        returns = []
        for seed in range(seeds):
            with tempfile.TemporaryDirectory() as out:
                task = {"env": f"{__file__}:Ward", "horizon": HORIZON, "episodes": 5000, "iterations": 6}
                policy = hytq.train(
                    out, seed=seed, shrink=shrink, divergence="none", progress=False, callback=reports.append, **task
                )
            claim = reports[-1].get("value/estimate", reports[-1]["value/robust"])
            claims.append(f"{claim:.3f}")
            returns.append(f"{earned(policy):.3f}")
        rows.append([shrink, ", ".join(claims), ", ".join(returns)])
    show(["Shrunk", "Claimed", "Earned"], rows)
    uniform = solve(MODEL, HORIZON, 1.0, policy=np.full((1, STATES, ACTIONS), 1 / ACTIONS)).value
    print(f"A uniform policy earns {uniform:.3f}, and the best {solve(MODEL, HORIZON, 1.0).value:.3f}")


if __name__ == "__main__":
    typer.run(main)
