"""Ridge regression whose penalty is chosen for each target by generalised cross-validation."""

import numpy as np

PENALTIES = np.geomspace(1e-9, 10, 21)  # for each row


class Ridge:
    def __init__(self, x: np.ndarray, y: np.ndarray) -> None:
        """Features [N, F], and targets [N, T]."""
        count = max(len(x), 1)
        energies, self._axes = np.linalg.eigh(x.T @ x)
        energies = energies.clip(0)[:, None]
        along = self._axes.T @ (x.T @ y)
        shrunk = 1 / (energies + count * PENALTIES)  # [F, penalties]
        left = (y**2).sum(axis=0) - (2 * shrunk - energies * shrunk**2).T @ along**2
        # Rows of one episode are alike, so a degree of freedom is charged more than the plain criterion's 1.
        freedom = (1 - 1.4 * (energies * shrunk).sum(axis=0) / count).clip(1e-3)
        self._shrunk = shrunk[:, (left.clip(0) / freedom[:, None] ** 2).argmin(axis=0)]  # [F, T]
        self.coefficients = self._axes @ (self._shrunk * along)

    def posterior_error(self, rng: np.random.Generator) -> np.ndarray:
        """A draw of the coefficients' error, for targets with noise of deviation 1, [F, T]."""
        along = self._axes.T @ rng.standard_normal(self._shrunk.shape)  # so that the axes' signs do not matter
        return self._axes @ (np.sqrt(self._shrunk) * along)
