"""The report: one HTML page that holds its own plots, with the plots and a table of the figures beside it."""

import base64
import csv
import io
import itertools
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import jinja2
import numpy as np

from hytq import outputs
from hytq.config.concealing import concealed
from hytq.evaluation.comparison import Entry, remarks
from hytq.evaluation.promises import promise_of
from hytq.evaluation.runs import TrainedRun, caution_in_words
from hytq.evaluation.stress import StressTest
from hytq.evaluation.verdict import Verdict
from hytq.evaluation.wording import figure, label, margin_in_words, standing
from hytq.files import Json
from hytq.reports import trajectories
from hytq.reports.answers import answers
from hytq.reports.figures import Figures
from hytq.runs.calibration import Calibration
from hytq.user_code import short

_CSV_HEADER = "policy,run,algo,divergence,level,seed,name,value,mean,low,high,worst_tenth,exact,slip,tail,success"


@dataclass(frozen=True)
class Report:
    entries: Sequence[Entry]
    test: StressTest | None = None  # None if no run has a simulator
    verdict: Verdict | None = None

    @cached_property
    def notes(self) -> list[str]:
        notes = remarks(self.entries, self.test)
        if self.test is None:
            return ["No run names a simulator, so there is no stress test: name one with --env.", *notes]
        runs = [entry.runs[0] for entry in self.entries if entry.runs]
        has_yardsticks = {None, 1} <= {run.config.tail for run in runs}
        if any(run.family and not run.calibration for run in runs) and not has_yardsticks:
            notes.append(
                "to see what the family and the tail earn, add runs trained with no --uncertain and with --tail 1; "
                "hytq sweep trains both"
            )
        return notes

    @cached_property
    def against(self) -> dict[Entry, list[Json]]:
        """For each entry that is no rival, how it meets each rival."""
        rivals = [entry for entry in self.entries if entry.rival]
        return {entry: list(map(entry.against, rivals)) for entry in self.entries if not entry.rival}

    @cached_property
    def favoured(self) -> Entry:
        """The verdict's choice, or else the entry with the best worst point."""
        if self.verdict:
            return self.verdict.choice or self.verdict.baseline
        return max(self.against, key=lambda entry: entry.worst)

    @property
    def lines(self) -> list[str]:
        """The verdict, and how the setting that it favours meets the rivals. With no verdict, how each does."""
        lines = list(self.verdict.lines) if self.verdict else []
        for entry in [self.favoured] if self.verdict else self.against:
            lines += [standing(entry.name, rival) for rival in self.against[entry]]
        return lines

    @cached_property
    def calibrations(self) -> list[tuple[list[str], Calibration]]:
        """Each different calibration among the entries' first seeds, with the names of those that have it."""
        distinct: dict[str, tuple[list[str], Calibration]] = {}
        for entry in self.entries:
            if entry.runs and (calibration := entry.runs[0].calibration):
                names, _ = distinct.setdefault(json.dumps(calibration.summary), ([], calibration))
                names.append(entry.name)
        return list(distinct.values())

    def to_json(self) -> Json:
        choice = self.verdict and self.verdict.choice
        return {
            "policies": [self._summary(entry) for entry in self.entries],
            "recommended": choice and choice.name,
            "verdict": self.lines,
            "notes": self.notes,
        }

    def _summary(self, entry: Entry) -> Json:
        summary = {"name": entry.name, "runs": [str(run.folder.path) for run in entry.runs], **_training(entry)}
        if entry.runs and (calibration := entry.runs[0].calibration):
            summary["calibration"] = calibration.summary
        if self.test:
            summary |= entry.to_json() | {"against": self.against.get(entry, [])}
        return summary

    def write(self, page: Path, overwrite: bool = False) -> dict[str, str]:
        """Writes NAME.html, and beside it NAME.csv and NAME-PLOT.png. Returns the paths of the `report` and `table`.

        The user named only the page, so where one of the others would replace a file, they all take NAME-2 and so on.
        """
        plots = self._plots()
        beside = {f"-{name}.png": png for name, png in plots.items()} | {".csv": self._csv().encode(errors="replace")}
        stem = page.stem
        for number in itertools.count(2):
            if all(outputs.is_free(page.with_name(stem + ending), "report") for ending in beside):
                break
            stem = f"{page.stem}-{number}"
        with outputs.output(page, "report", overwrite) as file:
            file.write(self._html(plots).encode(errors="replace"))
        for ending, content in beside.items():
            with outputs.output(page.with_name(stem + ending), "report") as file:
                file.write(content)
        return {"report": str(page), "table": str(page.with_name(f"{stem}.csv"))}

    def _plots(self) -> dict[str, bytes]:
        figures = Figures(self.entries, self.verdict)
        plots = {"learning": figures.learning(), "rows": figures.rows()}
        if test := self.test:
            plots["closed-loop"] = figures.closed_loop(test, self.favoured)
        if test and test.axes:
            plots |= {"map": figures.heat_map(test), "shift": figures.shift(test), "trade-off": figures.trade_off()}
        for number, (_, calibration) in enumerate(self.calibrations, 1):
            plots[f"calibration-{number}"] = trajectories.draw(calibration)
        return {name: png for name, png in plots.items() if png is not None}

    def _csv(self) -> str:
        """Returns a row for each run and point."""
        text = io.StringIO()
        writer = csv.DictWriter(text, _CSV_HEADER.split(","), extrasaction="ignore")
        writer.writeheader()
        for seed in (seed for entry in self.entries for seed in entry.seeds):
            about = {"policy": seed.name, **_training(seed)}
            for run in seed.runs:
                about |= {"run": str(run.folder.path), "seed": run.plan.seed}
            writer.writerows({key: _cell(value) for key, value in (about | row).items()} for row in seed.rows)
        return text.getvalue()

    def _html(self, plots: dict[str, bytes]) -> str:
        loader = jinja2.PackageLoader(__package__, ".")
        environment = jinja2.Environment(
            loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
        )
        environment.filters |= {
            "figure": figure,
            "label": partial(label, digits=4),
            "short": short,
            "margin_in_words": margin_in_words,
            "concealed": concealed,
            "trained_with": _trained_with,
            "action_shares": _action_shares,
        }
        environment.globals |= {"answers": answers, "promise_of": promise_of}
        images = {name: base64.b64encode(png).decode() for name, png in plots.items()}
        return environment.get_template("report.html").render(report=self, plots=images)


