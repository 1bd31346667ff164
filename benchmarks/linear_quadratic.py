"""The linear-quadratic task, whose best gain and robust value are known (Jacobson, 1973): `none` and `kl`, five seeds.

x' = 0.9·x + 0.5·u + 0.3·ε and r = −(x² + u²), with γ = 0.9. Then u = −K·x and V(x) = −(P·x² + c).
"""

import math
import tempfile

import gymnasium
import numpy as np
import typer

A = 0.9
B = 0.5
SIGMA = 0.3
GAMMA = 0.9
GRID = np.linspace(-1, 1, 41)[:, None]


class LinearQuadratic(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gymnasium.spaces.Box(-3, 3, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-2, 2)
        return np.float32([self.x]), {}

    def step(self, action):
        u = float(action[0])
        reward = -(self.x**2 + u**2)
        self.x = A * self.x + B * u + SIGMA * self.np_random.normal()
        return np.float32([self.x]), reward, False, False, {}


def exact(lam: float) -> tuple[float, float]:
    """Returns K, and the mean of V over the grid, by iterating the risk-sensitive Riccati equation."""
    p = 1.0
    for _ in range(1000):
        d = 1 - 2 * p * SIGMA**2 / lam
        t = GAMMA * p / d
        gain = t * A * B / (1 + t * B**2)
        p = 1 + t * A**2 / (1 + t * B**2)
    c = -GAMMA * lam * math.log(d) / (2 * (1 - GAMMA))
    return gain, -float(np.mean(p * GRID**2 + c))


def main(seeds: int = 5, first: int = 0, doubt: float | None = None) -> None:
    from harness import show

    import hytq

    rows = []
    for settings in ({"divergence": "none"}, {"divergence": "kl", "lam": 1.5}):
        gains = []
        values = []
        for seed in range(first, first + seeds):
            with tempfile.TemporaryDirectory() as out:
                task = {"env": f"{__file__}:LinearQuadratic", "horizon": 50, "gamma": GAMMA, "doubt": doubt}
                policy = hytq.train(out, seed=seed, progress=False, **task, **settings)
            slope, _ = np.polyfit(GRID[:, 0], policy.act(GRID)[:, 0], 1)
            gains.append(-slope)
            values.append(policy.q_values(GRID).mean())
        best_gain, best_value = exact(settings.get("lam", 1e9))
        for name, truth, learned in (("gain", best_gain, gains), ("value", best_value, values)):
            worst = np.abs(np.array(learned) / truth - 1).max()
            by_seed = ", ".join(f"{number:.3f}" for number in learned)
            rows.append([settings["divergence"], name, f"{truth:.3f}", by_seed, f"{worst:.1%}"])
    show(["Divergence", "", "Exact", "By seed", "Worst error"], rows)


if __name__ == "__main__":
    typer.run(main)
