"""The report: one HTML page that holds its own plots, with the plots and the figures beside it."""

import base64
import csv
import io
import itertools
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from hytq import files
from hytq.config.concealing import concealed
from hytq.evaluation import suites
from hytq.evaluation.comparison import Entry, remarks
from hytq.evaluation.runs import TrainedRun, setting
from hytq.evaluation.stress import StressTest
from hytq.evaluation.verdict import Verdict, standing
from hytq.evaluation.wording import figure, label
from hytq.reports import trajectories
from hytq.reports.answers import answers
from hytq.reports.figures import Figures
from hytq.runs.calibration import Calibration
from hytq.user_code import short

_FIGURES = ("mean", "low", "high", "worst_tenth", "exact")


@dataclass(frozen=True)
class Report:
    entries: Sequence[Entry]
    test: StressTest | None  # None if no run has a simulator
    verdict: Verdict | None

    @property
    def notes(self) -> list[str]:
        notes = remarks(self.entries, self.test)
        if self.test is None:
            return ["No run names a simulator, so there is no stress test: name one with --env.", *notes]
        tails = {one.runs[0].config.tail for one in self.entries if one.runs}
        if any(one.family and not one.runs[0].calibration for one in self.entries) and not {None, 1} <= tails:
            notes.append(
                "to see what the family and the tail earn, add runs trained with no --uncertain and with --tail 1; "
                "hytq sweep trains both"
            )
        return notes

    @cached_property
    def against(self) -> dict[str, list[dict[str, Any]]]:
        """For each entry that is no rival, by name: how it meets each rival."""
        rivals, test = [one for one in self.entries if one.rival], self.test
        return {
            one.name: [one.against(rival, test) for rival in rivals if test] for one in self.entries if not one.rival
        }

    @property
    def favoured(self) -> Entry:
        """The verdict's choice, or else the entry with the best worst point."""
        if self.verdict:
            return self.verdict.choice or self.verdict.baseline
        return max((one for one in self.entries if not one.rival), key=lambda one: one.worst)

    @property
    def answers(self) -> dict[str, tuple[str, str]]:
        return answers(self.favoured, self.against[self.favoured.name], self.test) if self.test else {}

    @property
    def title(self) -> str:
        return short(self.test.simulator.name).removesuffix(".toml") if self.test else "training report"

    @property
    def lines(self) -> list[str]:
        """The verdict, and how the setting that it favours meets the rivals. With no verdict, how each does."""
        favoured = [(self.verdict.choice or self.verdict.baseline).name] if self.verdict else self.against
        standings = [standing(name, rival) for name in favoured for rival in self.against[name]]
        return [*(self.verdict.lines if self.verdict else []), *standings]

    @cached_property
    def calibrations(self) -> list[tuple[list[str], Calibration]]:
        """Each different one among the entries' first seeds, with the names of those that have it."""
        found: dict[str, tuple[list[str], Calibration]] = {}
        for entry in self.entries:
            if entry.runs and (calibration := entry.runs[0].calibration):
                found.setdefault(json.dumps(calibration.summary), ([], calibration))[0].append(entry.name)
        return [*found.values()]

    def to_json(self) -> dict[str, Any]:
        choice = self.verdict and self.verdict.choice
        return {
            "policies": [self._summary(entry) for entry in self.entries],
            "recommended": choice.name if choice else None,
            "verdict": self.lines,
            "notes": self.notes,
        }

    def _summary(self, entry: Entry) -> dict[str, Any]:
        about = {"name": entry.name, "runs": [str(run.folder.path) for run in entry.runs], **_training(entry)}
        if entry.runs and (calibration := entry.runs[0].calibration):
            about["calibration"] = calibration.summary
        if self.test is None:
            return about
        shifts = enumerate(self.test.points[1:], 1)
        points = [suites.named(point.settings) | entry.at(index) for index, point in shifts]
        figures = {"nominal": entry.nominal, "worst": entry.worst, "average": entry.average, "points": points}
        figures["load_steps"] = entry.results[0]["load_steps"]
        return about | figures | {"against": self.against.get(entry.name, [])}

    def write(self, page: Path, overwrite: bool = False) -> dict[str, str]:
        """Writes NAME.html, and beside it NAME.csv and NAME-PLOT.png. Returns the paths of the `report` and `table`.

        The user named only the page, so where one of the others would replace a file, they all take NAME-2 and so on.
        """
        figures = Figures(self.entries, self.verdict)
        drawn = {"learning": figures.learning(), "rows": figures.rows()}
        if self.test is not None:
            drawn["closed-loop"] = figures.closed_loop(self.test, self.favoured)
        if self.test is not None and self.test.axes:
            drawn |= {
                "map": figures.map(self.test),
                "shift": figures.shift(self.test),
                "trade-off": figures.trade_off(),
            }
        for number, (_, calibration) in enumerate(self.calibrations, 1):
            drawn[f"calibration-{number}"] = trajectories.draw(calibration)
        plots = {name: png for name, png in drawn.items() if png is not None}
        beside = {f"-{name}.png": png for name, png in plots.items()} | {".csv": self._csv().encode(errors="replace")}
        stems = (page.stem + f"-{number}" * (number > 1) for number in itertools.count(1))
        stem = next(one for one in stems if all(files.is_free(page.with_name(one + end), "report") for end in beside))
        with files.output(page, "report", overwrite) as file:
            file.write(self._html(plots).encode(errors="replace"))
        for end, content in beside.items():
            with files.output(page.with_name(stem + end), "report") as file:
                file.write(content)
        return {"report": str(page), "table": str(page.with_name(f"{stem}.csv"))}

    def _csv(self) -> str:
        """A row for each run and point."""
        header = ["policy", "run", "algo", "divergence", "level", "seed", "name", "value", *_FIGURES, "slip", "tail"]
        rows: list[list[Any]] = [header]
        for entry in self.entries:
            seeds = [{"run": str(run.folder.path), "seed": run.config.seed} for run in entry.runs] or [{}]
            for seed, result in zip(seeds, entry.results, strict=False):
                about = {"policy": entry.name, **seed, **_training(entry)}
                rows += [[*map((about | one).get, header)] for one in [result["nominal_point"], *result["points"]]]
        csv.writer(text := io.StringIO()).writerows([_cell(value) for value in row] for row in rows)
        return text.getvalue()

    def _html(self, plots: dict[str, bytes]) -> str:
        environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
        environment.filters |= {
            "figure": figure,
            "label": lambda settings: label(settings, 4),
            "trained_with": _trained_with,
            "shares": _shares,
            "concealed": concealed,
        }
        template = environment.from_string(resources.files(__package__).joinpath("report.html").read_text("utf-8"))
        images = {name: base64.b64encode(png).decode() for name, png in plots.items()}
        return template.render(report=self, entries=self.entries, test=self.test, verdict=self.verdict, plots=images)


