"""A table's marks of success, which may be given for each row, for each episode, or once for the whole file."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hytq.datasets.messages import counted
from hytq.datasets.options import ReadOptions
from hytq.datasets.rows import Rows, episode_numbers
from hytq.datasets.tables import cells
from hytq.datasets.tables.numbers import NumberReader
from hytq.datasets.tables.table import Table
from hytq.errors import InputError

_OUTCOMES = {r"^(success(ful)?|succeeded|pass(ed)?)$": "1", r"^(fail(ure|ed)?|unsuccessful)$": "0"}


def attach(rows: Rows, table: Table, index: int, options: ReadOptions) -> Rows:
    """Adds the field `success`, which is 1, 0 or NaN. Marks that cannot be read matter only if there are no rewards."""
    rewards = rows.fields.get("reward", np.nan)
    try:
        marks = _for_each_row(rows, _read(table, index))
    except InputError as error:
        if options.requires("reward") and np.isnan(rewards).all():
            raise
        rows.source.notes.append(f"{error}; it is not used")
        return rows
    if np.isnan(rewards).all():
        return rows.with_fields(success=marks, reward=None)
    if (marks == 1).any() and not rewards.any() and not rows.declared.native:
        rows.note(f"{rows.label('reward')} is 0 even where it succeeds, so it is not used")
        return rows.with_fields(success=marks, reward=None)
    return rows.with_fields(success=marks)


def _read(table: Table, index: int) -> np.ndarray:
    def refuse(problem: str, row: int | np.integer) -> InputError:
        return table.error(index, "should be true or false, 1 or 0, or success or failure", row)

    stored = table.columns[index]
    column = np.asarray(stored) if getattr(stored, "shape", None) == () else table.load(index)
    if isinstance(column, np.ndarray):
        column = cells.column_of(column.ravel())
    if not isinstance(column, pa.Array):
        raise refuse("", 0)
    if cells.is_text(column):
        column = cells.words(column)
        for pattern, digit in _OUTCOMES.items():
            column = pc.replace_substring_regex(column, pattern, digit)
    marks = NumberReader(skip_bad=False).read(column, refuse).ravel().astype(np.float32)
    if np.isnan(marks).all():
        raise table.error(index, "is empty; expected true or false for each row or each episode")
    valid = (marks == 0) | (marks == 1) | np.isnan(marks)
    if not valid.all():
        raise refuse("", valid.argmin() * len(column) // len(marks))
    return marks


def _for_each_row(rows: Rows, marks: np.ndarray) -> np.ndarray:
    if len(marks) in (1, len(rows)):
        return np.broadcast_to(marks, len(rows))
    ends = rows.last_of_episodes()
    if "episode" not in rows:
        ends |= rows.flagged()
    if len(marks) != ends.sum():
        raise rows.error(
            "success",
            f"has {len(marks):,} values; expected one for each of {len(rows):,} rows, or for each of the "
            f"{counted(ends.sum(), 'episode')} that 'episode' or the end flags mark",
        )
    return marks[episode_numbers(ends)]
