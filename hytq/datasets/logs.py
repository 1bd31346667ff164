"""Reading logs of any format as one set of transitions."""

import os
import zipfile
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pyarrow

from hytq import user_code
from hytq.config.request import Config
from hytq.datasets.encoding import actions, inference, naming, observations, rewards
from hytq.datasets.episodes import aligning, checks, settling
from hytq.datasets.formats import arrays, columnar, delimited, json_records, matlab, minari, npz
from hytq.datasets.formats.text_files import COMPRESSED
from hytq.datasets.rows import OBSERVATIONS, RawLog, ReadOptions, brief, check_size, leaves, listed
from hytq.datasets.tables import headers, tags
from hytq.datasets.tables.table import read_table
from hytq.errors import InputError, describe
from hytq.spaces import Spaces
from hytq.transitions import Transitions

LogSource = Any  # a path, a Minari id, a DataFrame, or a dict of arrays or columns

# What the libraries raise on a file that is not what its name says.
_DAMAGE = (
    OSError,
    ValueError,
    LookupError,
    TypeError,
    EOFError,
    RuntimeError,
    zipfile.BadZipFile,
    zlib.error,
    pyarrow.ArrowException,
)


@dataclass(frozen=True)
class Log:
    """Transitions in episode order. The last row of every episode is either terminated or truncated."""

    transitions: Transitions
    spaces: Spaces
    notes: list[str] = field(default_factory=list)  # lines for the user; warnings start with "warning: "
    inferred: tuple[str, ...] = ()  # of "observation" and "action", the spaces that are only guessed from the values
    has_rewards: bool = True  # if not, all are 0
    names: tuple[str, ...] = ()  # a table's own name for each column of the observations, if it has one for each
    disturbances: tuple[str, ...] = ()  # the names of the columns of the rows' extra `disturbance`
    step_seconds: float | None = None  # between its rows, if it has times


def read_logs(
    sources: Sequence[LogSource],
    config: Config,
    spaces: Spaces | None = None,
    limit: int | None = None,
    *,
    needs_rewards: bool = True,
    disturbances: Mapping[str, str] | None = None,
    optional: Collection[str] = (),
) -> Log:
    """The logs end to end, checked against the simulator's `spaces` and time `limit` if there are any.

    `disturbances` are further columns to read, by name. The logs may lack the `optional` ones.
    """
    if not sources:
        raise InputError("no log is named: give one with --data")
    more: dict[str, Any] = {
        "step_seconds": config.step_seconds,
        "disturbances": disturbances or {},
        "optional": optional,
    }
    more |= {"continuous": bool(spaces and spaces.continuous), "several": len(sources) > 1}
    logs = _read_all(sources, options := replace(_options(config, spaces, needs_rewards), **more))
    steps = {rows.step_seconds: rows.name for rows in logs if rows.step_seconds}
    if steps and max(steps) > 1.05 * min(steps):
        apart = f"the rows of {steps[min(steps)]} are {min(steps):.4g} apart, "
        apart += f"and those of {steps[max(steps)]} {max(steps):.4g}"
        raise InputError(f"{apart}: give the simulator's step with --step-seconds, and each is brought to it")
    for rows in logs:
        if lacking := ({*options.disturbances} - {*optional} | {x for one in logs for x in one.disturbances}) - {
            *rows.disturbances
        }:
            raise InputError(f"{rows.name} has no column for the disturbance {min(lacking)}")
    names, alphabetical = naming.choose(logs, options.action_names, spaces is not None)
    for rows in logs:
        naming.renumber(rows, names, config.skip_bad_rows)
        checks.missing_codes(rows, spaces, config.skip_bad_rows)
        settling.settle(rows, config, limit, needs_rewards)
    notes: list[str] = []
    inferred: list[str] = []
    if spaces is None:
        spaces, notes, inferred = inference.choose_spaces(logs, config, len(names))
    if alphabetical:
        inferred.append("action")
        notes.append(f"actions are numbered from 0 as {listed(names)}; --column {naming.KEY}=A,B,… sets the order")
    logged = not spaces.continuous and (spaces.observes_masks or any("action_mask" in rows.fields for rows in logs))
    masked = options.masked and (spaces.masked or bool(config.action_mask) or logged)
    spaces = naming.with_names(replace(spaces, masked=masked), names)
    has_rewards = config.reward is not None or all("reward" in rows.fields for rows in logs)
    if not has_rewards and any("reward" in rows.fields for rows in logs):
        notes.append("rewards are dropped, since only some of the logs have them")
    parts = [_transitions(rows, spaces, config.reward, has_rewards) for rows in logs]
    if len({part.action_probabilities is None for part in parts}) > 1:
        notes.append("action probabilities are dropped, since only some of the logs have them")
    notes = [note for rows in logs for note in rows.notes] + notes
    own = logs[0].components.get("observation", [])
    columns = tuple(own) if len(own) == spaces.num_columns else ()
    return Log(
        Transitions.concatenate(parts),
        spaces,
        notes,
        tuple(inferred),
        has_rewards,
        columns,
        (*logs[0].disturbances,),
        min(steps, default=None),
    )


def _options(config: Config, spaces: Spaces | None, needs_rewards: bool) -> ReadOptions:
    columns = dict(config.columns)
    names = naming.known(columns.pop(naming.KEY, None), spaces)
    if config.reward:
        user_code.load(config.reward)  # so that a mistake in it shows before a long read
    masked = config.action_mask if spaces is None else bool(config.action_mask) or spaces.masked
    return ReadOptions(
        headers.mapping(columns), names, needs_rewards and not config.reward, masked is not False, config.skip_bad_rows
    )


