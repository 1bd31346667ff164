"""What a sweep trains and how it judges: the content of `sweep.json`."""

import itertools
from collections.abc import Container, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from hytq import files
from hytq.config.request import LEVELS, parse
from hytq.errors import InputError
from hytq.evaluation.axes import Axes, Settings
from hytq.runs import migrations

BASELINE = "baseline"
NOMINAL = "nominal"  # with a family or a real log, the baseline trained on the simulator as given
LEVEL_NAMES = ("lam", "alpha", "rho")
TRIED = ("divergence", *LEVEL_NAMES, "slip", "tail")  # the settings of which a sweep takes several values
DEFAULT_LEVELS = {"cvar": [0.1, 0.3, 0.6], "tv-ball": [0.01, 0.03, 0.1]}
DEFAULT_TAILS = [0.3, 0.1]
# Of the default λ. That of `tv` caps few values already, so a larger one would repeat the baseline.
LAM_MULTIPLES = {"tv": (1 / 4, 1 / 2, 1), "kl": (1 / 3, 1, 3), "chi2": (1 / 3, 1, 3)}
MAX_RUNS = 10_000

Tried = Axes  # the values of each of `TRIED`


@dataclass(frozen=True)
class SweepPlan:
    settings: Settings = field(default_factory=dict)  # the baseline's, from which every other run departs
    levels: dict[str, list[float]] = field(default_factory=dict)  # by divergence; empty until its λ are derived
    slips: list[float] = field(default_factory=list)  # tried beside the baseline's
    tails: list[float] = field(default_factory=list)
    seeds: int = 3
    vary: Axes | None = None
    grid: bool = False
    eval_episodes: int | None = None
    max_loss: str | None = None
    against: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, folder: Path) -> "SweepPlan | None":
        if not (path := folder / "sweep.json").exists():
            return None
        try:
            return cls(**migrations.read(path, "sweep").content)
        except TypeError as error:
            raise InputError(f"{path} is damaged: {error}") from error

    def write(self, folder: Path) -> None:
        files.write_json(folder / "sweep.json", "sweep", asdict(self))

    def runs(self, folder: Path) -> dict[str, dict[Path, Settings]]:
        """Returns the folder and the settings of each seed's run, by the name of the setting. The baseline is first."""
        first = parse(self.training("none")).seed
        return {
            name: {
                folder / name.replace(" ", "-").replace("=", "-") / f"seed-{seed}": settings | {"seed": seed}
                for seed in range(first, first + self.seeds)
            }
            for name, settings in self._settings().items()
        }

    def _settings(self) -> dict[str, Settings]:
        """Returns every combination, so that each setting has a twin that differs from it in any one thing."""
        levels: list[tuple[str, Settings]] = [("none", {})]
        levels += [(name, {str(LEVELS[name]): level}) for name, values in self.levels.items() for level in values]
        slips = [{}, *({"slip": slip} for slip in self.slips)]
        tails = [{}, *({"tail": tail} for tail in self.tails)]
        count = len(levels) * len(slips) * len(tails) * self.seeds
        if count > MAX_RUNS:
            raise InputError(f"this sweep would train {count:,} runs, and the limit is {MAX_RUNS:,}")
        by_name = {}
        for tail, slip, (divergence, level) in itertools.product(tails, slips, levels):
            changes = level | slip | tail
            words = [divergence] if level else []
            words += [f"{name}={value:.12g}" for name, value in changes.items()]
            by_name[" ".join(words) or BASELINE] = self.training(divergence) | changes
        if self.settings.get("uncertain") or self.settings.get("real"):
            by_name[NOMINAL] = without(by_name[BASELINE], ("uncertain", "tail", "real"))
        return by_name

    def training(self, divergence: str) -> Settings:
        """Returns the baseline's settings with this divergence. Only tv has a closed-form dual with every model."""
        suits = divergence == "tv" or (divergence != "none" and self.settings.get("dual") == "fitted")
        return without(self.settings, [] if suits else ["dual"]) | {"divergence": divergence}

    def begun(self, tried: Tried) -> "SweepPlan":
        """Returns a new plan. It leaves no slip or tail to be derived, since those would follow the divergence."""
        pinned: Settings = {"slip": min(tried["slip"], default=0.0)}
        if self.settings.get("uncertain"):
            pinned["tail"] = 1.0
        plan = replace(self, settings=pinned | self.settings).extended(tried)
        if plan.levels or plan.slips or plan.tails:
            return plan
        if tried["divergence"]:
            raise InputError(
                "a sweep needs a robust --divergence, several slips or a --tail; it always trains the baseline, none"
            )
        if "tail" in pinned and not tried["tail"]:
            return plan.extended(tried | {"tail": DEFAULT_TAILS})
        return plan.extended(tried | {"divergence": ["tv", "kl"]})

    def extended(self, tried: Tried) -> "SweepPlan":
        """Returns the plan with these values as well."""
        levels = dict(self.levels)
        if any(tried[name] for name in ("divergence", *LEVEL_NAMES)):
            for divergence, added in _levels(tried["divergence"] or list(levels), tried).items():
                levels[divergence] = sorted({*added, *levels.get(divergence, [])})
        if tried["tail"] and not self.settings.get("uncertain"):
            raise InputError("--tail is a share of a family: give its ranges with --uncertain")
        slip = self.settings.get("slip", 0.0)
        if 0 <= min(tried["slip"], default=slip) < slip:
            raise InputError(
                f"the sweep's baseline has --slip {slip:g}; --resume cannot change it, only add larger ones"
            )
        slips = sorted({*self.slips, *tried["slip"]} - {slip})
        tails = sorted({*self.tails, *tried["tail"]} - {1.0}, reverse=True)
        return replace(self, levels=levels, slips=slips, tails=tails)


def _levels(divergences: Sequence[str], tried: Tried) -> dict[str, list[float]]:
    """Returns the levels of each divergence. With none named, the divergences are those that the levels suit."""
    for divergence in divergences:
        parse({"divergence": divergence})
        if divergence not in LEVELS:
            raise InputError(f"a sweep takes the built-in divergences: train {divergence} at each --lam yourself")
    suited = [divergence for divergence in ("tv", "kl", "cvar", "tv-ball") if tried[str(LEVELS[divergence])]]
    chosen = [divergence for divergence in divergences or suited if divergence != "none"]
    for name in LEVEL_NAMES:
        if tried[name] and name not in map(LEVELS.get, chosen):
            raise InputError(f"--{name} is not a level of --divergence {','.join(divergences)}")
    return {divergence: tried[str(LEVELS[divergence])] or DEFAULT_LEVELS.get(divergence, []) for divergence in chosen}


def without(settings: Settings, names: Container[str]) -> Settings:
    return {name: value for name, value in settings.items() if name not in names}
