"""Single columns: making one from Python's values, and telling what its cells hold."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

TEXT = pa.large_string()
# What historians and spreadsheets write in place of a value. None of it is a unit or the name of an action.
FAULT = r"^(#.+|bad\b.*|i/o timeout|comm fail|no data|calc failed|error|unavailable|na|n/a|nan|null)$"
NUMBER = r"^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|nan|inf|infinity)$"
_VALUE = re.compile(rf"{FAULT}|(true|false)$|[-+−.,:/\[(\s]*\d(?!/[a-z])|(array|tensor)\(|np\.", re.IGNORECASE)


def column_of(values: Iterable[object]) -> pa.Array:
    """Returns the values as a column of a plain type. Cells of mixed types, as true beside 0, become text."""
    try:
        column = values if isinstance(values, pa.ChunkedArray) else pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        column = pa.array([_written(value) for value in values], TEXT)
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if column.type in (pa.string(), pa.string_view()):
        column = column.cast(TEXT)
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    return column.storage if isinstance(column, pa.ExtensionArray) else column


def _written(value: object) -> str | None:
    if isinstance(value, np.ndarray):
        value = value.tolist()
    return None if value is None or value != value else str(value)


def is_text(column: object) -> bool:
    return isinstance(column, pa.StringArray | pa.LargeStringArray)


def text(column: pa.Array) -> pa.Array:
    """Returns each cell as it is written, without spaces round it. An empty cell is ''."""
    return pc.utf8_trim_whitespace(column.cast(TEXT)).fill_null("")


def words(column: pa.Array) -> pa.Array:
    """Returns each cell's `text` in lower case."""
    return pc.utf8_lower(text(column))


def side_by_side(*columns: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(*columns, pa.scalar(" ", TEXT))


def matches(column: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(column, pattern).fill_null(False).to_numpy(zero_copy_only=False)


def blank(column: pa.Array) -> np.ndarray:
    """Marks the cells that are empty, or hold only spaces."""
    marks = pc.equal(text(column), "") if is_text(column) else column.is_null()
    return marks.to_numpy(zero_copy_only=False)


def is_value(cell: str) -> bool:
    """Says whether a cell could be in a row of data. Names and units cannot."""
    return bool(_VALUE.match(cell.strip()))


def floats(column: pa.Array) -> np.ndarray:
    """Returns the cells as float64, or raises Arrow's error if any is not a number."""
    column[:100].cast(pa.float64(), safe=False)  # Arrow goes on after an error, and each error is slow
    return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def plain_numbers(column: pa.Array) -> np.ndarray:
    """Returns the numbers in a column, with either decimal mark, and NaN for any other cell."""
    try:
        return floats(column)
    except pa.ArrowException:
        spelled = pc.replace_substring(words(column), ",", ".")
        return floats(pc.if_else(matches(spelled, NUMBER), spelled, None))


def distinct(column: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """Returns the distinct texts of a column, and each row's position among them."""
    encoded = text(column).dictionary_encode()
    return encoded.dictionary, encoded.indices.to_numpy()