def _training(entry: Entry) -> dict[str, Any]:
    if not entry.runs:
        return dict.fromkeys(("algo", "divergence", "level", "slip", "tail"))
    config = entry.runs[0].config
    robustness = {"divergence": config.chosen_divergence, "level": config.level, "slip": config.slip}
    return {"algo": config.algo, **robustness, "tail": config.tail}


def _trained_with(run: TrainedRun) -> str:
    config = run.config
    numbers = {"noise": config.noise, "slip": config.slip, "tail": config.tail}
    parts = [config.algo, config.model, setting(config), *(f"{name} {x:g}" for name, x in numbers.items() if x)]
    parts += [f"{name} {low:.4g} to {high:.4g}" for name, (low, high) in config.uncertain.items()]
    parts[:3] = ["the search alone"] if config.only_searches else parts[:3]
    switches = {
        f"on top of {short(str(run.improved))}": run.improved,
        "a tie-break": run.breaks_ties,
        "masks": config.action_mask,
        "a real log": config.real,
    }
    return ", ".join(filter(None, [*parts, *(name for name, on in switches.items() if on)]))


def _shares(entry: Entry) -> list[tuple[str, float, float]]:
    """Each named action's share of the log's rows, and of the policy's own choices at those rows."""
    if (run := entry.runs[0]).base:  # its rows hold departures from the controller
        return []
    rows, policy, names = run.offline(), run.policy, run.policy.spaces.action_names or ()
    logged, chosen = np.bincount(rows.actions, minlength=len(names)) / max(1, len(rows)), np.zeros(len(names))
    policy, rows = policy.without_history(rows)
    rows = rows[:: 1 + len(rows) // 10_000]
    steps = np.minimum(rows.steps, (policy.horizon or 1) - 1)
    for h in np.unique(steps):
        part = rows[steps == h]
        chosen += policy.distribution(part.observations, h, part.extras.get("mask")).sum(axis=0) / len(rows)
    return list(zip(names, logged, chosen, strict=True))


def _cell(value: Any) -> Any:
    """Text that a spreadsheet would take for a formula gets a leading apostrophe."""
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    formula = isinstance(value, str) and (value.lstrip().startswith(tuple("=+-@")) or value.startswith(tuple("\t\r")))
    return f"'{value}" if formula else value
