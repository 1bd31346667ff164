"""Reading logs of any format as one set of transitions."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import gymnasium
import numpy as np
import pyarrow as pa

from hytq import user_code
from hytq.config.request import Config
from hytq.datasets.encoding import actions, inference, naming, observations, rewards, sparse_rewards
from hytq.datasets.episodes import assembly, checks
from hytq.datasets.formats import opening
from hytq.datasets.messages import listed
from hytq.datasets.options import HINTS, OBSERVATIONS, ReadOptions
from hytq.datasets.rows import UNKNOWN_STEP, Rows, check_size, leaves
from hytq.datasets.tables import headers, quality, tags, typed
from hytq.datasets.tables.table import Table
from hytq.errors import InputError
from hytq.simulators.make import Simulator
from hytq.spaces import Spaces
from hytq.transitions import Transitions

_SUMMARY_ROWS = 10  # a sheet with no more rows than this may sum up the log under its names


@dataclass(frozen=True)
class Log:
    """Transitions in episode order. The last row of every episode is either terminated or truncated."""

    transitions: Transitions
    spaces: Spaces
    notes: list[str] = field(default_factory=list)  # lines for the user, of the kinds in `hytq.notes`
    inferred: tuple[str, ...] = ()  # which of "observation", "action" and "reward" are only guessed, with no simulator
    has_rewards: bool = True  # if not, all are 0
    names: tuple[str, ...] = ()  # a table's own name for each column of the observations, if it has one for each
    disturbances: tuple[str, ...] = ()  # the names of the columns of the rows' extra `disturbance`
    step_seconds: float | None = None  # between its rows, if it has times
    success: np.ndarray | None = None  # marks the rows after which the task is done, if the log says

    @property
    def has_episodes(self) -> bool:
        """This is false for a sample of single transitions, which shows neither returns nor start states."""
        return bool((self.transitions.steps != UNKNOWN_STEP).any())

    @property
    def success_share(self) -> float | None:
        """This is the share of the episodes that succeed at any step, as an evaluation counts them."""
        if self.success is None or not self.has_episodes:
            return None
        return float(np.logical_or.reduceat(self.success, self._first_rows).mean())

    @property
    def lengths(self) -> np.ndarray:
        """This holds the number of rows of each episode."""
        return np.diff(np.flatnonzero(self.transitions.terminated | self.transitions.truncated), prepend=-1)

    @property
    def returns(self) -> np.ndarray:
        """This holds the undiscounted return of each episode."""
        return np.add.reduceat(self.transitions.rewards, self._first_rows, dtype=np.float64)

    @property
    def _first_rows(self) -> np.ndarray:
        return np.cumsum(self.lengths) - self.lengths


@dataclass(frozen=True)
class _Incomplete:
    """A table that lacks one of a log's columns. It may be a summary, or hold only some of the tags."""

    table: Table
    error: headers.MissingColumn


def read_logs(
    sources: Sequence[object],
    config: Config,
    spaces: Spaces | None = None,
    limit: int | None = None,
    *,
    needs_rewards: bool = True,
    disturbances: Mapping[str, str] | None = None,
    optional: Collection[str] = (),
    factory: Callable[..., gymnasium.Env] | None = None,
) -> Log:
    """Returns the logs end to end, checked against the simulator's `spaces` and time `limit` if there are any.

    A source is a path, a Minari id, a DataFrame, or a dict of columns. `disturbances` are further columns to read, by
    name. The logs may lack the `optional` ones. A log that has successes and no rewards gets those of the simulator,
    which is `factory` or the config's.
    """
    if not sources:
        raise InputError("no log is named: give one with --data")
    options = _options(config, spaces, limit, needs_rewards, disturbances or {}, optional)
    logs = _typed_logs(sources, options)
    pa.default_memory_pool().release_unused()  # what the tables took
    names, alphabetical = naming.choose(logs, options.action_names, spaces is not None)
    logs = [assembly.as_episodes(naming.renumbered(rows, names, options.skip_bad_rows), options) for rows in logs]
    step_seconds = _check_alike(logs)

    spaces, notes, inferred = _choose_spaces(logs, spaces, names, config, options)
    if alphabetical:
        inferred.append("action")
        notes.append(f"actions are numbered from 0 as {listed(names)}; --column action_names=A,B,… sets the order")
    has_rewards = needs_rewards or bool(config.reward) or all("reward" in rows for rows in logs)
    if not has_rewards and any("reward" in rows for rows in logs):
        notes.append("rewards are dropped, since only some of the logs have them")
    if len({"action_probability" in rows for rows in logs}) > 1:
        notes.append("action probabilities are dropped, since only some of the logs have them")

    parts = [_transitions(rows, spaces, config.reward, has_rewards) for rows in logs]
    if options.requires("reward") and not all("reward" in rows for rows in logs):
        has_simulator = factory or config.env not in (None, user_code.FACTORY)
        simulator = Simulator.of(config, factory) if has_simulator else None
        parts = sparse_rewards.for_logs(logs, parts, spaces, simulator, options)
        if not simulator:
            inferred.append("reward")
    transitions = Transitions.concatenate(parts)
    first = logs[0]
    labels = first.source.labels.get("observation", [])
    return Log(
        transitions.with_extras(success=None),
        spaces,
        notes=[note for rows in logs for note in rows.source.notes] + notes,
        inferred=tuple(inferred),
        has_rewards=has_rewards,
        names=tuple(labels) if first.source.kind == "column" and len(labels) == spaces.num_columns else (),
        disturbances=tuple(first.fields.get("disturbance", ())),
        step_seconds=step_seconds,
        success=transitions.extras.get("success"),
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
        needs_steps=needs_rewards and config.share_steps is False,
        computes_rewards=bool(config.reward),
        skip_bad_rows=config.skip_bad_rows,
        step_seconds=config.step_seconds,
        horizon=config.horizon or limit,
        time_limit=config.time_limit,
        simulator_limit=limit,
    )


