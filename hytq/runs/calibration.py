"""What a log of the real system showed about a simulator, as a run keeps it. See `docs/reference/run-folder.md`."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hytq.errors import InputError
from hytq.files import Json
from hytq.runs import migrations
from hytq.runs.correction import MEMBER, Correction


@dataclass(frozen=True, eq=False)
class Series:
    """Logged disturbances."""

    names: list[str]
    runs: list[np.ndarray]  # [rows, names] of each unbroken run

    def segment(self, rng: np.random.Generator, steps: int) -> dict[str, np.ndarray]:
        """Returns consecutive values from anywhere in the log. A run that is too short is played forth and back."""
        starts = np.array([max(1, len(run) - steps + 1) for run in self.runs])
        number = rng.choice(len(starts), p=starts / starts.sum())
        rows = self.runs[number][rng.integers(starts[number]) :][:steps]
        return dict(zip(self.names, np.pad(rows, [(0, steps - len(rows)), (0, 0)], "symmetric").T, strict=True))


@dataclass(frozen=True)
class Calibration:
    summary: Json  # what `hytq calibrate --json` prints
    trajectories: list[dict[str, dict[str, list[float]]]]  # by run and column: "log", "before" and "after"
    correction: Correction | None
    series: Series | None = None

    @property
    def values(self) -> dict[str, float]:
        """The settings that fit the log best."""
        return {name: fit["value"] for name, fit in self.summary["parameters"].items()}

    @property
    def given(self) -> dict[str, tuple[float, float]]:
        """The ranges that the user gave."""
        return {name: (*fit["range"],) for name, fit in self.summary["parameters"].items() if not fit["tried"]}

    @property
    def narrowed(self) -> dict[str, tuple[float, float]]:
        """The ranges that the log allows."""
        return {name: (*fit["family"],) for name, fit in self.summary["parameters"].items()}

    @property
    def family(self) -> dict[str, tuple[float, float]]:
        """What a run trains on: the narrowed ranges, and the correction's members if it moves the state."""
        members = {MEMBER: (0, len(self.correction.weights) - 1)} if self.correction and self.correction.acts else {}
        return self.narrowed | members

    @property
    def misfit(self) -> list[str]:
        """The logged signals on which calibration leaves an error that the family for training does not explain."""
        return self.summary["misfit"]

    def to_json(self) -> Json:
        correction = self.correction and self.correction.to_json()
        series = self.series and {"names": self.series.names, "runs": [run.tolist() for run in self.series.runs]}
        return {"summary": self.summary, "trajectories": self.trajectories, "correction": correction, "series": series}

    @classmethod
    def from_json(cls, content: Json) -> "Calibration":
        correction = content["correction"] and Correction.from_json(content["correction"])
        series = content["series"] and Series(content["series"]["names"], [*map(np.array, content["series"]["runs"])])
        return cls(content["summary"], content["trajectories"], correction, series)

    @classmethod
    def read(cls, path: Path) -> "Calibration":
        content = migrations.read(path, "calibration").content
        try:
            return cls.from_json(content)
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise InputError(f"{path} is damaged: {error}") from error
