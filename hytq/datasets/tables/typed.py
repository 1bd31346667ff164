"""From a table to the typed columns of a log."""

import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hytq.datasets.messages import SKIP_HINT
from hytq.datasets.options import FLAGS, OBSERVATIONS, SIGNALS, ReadOptions
from hytq.datasets.rows import Clock, Nested, Rows, check_width, leaves, nest
from hytq.datasets.tables import cells, headers, success_marks, time_columns, times
from hytq.datasets.tables.numbers import FLAG_WORDS, NumberReader, check_marks
from hytq.datasets.tables.table import Table
from hytq.errors import InputError

_SPARSE = 0.2  # the share of a column's cells that are empty, from which a table is one that is logged on change


def rows_of(table: Table, options: ReadOptions) -> Rows:
    """Finds the columns of each field, and reads their cells as numbers."""
    source = table.source
    check_width(source.name, len(table.header))
    located = headers.locate(table, options)
    source.labels.update({path: [table.header[at] for at in headers.as_list(ats)] for path, ats in located.items()})
    success = headers.as_list(located.pop("success", []))  # it need not have a value for each row
    roles = {index: path.partition(".")[0] for path, indices in located.items() for index in headers.as_list(indices)}
    columns = {index: table.load(index) for index in roles}
    count = _length(table, columns, roles)
    places = np.arange(count) if table.places is None else table.places
    empty, spacers = _empty_rows(table, columns, count)
    if spacers.all():
        raise InputError(f"{source.name} holds no steps")

    # Steps or successors say which row follows which, so such a log needs its times only to check their pace.
    needs_time = options.asks_for_times or not {"step", "next_observation"} & set(roles.values())
    time_indices = time_columns.find(table, [*roles, *success], options) if needs_time else []
    headers.report_unused(table, {*roles, *success, *time_indices}, set(roles.values()), options)
    on_change = bool(time_indices) and _is_on_change(table, columns, roles, spacers)
    if not on_change:
        source.skip(places[empty & ~spacers], "a time with no values" if time_indices else "having no values")
    for index, bad in table.bad.items():
        if roles.get(index) in SIGNALS:
            source.skip(places[bad & ~spacers], "their quality")
            columns[index] = _with_nan_at(bad, columns[index])

    values, action_names = _numbers(table, columns, roles, options)
    if action_names is not None:
        located["action"] = headers.as_list(located["action"])[0]
    if on_change:  # NaN must then mean only that the cell is empty
        for index, column in columns.items():
            if isinstance(column, pa.Array) and values[index].ndim == 1:
                values[index] = np.where(np.isnan(values[index]) & ~cells.blank(column), np.inf, values[index])
    fields = _fields(located, values)
    if not options.requires("reward") and np.isnan(fields.get("reward", 0)).all():
        del fields["reward"]

    clock = None
    if time_indices:
        source.labels["time"] = [table.header[index] or "time" for index in time_indices]
        fields["time"], calendar = times.read(table, time_indices, empty, options)
        clock = Clock(calendar, on_change)
    elif options.step_seconds:
        source.note(f"it has no times, so its rows are taken to be one step of {options.step_seconds:g} s apart")
    declared = replace(table.declared, action_names=action_names or table.declared.action_names)
    rows = _with_single_values(Rows(source, fields, places, declared, clock))
    if success:
        rows = success_marks.attach(rows, table, success[0], options)
    return rows.without(spacers)


def _with_single_values(rows: Rows) -> Rows:
    """Makes a vector of each field that has one value a row, which a file may store as [rows, 1]."""
    for name in rows.among(["episode", "time", "step", *FLAGS, "reward"]):
        if rows[name].size != len(rows):
            raise rows.error(name, f"has shape {rows[name].shape}; expected one value a row")
        rows = rows.with_fields(**{name: rows[name].ravel()})
    return rows


def _with_nan_at(bad: np.ndarray, column: Nested) -> Nested:
    if isinstance(column, pa.Array) and not pa.types.is_nested(column.type):
        return pc.if_else(bad, "nan", cells.text(column))
    return column


def _numbers(
    table: Table, columns: Mapping[int, Nested], roles: Mapping[int, str], options: ReadOptions
) -> tuple[dict[int, Nested], tuple[str, ...] | None]:
    """Returns each column as numbers. If the actions are names, it also returns the name that each number means."""
    reader = NumberReader(options.skip_bad_rows)
    has_one_action_column = list(roles.values()).count("action") == 1
    action_names = None
    values = {}
    for index, column in columns.items():
        if not isinstance(column, pa.Array):
            values[index] = column
        elif roles[index] == "episode":
            values[index] = _episode_numbers(column)
        elif roles[index] == "action" and has_one_action_column and _are_names(column, options.action_names):
            action_names, values[index] = _action_numbers(table, index, column, options.action_names)
        else:
            values[index] = reader.read(column, functools.partial(table.error, index))
            if roles[index] in (*OBSERVATIONS, "disturbance") and table.source.kind == "column":
                values[index] = _without_missing_codes(table, index, values[index], options)
    check_marks(reader.written, table.decimal_commas)
    return values, action_names


