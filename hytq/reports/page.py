"""The report: one HTML page that holds its own plots, with the plots and the figures beside it."""

import base64
import csv
import io
import json
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2

from hytq import files
from hytq.evaluation import suites
from hytq.evaluation.comparison import Entry, Verdict
from hytq.evaluation.runs import setting
from hytq.evaluation.stress import StressTest
from hytq.reports.figures import Figures

_FIGURES = ("mean", "low", "high", "worst_tenth", "exact")


@dataclass(frozen=True)
class Report:
    entries: Sequence[Entry]
    test: StressTest | None  # None if no run has a simulator
    verdict: Verdict | None

    @property
    def notes(self) -> list[str]:
        """A stress test's note is kept if it held for every run: one policy that a shift spares needs no remark."""
        if self.test is None:
            return ["No run names a simulator, so there is no stress test: name one with --env."]
        first, *others = (result["notes"] for entry in self.entries for result in entry.results)
        runs = (run for entry in self.entries for run in entry.runs)
        short = [f"{run.folder.path} has not run all its iterations" for run in runs if run.stopped_short]
        return [note for note in first if all(note in notes for notes in others)] + short

    def to_json(self) -> dict[str, Any]:
        choice = self.verdict and self.verdict.choice
        return {
            "policies": [self._summary(entry) for entry in self.entries],
            "recommended": choice.name if choice else None,
            "verdict": self.verdict.lines if self.verdict else [],
            "notes": self.notes,
        }

    def _summary(self, entry: Entry) -> dict[str, Any]:
        config = entry.runs[0].config
        about: dict[str, Any] = {
            "name": entry.name,
            "runs": [str(run.folder.path) for run in entry.runs],
            "algo": config.algo,
        }
        about |= {"divergence": config.chosen_divergence, "level": config.level}
        if self.test is None:
            return about
        shifts = enumerate(self.test.points[1:], 1)
        points = [suites.named(point.settings) | entry.at(index) for index, point in shifts]
        return about | {"nominal": entry.nominal, "worst": entry.worst, "average": entry.average, "points": points}

    def write(self, page: Path) -> None:
        """Writes NAME.html, and beside it NAME.csv and NAME-PLOT.png."""
        figures = Figures(self.entries, self.verdict)
        drawn = {"learning": figures.learning(), "rows": figures.rows()}
        if self.test is not None and self.test.axes:
            drawn |= {"shift": figures.shift(self.test), "trade-off": figures.trade_off()}
        plots = {name: png for name, png in drawn.items() if png is not None}
        contents = {page.with_name(f"{page.stem}-{name}.png"): png for name, png in plots.items()}
        contents[page.with_suffix(".csv")] = self._csv().encode(errors="replace")
        contents[page] = self._html(plots).encode(errors="replace")
        for path, content in contents.items():
            with files.atomic(path) as file:
                file.write(content)

    def _csv(self) -> str:
        """A row for each run and point."""
        rows: list[list[Any]] = [["policy", "run", "algo", "divergence", "level", "seed", "name", "value", *_FIGURES]]
        for entry in self.entries:
            for run, result in zip(entry.runs, entry.results, strict=False):
                config = run.config
                about = [
                    entry.name,
                    str(run.folder.path),
                    config.algo,
                    config.chosen_divergence,
                    config.level,
                    config.seed,
                ]
                for point in [result["nominal_point"], *result["points"]]:
                    rows.append([*about, *(point[key] for key in ("name", "value", *_FIGURES))])
        csv.writer(text := io.StringIO()).writerows([_cell(value) for value in row] for row in rows)
        return text.getvalue()

    def _html(self, plots: dict[str, bytes]) -> str:
        environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
        environment.filters |= {"figure": suites.figure, "label": suites.label, "setting": setting}
        template = environment.from_string(resources.files(__package__).joinpath("report.html").read_text("utf-8"))
        images = {name: base64.b64encode(png).decode() for name, png in plots.items()}
        return template.render(**vars(self), notes=self.notes, plots=images)


def _cell(value: Any) -> Any:
    """Text that a spreadsheet would take for a formula gets a leading apostrophe."""
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    formula = isinstance(value, str) and (value.lstrip().startswith(tuple("=+-@")) or value.startswith(tuple("\t\r")))
    return f"'{value}" if formula else value
