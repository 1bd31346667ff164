"""What each function class can do, and the settings that suit it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Traits:
    exact: bool = False  # a table: it is fitted exactly on every row, and takes no gradient steps
    averages: bool = True  # whether the mean of neighbouring fits' weights is a good fit too
    descends: bool = True  # fitted by gradient steps alone, so it takes any loss, and an action as an input
    width: int = 64
    batch_size: int = 128
    learning_rate: float = 3e-3


BUILT_IN = {
    "tabular": Traits(exact=True, averages=False, descends=False),
    "mlp": Traits(),
    "cnn": Traits(width=128, learning_rate=1e-3, batch_size=32),
    "linear": Traits(descends=False, width=128),
    "latent": Traits(averages=False, descends=False, width=3, learning_rate=2e-2),
}


def traits(model: str | None) -> Traits:
    """A user's own class is fitted as `mlp` is."""
    return BUILT_IN.get(model or "", Traits())
