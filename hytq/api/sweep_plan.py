"""What a sweep trains and how it judges: the content of `sweep.json`."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from hytq import files
from hytq.config.request import LEVELS, parse
from hytq.errors import InputError

BASELINE = "baseline"
LEVEL_NAMES = ("lam", "alpha", "rho")
DEFAULT_LEVELS = {"cvar": [0.1, 0.3, 0.6], "tv-ball": [0.01, 0.03, 0.1]}
# Of the default λ. That of `tv` caps few values already, so a larger one would repeat the baseline.
LAM_MULTIPLES = {"tv": (1 / 4, 1 / 2, 1), "kl": (1 / 3, 1, 3), "chi2": (1 / 3, 1, 3)}


@dataclass(frozen=True)
class SweepPlan:
    settings: dict[str, Any] = field(default_factory=dict)  # of training, common to every run
    levels: dict[str, list[float]] = field(default_factory=dict)  # by divergence; empty until its λ are derived
    seeds: int = 3
    vary: dict[str, list[Any]] | None = None
    grid: bool = False
    eval_episodes: int | None = None
    max_loss: str | None = None

    @classmethod
    def read(cls, folder: Path) -> "SweepPlan | None":
        if not (path := folder / "sweep.json").exists():
            return None
        try:
            return cls(**files.read_json(path, "sweep"))
        except TypeError as error:
            raise InputError(f"{path} is damaged: {error}") from error

    def write(self, folder: Path) -> None:
        files.write_json(folder / "sweep.json", "sweep", asdict(self))

    def runs(self, folder: Path) -> dict[str, dict[Path, dict[str, Any]]]:
        """For each setting, by name and with the baseline first: the folder and the settings of each seed's run."""
        tried: dict[str, tuple[str, float | None]] = {BASELINE: ("none", None)}
        for divergence, levels in self.levels.items():
            tried |= {f"{divergence} {LEVELS[divergence]}={level:.12g}": (divergence, level) for level in levels}
        first = parse(self.training("none", None)).seed
        return {
            name: {
                folder / name.replace(" ", "-").replace("=", "-") / f"seed-{seed}": self.training(*one) | {"seed": seed}
                for seed in range(first, first + self.seeds)
            }
            for name, one in tried.items()
        }

    def training(self, divergence: str, level: float | None) -> dict[str, Any]:
        common = {name: value for name, value in self.settings.items() if name != "dual" or divergence == "tv"}
        return common | {"divergence": divergence} | ({} if level is None else {str(LEVELS[divergence]): level})


def choose_levels(divergences: Sequence[str], given: Mapping[str, Sequence[float]]) -> dict[str, list[float]]:
    """The levels of each divergence. With none named, the divergences are those that the levels suit, or tv and kl."""
    for divergence in divergences:
        parse({"divergence": divergence})
    usual = [one for one in ("tv", "kl", "cvar", "tv-ball") if given.get(str(LEVELS[one]))] or ["tv", "kl"]
    chosen = [one for one in divergences or usual if one != "none"]
    if not chosen:
        raise InputError("a sweep needs a robust --divergence; it always trains the baseline, none, as well")
    for name, values in given.items():
        if values and name not in map(LEVELS.get, chosen):
            raise InputError(f"--{name} is not a level of --divergence {','.join(chosen)}")
    return {one: sorted(set(given.get(str(LEVELS[one])) or DEFAULT_LEVELS.get(one, []))) for one in chosen}
