"""PRO-RL with a table for w and for v, solved exactly as one quadratic program."""

import clarabel
import numpy as np
from scipy import sparse

from hytq.errors import RunError
from hytq.files import Arrays
from hytq.learner.prorl.coverage import Coverage
from hytq.learner.prorl.problem import Problem, logging_policy, reward_scale
from hytq.policies.discrete import StochasticPolicy
from hytq.policies.functions import Function
from hytq.spaces import Spaces
from hytq.transitions import Transitions

ZERO = 1e-7  # an interior-point solver leaves a ratio of 0 just above it


class TabularProRl:
    """L is linear in v, with slope g(w), the imbalance of flow at each state. So min over v of L is

    mean[w·r − α·f(w)] − B_v·‖g(w)‖₁,   g(s) = (1−γ)·μ0(s) + γ·mean[w·1(s' = s)] − mean[w·1(state = s)]
    """

    iterations_per_report = 1

    def __init__(self, problem: Problem, spaces: Spaces, data: Transitions, stored: Arrays) -> None:
        self.problem = problem
        self.spaces = spaces
        self.data = data
        self.shape = (int(spaces.num_states or 0), spaces.num_actions)
        rows = problem.rows
        size = len(rows)
        states = spaces.states(rows.observations)
        logged = np.ravel_multi_index((states, rows.actions), self.shape)
        self.pairs, self.pair_of_row, self.counts = np.unique(logged, return_inverse=True, return_counts=True)
        self.rewards = np.bincount(self.pair_of_row, rows.rewards)  # summed over each pair's rows

        successors = np.where(rows.terminated, states, spaces.states(rows.next_observations))
        starts = spaces.states(problem.starts)
        seen, places = np.unique(np.concatenate([states, successors, starts]), return_inverse=True)
        entries = np.concatenate([-np.ones(size), problem.discounts])
        positions = (places[: 2 * size], np.tile(self.pair_of_row, 2))
        # N·g(w) = source + flow @ w, over the states seen and the pairs logged.
        self.flow = sparse.csc_matrix((entries, positions), shape=(len(seen), len(self.pairs)))
        self.source = (1 - problem.gamma) * size * np.bincount(places[2 * size :], minlength=len(seen)) / len(starts)
        self.w = stored.get("ratios", np.ones(len(self.pairs)))  # of each logged pair

    def iterate(self, iteration: int) -> dict[str, float]:
        problem = self.problem
        self.w = self._solve()
        scalars = self._coverage().scalars()
        reward = float(self.rewards @ self.w) / len(problem.rows)
        penalty = problem.alpha * scalars["prorl/divergence"] + problem.value_bound * self._imbalance()
        return {"prorl/objective": reward - penalty} | scalars

    def _solve(self) -> np.ndarray:
        """w of each logged pair. The variables are w, then the positive and the negative part of N·g(w)."""
        problem = self.problem
        states, pairs = self.flow.shape
        slack = sparse.identity(states)
        scale = reward_scale(problem.rows) + problem.alpha
        quadratic = np.concatenate([problem.alpha * self.counts, np.zeros(2 * states)])
        linear = np.concatenate([-self.rewards - problem.alpha * self.counts, np.full(2 * states, problem.value_bound)])
        variables = len(linear)
        constraints = sparse.vstack(
            [sparse.hstack([self.flow, -slack, slack]), -sparse.identity(variables), sparse.eye(pairs, variables)]
        )
        limits = np.concatenate([-self.source, np.zeros(variables), np.full(pairs, problem.ratio_bound)])
        cones = [clarabel.ZeroConeT(states), clarabel.NonnegativeConeT(variables + pairs)]
        settings = clarabel.DefaultSettings()
        settings.verbose = False
        settings.max_threads = 1
        settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = 1e-11
        solution = clarabel.DefaultSolver(
            sparse.diags(quadratic / scale, format="csc"), linear / scale, constraints.tocsc(), limits, cones, settings
        ).solve()
        if solution.status not in (clarabel.SolverStatus.Solved, clarabel.SolverStatus.AlmostSolved):
            raise RunError(f"PRO-RL's program was not solved ({solution.status}): try a lower --density-bound")
        w = np.array(solution.x[:pairs])
        return np.where(w < ZERO, 0.0, np.minimum(w, problem.ratio_bound))

    def _imbalance(self) -> float:
        """Returns ‖g(w)‖₁."""
        return float(np.abs(self.source + self.flow @ self.w).sum()) / len(self.problem.rows)

    def _coverage(self) -> Coverage:
        return Coverage(self.problem, self.ratios(), self._imbalance() / (1 - self.problem.gamma))

    def ratios(self) -> np.ndarray:
        """Returns w of each of the problem's rows, [N]."""
        return self.w[self.pair_of_row]

    def arrays(self) -> Arrays:
        return {"ratios": self.w}

    def policy(self) -> StochasticPolicy:
        """π ∝ w·π_D. Without the log's probabilities, counts stand for π_D: that is cloning weighted by w.

        L says nothing of a pair that was never logged. Its w is 0 beside a logged action, which the flow has to take,
        and 1 in a state with none, so that the policy is π_D there if a cut-off row recorded it.
        """
        w = np.ones(self.shape)
        logging = np.zeros(self.shape)
        w[self.pairs // self.spaces.num_actions] = 0
        w.flat[self.pairs] = self.w
        states = self.spaces.states(self.data.observations)
        if (probabilities := logging_policy(self.data)) is None:
            logging.flat[self.pairs] = self.counts
        else:
            np.add.at(logging, states, probabilities)
        odds = w * logging
        allowed = np.ones(self.shape, bool)
        allowed[states] = self.data.extras.get("mask", True)
        odds = np.where(odds.any(axis=1, keepdims=True), odds, allowed)
        with np.errstate(divide="ignore"):
            logits = np.log(odds / odds.sum(axis=1, keepdims=True))
        return StochasticPolicy(self.spaces, None, Function.stationary("tabular", {"table": logits}))

    def findings(self) -> list[str]:
        return self._coverage().findings(exact=True)