def _training(entry: Entry) -> Json:
    """Returns how an entry was trained, which for a controller is all None."""
    names = {"algo": "algo", "divergence": "chosen_divergence", "level": "level", "slip": "slip", "tail": "tail"}
    return {key: getattr(entry.runs[0].config, name) if entry.runs else None for key, name in names.items()}


def _trained_with(run: TrainedRun) -> str:
    config = run.config
    parts = ["the search alone"] if config.only_searches else [config.algo, run.plan.model, caution_in_words(config)]
    numbers = {"noise": config.noise, "slip": config.slip, "perturb": run.perturb, "tail": config.tail}
    parts += [f"{name} {value:g}" for name, value in numbers.items() if value]
    parts += [f"{name} {low:.4g} to {high:.4g}" for name, (low, high) in run.family.items()]
    switches = {
        f"on top of {short(str(run.improved))}": run.improved,
        "a tie-break": run.policy.breaks_ties,
        "masks": run.policy.spaces.masked,
        "a real log": run.calibration,
    }
    return ", ".join(parts + [name for name, is_on in switches.items() if is_on])


def _action_shares(run: TrainedRun) -> list[tuple[str, float, float]]:
    """Returns each named action's share of the log's rows, and of the policy's own choices at those rows."""
    if run.base:  # its rows hold departures from the controller
        return []
    names = run.policy.spaces.action_names or ()
    rows = run.offline()
    logged = np.bincount(rows.actions, minlength=len(names)) / max(1, len(rows))
    policy, rows = run.policy.without_history(rows)
    rows = rows[:: 1 + len(rows) // 10_000]
    steps = np.minimum(rows.steps, (policy.horizon or 1) - 1)
    chosen = np.zeros(len(names))
    for h in np.unique(steps):
        part = rows[steps == h]
        chosen += policy.distribution(part.observations, h, part.extras.get("mask")).sum(axis=0) / len(rows)
    return list(zip(names, logged, chosen, strict=True))


def _cell(value: object) -> object:
    """Returns a value for the CSV. Text that a spreadsheet would take for a formula gets a leading apostrophe."""
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, str) and (value.lstrip().startswith(tuple("=+-@")) or value.startswith(("\t", "\r"))):
        return f"'{value}"
    return value
