"""`hytq.evaluate`: a stress test on a simulator, or estimates from a log."""

import os
from pathlib import Path
from typing import Any

from hytq import outputs
from hytq.api.candidates import Source, Sources, by_name, open_candidate, open_rivals, prepare
from hytq.api.estimating import LOG_SETTINGS, estimate
from hytq.config.request import flag
from hytq.errors import InputError
from hytq.evaluation.axes import Vary
from hytq.evaluation.comparison import compare, remarks
from hytq.evaluation.promises import Promise, promise_of
from hytq.files import Json
from hytq.simulators.guests.hosting import ending_guests


@ending_guests()
def evaluate(
    run_dir: Source,
    *,
    against: Sources = None,
    vary: Vary | None = None,
    grid: bool = False,
    data: object = None,
    plot: str | os.PathLike | None = None,
    **settings: Any,
) -> Json:
    """Measures the return of a policy under shift, and returns what `hytq eval --json` prints.

    `run_dir` is a run folder or a controller: `file.py:callable`, an ONNX file, or the callable itself. `against` is
    one more of those, or a list. `vary` holds values or a LOW:HIGH:N by name, or NAME=V1,V2 texts. None stands for the
    run's family or the simulator's default suite, and an empty one for the nominal simulator alone. The settings are
    `episodes`, `seed`, `env` (which may be a factory), `env_args`, `noise`, `horizon`, `fail_reward`, `limit` and
    `corrected`. `"pid"` is the built-in PID. `plot` names a PNG file for one episode of each policy over time.

    With `data`, a log, no simulator is used, and `nominal_value` and `robust_value` are estimated by fitted
    Q-evaluation. The settings are then `columns`, `time_limit`, `reward`, `skip_bad_rows`, `divergence`, `lam`,
    `alpha`, `rho` and `fail_reward`.
    """
    (name,) = by_name([run_dir])
    subject = open_candidate(name, run_dir)
    if data is not None:
        if vary or grid or plot:
            option = "--plot" if plot else "--vary"
            raise InputError(f"{option} needs a simulator, and --data does without: give one of them")
        if against or not subject.run:
            raise InputError("--data estimates one run's value; a controller and --against need a simulator, --env")
        return estimate(subject.run, data, settings)
    for setting in LOG_SETTINGS:
        if settings.get(setting) is not None:
            raise InputError(f"{flag(setting)} is for an estimate from a log, with --data")
    if plot is not None:
        if Path(plot).suffix.lower() != ".png":
            raise InputError(f"--plot must name a .png file, not {plot}")
        outputs.check_outputs([Path(plot)], "report")

    test, players = prepare([[candidate] for candidate in (subject, *open_rivals(against))], vary, grid, settings)
    entries = compare(test, players)
    entry, *rivals = entries
    if plot is not None:
        from hytq.reports.figures import Figures  # Matplotlib is slow to import

        with outputs.output(Path(plot), "report") as file:
            file.write(Figures(entries).closed_loop(test, entry))
    promise = promise_of(subject.run, test) if subject.run else Promise()
    for point, floor in promise.floors.items():
        entry.rows[point]["guaranteed"] = floor
    return entry.to_json() | {
        "guarantee": promise.guarantee,
        "against": [entry.against(rival) for rival in rivals],
        "limit_ends": {name: list(ends) for name, ends in test.limits.ends.items()},
        "episodes": test.episodes,
        "horizon": test.horizon,
        "searched": test.searches,
        "notes": [*remarks(entries, test), *promise.notes],
    }