def _typed_logs(sources: Sequence[object], options: ReadOptions) -> list[Rows]:
    """Returns the rows of each table that is a whole log. If none is, the tables are joined by their times."""
    logs: list[Rows] = []
    parts: list[_Incomplete] = []
    for source in sources:
        whole, incomplete = _tables_of(source, options)
        if whole:
            _pass_over(incomplete, whole[0], options)
            logs += whole
            count = sum(map(len, logs))
            size = sum(array.size for rows in logs for array in leaves(rows["observation"]))
            check_size("the logs' total", (count, size // count))
        else:
            parts += incomplete
    if not parts:
        return logs
    if not logs and len(parts) > 1 and (joined := _joined([part.table for part in parts], options)):
        return [joined]
    raise max(parts, key=lambda part: headers.may_be_a_log(part.table, options)).error


def _tables_of(source: object, options: ReadOptions) -> tuple[list[Rows], list[_Incomplete]]:
    """Returns a source's tables that are whole logs, and those that lack a column. Only a workbook has several."""
    whole = []
    incomplete = []
    with opening.opened(source, options) as tables:
        for table in tables:
            try:
                table = quality.marked(table.without_unit_rows(), options)
                whole.append(_rows(table, options))
            except headers.MissingColumn as error:
                incomplete.append(_Incomplete(table, error))
    return whole, incomplete


def _pass_over(sheets: list[_Incomplete], log: Rows, options: ReadOptions) -> None:
    """Notes the sheets beside a log that are not read, and refuses one that seems meant to be."""
    for sheet in sheets:
        if headers.may_be_a_log(sheet.table, options) and len(sheet.table.columns[0]) > _SUMMARY_ROWS:
            raise InputError(f"{sheet.error}; hide the sheet if it is no part of the log")
        log.source.notes.append(f"{sheet.table.source.name} is not read: it lacks the log's columns")


def _rows(table: Table, options: ReadOptions) -> Rows:
    if table.declared.native:
        options = replace(options, columns={}, hints={"time": "none"}, step_seconds=None)
    try:
        return typed.rows_of(table, options)
    except headers.MissingColumn:
        if tags.is_long(table) and (joined := _joined([table], options)):
            return joined
        raise


def _joined(tables: Sequence[Table], options: ReadOptions) -> Rows | None:
    table = tags.joined(tables, options)
    return typed.rows_of(table, replace(options, hints={})) if table else None


def _choose_spaces(
    logs: Sequence[Rows], spaces: Spaces | None, action_names: tuple[str, ...], config: Config, options: ReadOptions
) -> tuple[Spaces, list[str], list[str]]:
    """Returns the simulator's spaces or the logs' own, with masks and names; notes; and which spaces were inferred."""
    notes: list[str] = []
    inferred: list[str] = []
    if spaces is None:
        spaces, notes, inferred = inference.choose_spaces(logs, config, len(action_names))
    has_masks = not spaces.continuous and (spaces.observes_masks or any("action_mask" in rows for rows in logs))
    masked = options.masked and (spaces.masked or bool(config.action_mask) or has_masks)
    return naming.with_names(replace(spaces, masked=masked), action_names), notes, inferred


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
    return Transitions.of(
        rows["observation"],
        taken,
        rewards.stored(rows) if has_rewards and "reward" in rows else np.zeros(len(rows)),
        rows["next_observation"],
        rows["terminated"],
        rows["truncated"],
        rows["step"],
        bootstraps,
        action_probabilities=actions.probabilities(rows, taken, spaces),
        disturbance=np.column_stack([*leaves(rows["disturbance"])]) if "disturbance" in rows else None,
        unread=rows.fields.get("unread"),
        success=rows.fields.get("success"),
        **masks,
    )
