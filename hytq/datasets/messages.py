"""What is said of a log: where it came from, what it calls its columns, and what was dropped or inferred."""

import itertools
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from hytq.errors import InputError
from hytq.notes import WarningNote, warning

SKIP_HINT = "; --skip-bad-rows drops such rows"


@dataclass(frozen=True)
class Source:
    """A log as messages name it. Every stage of reading adds to its notes."""

    name: str
    unit: str = "row"  # what a row's place counts, such as the lines of a text file
    kind: str = "column"  # or "array"
    notes: list[str] = field(default_factory=list)
    labels: dict[str, list[str]] = field(default_factory=dict)  # the file's own names for the columns of each field
    skipped: dict[int, str] = field(default_factory=dict)  # why each bad row is left out, by its place

    def note(self, text: str, kind: type[str] = str) -> None:
        self.notes.append(kind(f"{self.name}: {text}"))

    def warn(self, text: str, kind: type[WarningNote] = WarningNote) -> None:
        self.notes.append(warning(f"{self.name}: {text}", kind))

    def label(self, name: str) -> str:
        """Returns the file's own name for a field, in quotes."""
        first, *others = self.labels.get(name, [name])
        return repr(f"{first} … {others[-1]}" if others else first)

    def error(self, name: str, problem: str, place: int | None = None) -> InputError:
        where = "" if place is None else f", {self.unit} {place}"
        return InputError(f"{self.name}{where}: {self.label(name)} {problem}")

    def skip(self, places: np.ndarray, cause: str) -> None:
        """Records that these rows are bad. A row keeps the first cause that it was given."""
        for place in places.tolist():
            self.skipped.setdefault(place, cause)

    def causes(self) -> str:
        return ", ".join(f"{count:,} for {cause}" for cause, count in Counter(self.skipped.values()).most_common(5))

    def report_skipped(self) -> None:
        if self.skipped:
            self.warn(
                f"skipped {counted(len(self.skipped), 'bad row')} ({self.causes()}), first at {self.unit} "
                f"{min(self.skipped)}: no step is paired across one"
            )


def counted(count: int | np.integer, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def brief(value: object, most: int = 160) -> str:
    """Returns the value as one line, without its middle if it is long."""
    text = " ".join(str(value).split())
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-most // 2 :]}"


def listed(names: Iterable[str], most: int = 12) -> str:
    shown = [repr(brief(name, 40)) for name in itertools.islice(names, most + 1)]
    return ", ".join([*shown[:most], "…"] if len(shown) > most else shown)


def shown_values(values: np.ndarray) -> str:
    return brief(" ".join(f"{value:g}" for value in np.ravel(values)[:100].astype(float)), 100)
