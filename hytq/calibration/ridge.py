"""Ridge regression whose penalty is chosen for each target by generalised cross-validation."""

import numpy as np

PENALTIES = np.geomspace(1e-9, 10, 21)  # for each row
FREEDOM_PRICE = 1.4  # rows of one episode are alike, so a degree of freedom costs more than the plain criterion's 1


class Ridge:
    def __init__(self, features: np.ndarray, targets: np.ndarray) -> None:
        """Fits targets [N, T] to features [N, F]."""
        count = max(len(features), 1)
        energies, self._axes = np.linalg.eigh(features.T @ features)
        energies = energies.clip(0)[:, None]
        along_axes = self._axes.T @ (features.T @ targets)
        shrinkage = 1 / (energies + count * PENALTIES)  # [F, penalties]
        squared_errors = (targets**2).sum(axis=0) - (2 * shrinkage - energies * shrinkage**2).T @ along_axes**2
        freedom = (1 - FREEDOM_PRICE * (energies * shrinkage).sum(axis=0) / count).clip(1e-3)
        self._shrinkage = shrinkage[:, (squared_errors.clip(0) / freedom[:, None] ** 2).argmin(axis=0)]  # [F, T]
        self.coefficients = self._axes @ (self._shrinkage * along_axes)

    def posterior_error(self, rng: np.random.Generator) -> np.ndarray:
        """Returns a draw of the coefficients' error [F, T], for targets with noise of deviation 1."""
        along_axes = self._axes.T @ rng.standard_normal(self._shrinkage.shape)  # so that their signs do not matter
        return self._axes @ (np.sqrt(self._shrinkage) * along_axes)
