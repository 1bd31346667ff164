"""What a log of the real system showed about a simulator, as a run keeps it. See `docs/reference/run-folder.md`."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from hytq import files
from hytq.files import Json
from hytq.runs import migrations
from hytq.runs.correction import MEMBER, Correction, Floats


@dataclass(frozen=True, eq=False)
class Series:
    """Logged disturbances."""

    names: list[str]
    runs: list[Floats]  # [rows, names] of each unbroken run

    def segment(self, rng: np.random.Generator, steps: int) -> dict[str, np.ndarray]:
        """Returns consecutive values from anywhere in the log. A run that is too short is played forth and back."""
        starts = np.array([max(1, len(run) - steps + 1) for run in self.runs])
        number = rng.choice(len(starts), p=starts / starts.sum())
        rows = self.runs[number][rng.integers(starts[number]) :][:steps]
        return dict(zip(self.names, np.pad(rows, [(0, steps - len(rows)), (0, 0)], "symmetric").T, strict=True))


@dataclass(frozen=True)
class Calibration:
    summary: Json  # what `hytq calibrate --json` prints
    trajectories: list[Json]  # by run and column: "log", "before" and "after"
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
        return TypeAdapter(Calibration).dump_python(self)

    @classmethod
    def from_json(cls, content: Json) -> "Calibration":
        return TypeAdapter(cls).validate_python(content)

    @classmethod
    def read(cls, path: Path) -> "Calibration":
        with files.reading(path):
            return cls.from_json(migrations.read(path, "calibration").content)
