"""The robust backup, solved in the primal: by finding nature's worst distribution.

The learner solves the dual, with other code, so that each checks the other. Outcomes run along the last axis.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import logsumexp

Phi = Callable[[np.ndarray], np.ndarray]  # a convex function of the ratios P/P°, whose mean under P° is a divergence


def backup(
    divergence: str | Phi,
    level: float | None,
    probabilities: np.ndarray,
    rewards: np.ndarray,
    next_values: np.ndarray,
    gamma: float,
    fail: float,
) -> np.ndarray:
    """Returns r + γ·inf_P (E_P[V'] + λ·D(P, P°)), or the constrained form for `cvar` and `tv-ball`.

    `level` is λ, α or ρ, and `fail` is the value of the fail state. The three arrays are [..., outcomes].
    """
    outcomes = rewards + gamma * next_values
    if divergence == "none" or level is None:
        return (probabilities * outcomes).sum(axis=-1)
    if callable(divergence):
        rows = zip(*(np.reshape(x, (-1, x.shape[-1])) for x in (probabilities, outcomes)), strict=True)
        return np.reshape([_searched(divergence, gamma * level, *row) for row in rows], probabilities.shape[:-1])
    match divergence:
        case "tv":  # nature moves to the fail state every outcome that is worth more than the move costs
            return (probabilities * (rewards + gamma * np.minimum(next_values, fail + level))).sum(axis=-1)
        case "tv-ball":  # it moves the best share ρ there, or as much of it as is better than failing
            moved = _first_mass(probabilities * (next_values > fail), -next_values, level)
            return (probabilities * outcomes - gamma * moved * (next_values - fail)).sum(axis=-1)
        case "cvar":
            return (_first_mass(probabilities, outcomes, level) * outcomes).sum(axis=-1) / level
        case "kl":
            exponents = np.where(probabilities > 0, -outcomes / (gamma * level), -np.inf)
            return -gamma * level * logsumexp(exponents, b=probabilities, axis=-1)
        case "chi2":
            ratios = _chi2_ratios(probabilities, outcomes, gamma * level)
            return (probabilities * (ratios * outcomes + gamma * level * (ratios - 1) ** 2)).sum(axis=-1)
    raise ValueError(f"unknown divergence {divergence!r}")


def _searched(phi: Phi, kappa: float, probabilities: np.ndarray, outcomes: np.ndarray) -> float:
    """Returns the least E_P[y] + κ·E°[φ(P/P°)] for one state and action, by a general and slow search over P."""
    from scipy.optimize import minimize

    def objective(logits: np.ndarray) -> float:
        odds = np.exp(logits - logits.max())
        ratios = odds / (probabilities @ odds)
        return probabilities @ (ratios * outcomes + kappa * phi(ratios))

    return minimize(objective, np.zeros(len(outcomes)), method="BFGS", tol=1e-9).fun


def _first_mass(probabilities: np.ndarray, keys: np.ndarray, mass: float) -> np.ndarray:
    """Returns how much of each outcome lies in the first `mass` of probability, when they are sorted by key."""
    order = np.argsort(keys, axis=-1)
    ordered = np.take_along_axis(probabilities, order, axis=-1)
    taken = np.clip(mass - (ordered.cumsum(axis=-1) - ordered), 0, ordered)
    return np.take_along_axis(taken, np.argsort(order, axis=-1), axis=-1)


def _chi2_ratios(probabilities: np.ndarray, outcomes: np.ndarray, kappa: float) -> np.ndarray:
    """Returns P/P° = (level − outcome)₊ / 2κ, by water filling: the level is that at which P sums to 1.

    Supposing that only the k worst outcomes keep mass gives a level that is too high unless k is right, so the
    true level is the lowest of them.
    """
    order = np.argsort(outcomes, axis=-1)
    masses = np.take_along_axis(probabilities, order, axis=-1).cumsum(axis=-1)
    totals = np.take_along_axis(probabilities * outcomes, order, axis=-1).cumsum(axis=-1)
    with np.errstate(divide="ignore"):
        level = ((2 * kappa + totals) / masses).min(axis=-1, keepdims=True)
    return np.maximum(level - outcomes, 0) / (2 * kappa)
