"""What each function class can do, and the settings that suit it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Traits:
    exact: bool = False  # a table: it is fitted exactly on every row, and takes no gradient steps
    averages: bool = True  # whether the mean of neighbouring fits' weights is a good fit too
    takes_actions: bool = True  # whether a continuous action can be one of its inputs
    width: int = 64
    learning_rate: float = 3e-3


BUILT_IN = {
    "tabular": Traits(exact=True, averages=False, takes_actions=False),
    "mlp": Traits(),
    "linear": Traits(takes_actions=False, width=128),
    "latent": Traits(averages=False, takes_actions=False, width=3, learning_rate=2e-2),
}


def traits(model: str | None) -> Traits:
    """A user's own class is fitted as `mlp` is."""
    return BUILT_IN.get(model or "", Traits())
