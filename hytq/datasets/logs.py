"""Reading logs of any format as one set of transitions."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from hytq import user_code
from hytq.config.request import Config
from hytq.datasets.encoding import actions, inference, naming, observations, rewards
from hytq.datasets.episodes import checks, settling
from hytq.datasets.formats import opening
from hytq.datasets.messages import listed
from hytq.datasets.options import HINTS, OBSERVATIONS, ReadOptions
from hytq.datasets.rows import Rows, check_size, leaves
from hytq.datasets.tables import headers, quality, tags, typed
from hytq.datasets.tables.table import Table
from hytq.errors import InputError
from hytq.spaces import Spaces
from hytq.transitions import Transitions

_SUMMARY_ROWS = 10  # a sheet with no more rows than this may sum up the log under its names


@dataclass(frozen=True)
class Log:
    """Transitions in episode order. The last row of every episode is either terminated or truncated."""

    transitions: Transitions
    spaces: Spaces
    notes: list[str] = field(default_factory=list)  # lines for the user, of the kinds in `hytq.notes`
    inferred: tuple[str, ...] = ()  # of "observation" and "action", the spaces that are only guessed from the values
    has_rewards: bool = True  # if not, all are 0
    names: tuple[str, ...] = ()  # a table's own name for each column of the observations, if it has one for each
    disturbances: tuple[str, ...] = ()  # the names of the columns of the rows' extra `disturbance`
    step_seconds: float | None = None  # between its rows, if it has times


def read_logs(
    sources: Sequence[object],
    config: Config,
    spaces: Spaces | None = None,
    limit: int | None = None,
    *,
    needs_rewards: bool = True,
    disturbances: Mapping[str, str] | None = None,
    optional: Collection[str] = (),
) -> Log:
    """Returns the logs end to end, checked against the simulator's `spaces` and time `limit` if there are any.

    A source is a path, a Minari id, a DataFrame, or a dict of columns. `disturbances` are further columns to read, by
    name. The logs may lack the `optional` ones.
    """
    if not sources:
        raise InputError("no log is named: give one with --data")
    options = _options(config, spaces, limit, needs_rewards, disturbances or {}, optional)
    logs = []
    for rows in _typed_logs(sources, options):
        logs.append(rows)
        count = sum(map(len, logs))
        size = sum(array.size for rows in logs for array in leaves(rows["observation"]))
        check_size("the logs' total", (count, size // count))
    pa.default_memory_pool().release_unused()  # what the tables took
    names, alphabetical = naming.choose(logs, options.action_names, spaces is not None)
    logs = [settling.settled(naming.renumbered(rows, names, options.skip_bad_rows), options) for rows in logs]
    step_seconds = _check_alike(logs)

    notes: list[str] = []
    inferred: list[str] = []
    if spaces is None:
        spaces, notes, inferred = inference.choose_spaces(logs, config, len(names))
    if alphabetical:
        inferred.append("action")
        notes.append(f"actions are numbered from 0 as {listed(names)}; --column action_names=A,B,… sets the order")
    has_masks = not spaces.continuous and (spaces.observes_masks or any("action_mask" in rows for rows in logs))
    masked = options.masked and (spaces.masked or bool(config.action_mask) or has_masks)
    spaces = naming.with_names(replace(spaces, masked=masked), names)
    for name, plural in {"reward": "rewards", "action_probability": "action probabilities"}.items():
        if len({name in rows for rows in logs}) > 1 and not (name == "reward" and config.reward):
            notes.append(f"{plural} are dropped, since only some of the logs have them")
    has_rewards = bool(config.reward) or all("reward" in rows for rows in logs)
    transitions = Transitions.concatenate([_transitions(rows, spaces, config.reward, has_rewards) for rows in logs])
    labels = logs[0].source.labels.get("observation", []) if logs[0].source.kind == "column" else []
    return Log(
        transitions,
        spaces,
        [note for rows in logs for note in rows.source.notes] + notes,
        tuple(inferred),
        has_rewards,
        tuple(labels) if len(labels) == spaces.num_columns else (),
        tuple(logs[0].fields.get("disturbance", ())),
        step_seconds,
    )


def _options(
    config: Config,
    spaces: Spaces | None,
    limit: int | None,
    needs_rewards: bool,
    disturbances: Mapping[str, str],
    optional: Collection[str],
) -> ReadOptions:
    columns = headers.checked_mapping(config.columns)
    hints = {key: columns.pop(key) for key in HINTS if key in columns}
    if config.reward:
        user_code.load(config.reward)  # so that a mistake in it shows before a long read
    return ReadOptions(
        columns=columns,
        hints=hints,
        disturbances=disturbances,
        optional=optional,
        action_names=naming.known(hints.get("action_names"), spaces),
        missing_codes=checks.missing_codes(spaces),
        continuous=bool(spaces and spaces.continuous),
        masked=bool(config.action_mask or spaces.masked) if spaces else config.action_mask is not False,
        for_training=needs_rewards,
        computes_rewards=bool(config.reward),
        skip_bad_rows=config.skip_bad_rows,
        step_seconds=config.step_seconds,
        horizon=config.horizon or limit,
        time_limit=config.time_limit,
        simulator_limit=limit,
    )


def _typed_logs(sources: Sequence[object], options: ReadOptions) -> Iterator[Rows]:
    """Yields each table that is a whole log. If none is, they are joined by their times."""
    parts: list[tuple[Table, InputError]] = []
    any_whole = False
    for source in sources:
        logs = []
        lacking: list[tuple[Table, InputError]] = []
        with opening.opened(source, options) as tables:
            for table in tables:
                try:
                    table = quality.marked(table.without_unit_rows(), options)
                    logs.append(_rows(table, options))
                except headers.MissingColumn as error:
                    lacking.append((table, error))
        if not logs:
            parts += lacking
            continue
        for table, problem in lacking:
            if headers.may_be_a_log(table, options) and len(table.columns[0]) > _SUMMARY_ROWS:
                raise InputError(f"{problem}; hide the sheet if it is no part of the log")
            logs[0].source.notes.append(f"{table.source.name} is not read: it lacks the log's columns")
        any_whole = True
        yield from logs
    if parts:
        joined = None if any_whole or len(parts) == 1 else tags.joined([table for table, _ in parts], options)
        if joined is None:
            raise max(parts, key=lambda part: headers.may_be_a_log(part[0], options))[1]
        yield typed.rows_of(joined, replace(options, hints={}))


def _rows(table: Table, options: ReadOptions) -> Rows:
    if table.declared.native:
        options = replace(options, columns={}, hints={"time": "none"}, step_seconds=None)
    try:
        return typed.rows_of(table, options)
    except headers.MissingColumn:
        joined = tags.joined([table], options) if tags.is_long(table) else None
        if joined is None:
            raise
    return typed.rows_of(joined, replace(options, hints={}))


def _check_alike(logs: Sequence[Rows]) -> float | None:
    """Returns the step of the logs that have times, which must be the same. So must their disturbances."""
    steps = {rows.clock.step: rows.source.name for rows in logs if rows.clock and rows.clock.step}
    if steps and max(steps) > 1.05 * min(steps):
        raise InputError(
            f"the rows of {steps[min(steps)]} are {min(steps):.4g} apart, and those of {steps[max(steps)]} "
            f"{max(steps):.4g}: give the simulator's step with --step-seconds, and each is brought to it"
        )
    disturbances = {name for rows in logs for name in rows.fields.get("disturbance", ())}
    for rows in logs:
        for name in disturbances.difference(rows.fields.get("disturbance", ())):
            raise InputError(f"{rows.source.name} has no column for the disturbance {name}")
    return min(steps, default=None)


def _transitions(rows: Rows, spaces: Spaces, reward: str | None, has_rewards: bool) -> Transitions:
    observations.check_declared(rows, spaces)
    rows = observations.in_order_of_keys(rows, spaces.observation)
    rows = actions.unscaled(rows, spaces.action)
    rows = rows.with_fields(**{name: observations.frames(rows, name, spaces) for name in OBSERVATIONS})
    taken = actions.stored(rows, spaces)
    masks, bootstraps = actions.masks(rows, taken, spaces)
    if reward:
        rows = rewards.computed(rows, taken, spaces, reward)
    fields = rows.fields
    return Transitions.of(
        fields["observation"],
        taken,
        rewards.stored(rows) if has_rewards else np.zeros(len(rows)),
        fields["next_observation"],
        fields["terminated"],
        fields["truncated"],
        fields["step"],
        bootstraps,
        action_probabilities=actions.probabilities(rows, taken, spaces),
        disturbance=np.column_stack([*leaves(fields["disturbance"])]) if "disturbance" in fields else None,
        unread=fields.get("unread"),
        **masks,
    )