def _read_all(sources: Sequence[LogSource], options: ReadOptions) -> list[RawLog]:
    logs: list[RawLog] = []
    for rows in _each_log(sources, options):
        logs.append(rows)
        faulty = rows.fields.pop("faulty", {})
        checks.shapes(rows)
        if not options.needs_rewards and np.isnan(rows.fields.get("reward", 0)).all():
            del rows.fields["reward"]
        rows.fields["faulty"] = faulty
        aligning.align(rows, options)
        count = sum(map(len, logs))
        values = sum(array.size for rows in logs for array in leaves(rows.fields["observation"]))
        check_size("the logs' total", (count, values // count))
    return logs


def _each_log(sources: Sequence[LogSource], options: ReadOptions) -> Iterator[RawLog]:
    """Files that each lack some columns are joined by their times, if none is whole."""
    lacking = []
    for source in sources:
        try:
            yield _read(source, options)
        except headers.MissingColumn as error:
            lacking.append(error)
    if lacking and (len(lacking) < max(2, len(sources)) or not all(error.tags for error in lacking)):
        raise lacking[0]
    if lacking:
        files, parts, commas = zip(*(error.tags for error in lacking), strict=True)
        if len({one.calendar for one in files}) > 1:
            raise InputError(
                f"the times of {files[0].name} and {files[-1].name} are of different kinds: export all in UTC"
            )
        rows = RawLog(" with ".join(one.name for one in files), {}, calendar=files[0].calendar)
        yield read_table(rows, tags.as_table(rows, parts, options, any(commas)), options)


def _transitions(rows: RawLog, spaces: Spaces, reward: str | None, has_rewards: bool) -> Transitions:
    """Of settled rows, which give up their observations so that those are not held for longer."""
    fields = rows.fields
    observations.check_declared(rows, spaces)
    observations.match_keys(rows, spaces.observation)
    for name in OBSERVATIONS:
        fields[name] = observations.frames(rows, name, spaces)
    taken = actions.stored(rows, spaces)
    probabilities, masks = actions.probabilities(rows, taken, spaces), actions.masks(rows, taken, spaces)
    if reward:
        rewards.fill(rows, taken, spaces, reward)
    paid = rewards.stored(rows) if has_rewards else np.zeros(len(rows))
    ending = [fields[name] for name in ("terminated", "truncated", "step", "bootstraps")]
    result = Transitions.of(fields.pop("observation"), taken, paid, fields.pop("next_observation"), *ending)
    beside = {name: fields.get(name) for name in ("disturbance", "unread")}
    return result.with_extras(action_probabilities=probabilities, **masks, **beside)


def _read(source: LogSource, options: ReadOptions) -> RawLog:
    if isinstance(source, Mapping) or columnar.is_frame(source):
        try:
            return (columnar.read_dict if isinstance(source, Mapping) else columnar.read_frame)("data", source, options)
        except InputError:
            raise
        except _DAMAGE as error:
            raise InputError(f"data cannot be read as a row a step ({brief(describe(error), 300)})") from error
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"a log is a path, a Minari id, a DataFrame or a dict of columns, not {type(source).__name__}")
    if "\n" in str(source) and not os.path.exists(source):
        raise InputError(f"a log is given by its path, not as its text: {brief(source, 40)!r}")
    path = Path(source).expanduser()
    try:
        return _read_path(path, options)
    except InputError:
        raise
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text: save it in UTF-8") from error
    except _DAMAGE as error:
        if isinstance(error, OSError) and error.errno:
            raise InputError(f"cannot read {brief(path, 300)}: {os.strerror(error.errno)}") from error
        raise InputError(f"{path} is damaged or cut off ({brief(describe(error), 300)})") from error


def _read_path(path: Path, options: ReadOptions) -> RawLog:
    if not path.exists():
        if path.is_absolute() or not minari.local(str(path)).is_dir():
            raise InputError(f"{path} does not exist, as a file, a folder or a Minari id in {minari.local('')}")
        path = minari.local(str(path))
    if path.is_dir():
        return minari.read_folder(path, options)
    if not path.stat().st_size:
        raise InputError(f"{path} is empty")
    readers, suffix = (_TEXT_READERS, Path(path.stem).suffix) if path.suffix in COMPRESSED else (_READERS, path.suffix)
    if (reader := readers.get(suffix.lower())) is None:
        pickled = ": hytq never unpickles a file" if path.suffix.lower() in (".pkl", ".pickle", ".pt") else ""
        endings = f"{', '.join(_READERS)}, or text of those kinds with {', '.join(COMPRESSED)} added"
        raise InputError(f"{path} is not a Minari folder or a file ending in {endings}{pickled}")
    return reader(path, options)


def _read_hdf5(path: Path, options: ReadOptions) -> RawLog:
    with h5py.File(path, "r") as file:
        if isinstance(file.get("episode_0"), h5py.Group):
            return minari.read_hdf5(str(path), file, options)
        return arrays.read(str(path), file, options)


_TEXT_READERS = {
    **dict.fromkeys((".csv", ".tsv", ".txt", ".dat"), delimited.read),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), json_records.read),
}
_READERS = {
    ".npz": npz.read,
    ".mat": matlab.read,
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), _read_hdf5),
    **_TEXT_READERS,
    **dict.fromkeys((".parquet", ".pq"), columnar.read_parquet),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), columnar.read_excel),
}