def _length(table: Table, columns: Mapping[int, Nested], roles: Mapping[int, str]) -> int:
    """Returns the number of rows, which the columns must share, and checks that each has a shape that its field can."""
    first = next(iter(columns))
    count = len(next(leaves(columns[first]), ()))
    for index, column in columns.items():
        if isinstance(column, Mapping) and not (column and roles[index].endswith("observation")):
            raise table.error(index, "is a group of arrays; expected one array with a row a step")
        for array in leaves(column):
            if len(array) != count:
                raise table.error(index, f"has {len(array):,} rows; expected {count:,}, as {table.header[first]!r} has")
            if isinstance(array, np.ndarray) and (0 in array.shape[1:] or array.dtype.kind not in "biuf"):
                raise table.error(index, "should hold one or more numbers in each row")
    return count


def _empty_rows(table: Table, columns: Mapping[int, Nested], count: int) -> tuple[np.ndarray, np.ndarray]:
    """Marks the rows that are empty in these columns, and the spacers among them, which hold no number at all."""
    empty = np.full(count, all(isinstance(column, pa.Array) for column in columns.values()))
    for column in columns.values():
        if empty.any():
            empty &= cells.blank(column)
    spacers = empty & (table.is_arrow and all(map(cells.is_text, table.columns)))
    for column in table.columns:
        if spacers.any():
            spacers[spacers] = ~cells.matches(column.filter(spacers), r"^\s*[-+]?\d|\d:\d\d")
    return empty, spacers


def _is_on_change(table: Table, columns: Mapping[int, Nested], roles: Mapping[int, str], spacers: np.ndarray) -> bool:
    """Says whether the table writes a value only when it changes."""
    if table.on_change or not set(roles.values()) <= set(SIGNALS):
        return bool(table.on_change)
    for index, column in columns.items():
        if isinstance(column, pa.Array) and roles[index] != "reward" and cells.blank(column)[~spacers].mean() > _SPARSE:
            if table.on_change is False:
                raise table.error(index, "has empty cells, which in an .xls file may be errors: save it as .xlsx")
            return True
    return False


def _fields(located: headers.Located, values: Mapping[int, Nested]) -> dict[str, Nested]:
    """Sets the columns of each field side by side, and gathers the parts of a Dict and the disturbances."""
    fields: dict[str, Nested] = {}
    for path, indices in located.items():
        array = np.column_stack([values[index] for index in indices]) if isinstance(indices, list) else values[indices]
        if path.startswith("disturbance."):  # whose name may hold dots of its own
            fields.setdefault("disturbance", {})[path.partition(".")[2]] = array
        else:
            fields[path] = array
    return nest(fields, ".")


def _without_missing_codes(table: Table, index: int, values: np.ndarray, options: ReadOptions) -> np.ndarray:
    """Refuses readings such as −9999 that lie far from their column's others, or makes them infinite."""
    coded = np.isin(values, np.array(options.missing_codes).astype(np.result_type(values, np.float32)))
    others = values[~coded & np.isfinite(values)]
    if not coded.any() or not len(others):
        return values
    distance = np.maximum(others.min() - values, values - others.max())
    coded &= distance > 3 * np.ptp(others)
    if coded.any() and not options.skip_bad_rows:
        problem = f"is {values[coded][0]:g}, a usual code for a missing reading, far from all its others{SKIP_HINT}"
        raise table.error(index, problem, np.nonzero(coded)[0][0])
    return np.where(coded, np.inf, values)


def _episode_numbers(column: pa.Array) -> np.ndarray:
    """Numbers the episodes in natural order, where `run_10` follows `run_9`, and 007 is not 7. An empty name is NaN."""
    if not cells.is_text(column):
        return np.where(cells.blank(column), np.nan, pc.rank(column, tiebreaker="dense"))
    written, codes = cells.distinct(column)
    names = written.to_pylist()

    def natural(code: int) -> tuple[list[str | int], str]:
        parts = re.split(r"([0-9]+)", names[code])
        return [int(part) if place % 2 else part for place, part in enumerate(parts)], names[code]

    ranks = np.argsort(sorted(range(len(names)), key=natural))
    return np.where(cells.blank(written), np.nan, ranks)[codes]


def _are_names(column: pa.Array, known: Sequence[str]) -> bool:
    """Says whether a column of actions holds one of the known names, or only words such as `repair`."""
    if not cells.is_text(column):
        return False
    words = set(cells.words(column[:100_000].unique()).to_pylist()) - {""}
    if words & {name.lower() for name in known if not re.match(cells.NUMBER, name)}:
        return True
    words = {word for word in words if not re.match(cells.FAULT, word)} - FLAG_WORDS.keys()
    return bool(words) and not any(word.startswith("[") or cells.is_value(word) for word in words)


def _action_numbers(
    table: Table, index: int, column: pa.Array, known: Sequence[str]
) -> tuple[tuple[str, ...], np.ndarray]:
    """Returns the names in a column, and each row's position among them: NaN if it is empty or reports a fault."""
    written, codes = cells.distinct(column)
    if cells.matches(written, "\ufffd").any():
        raise table.error(index, "is not UTF-8 text: save the file in UTF-8")
    words = cells.words(written)
    is_name = ~cells.matches(words, f"{cells.FAULT}|^$") | np.isin(words, [name.lower() for name in known])
    return tuple(written.filter(is_name).to_pylist()), np.where(is_name, np.cumsum(is_name) - 1, np.nan)[codes]
