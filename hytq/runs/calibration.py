"""What a log of the real system showed about a simulator, as a run keeps it. `docs/calibration.md` specifies it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hytq import files
from hytq.errors import InputError
from hytq.runs.correction import MEMBER, Correction


@dataclass(frozen=True)
class Calibration:
    summary: dict[str, Any]  # what `hytq calibrate --json` prints
    trajectories: list[dict[str, dict[str, list[float]]]]  # by episode and column: "log", "before" and "after"
    correction: Correction | None

    @property
    def values(self) -> dict[str, float]:
        """The settings that fit the log best."""
        return {name: found["value"] for name, found in self.summary["parameters"].items()}

    @property
    def given(self) -> dict[str, tuple[float, float]]:
        """The ranges that the user gave."""
        return {name: (*found["range"],) for name, found in self.summary["parameters"].items()}

    @property
    def narrowed(self) -> dict[str, tuple[float, float]]:
        """The ranges that the log allows."""
        return {name: (found["low"], found["high"]) for name, found in self.summary["parameters"].items()}

    @property
    def family(self) -> dict[str, tuple[float, float]]:
        """What a run trains on: the narrowed ranges, and the correction's members if it moves the state."""
        members = {MEMBER: (0, len(self.correction.weights) - 1)} if self.correction and self.correction.acts else {}
        return self.narrowed | members

    def to_json(self) -> dict[str, Any]:
        correction = self.correction and self.correction.to_json()
        return {"summary": self.summary, "trajectories": self.trajectories, "correction": correction}

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "Calibration":
        correction = content["correction"] and Correction.from_json(content["correction"])
        return cls(content["summary"], content["trajectories"], correction)

    @classmethod
    def read(cls, path: Path) -> "Calibration":
        content = files.read_json(path, "calibration")
        try:
            return cls.from_json(content)
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise InputError(f"{path} is damaged: {error}") from error
