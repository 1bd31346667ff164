"""A table's cells as numbers: typed or written as text, alone or in lists."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hytq.datasets.messages import SKIP_HINT, brief
from hytq.datasets.tables import cells
from hytq.errors import InputError

Refuse = Callable[[str, int | np.integer], InputError]  # given what is wrong, and the row of the column

FLAG_WORDS = dict.fromkeys(("true", "t", "yes", "y"), "1") | dict.fromkeys(("false", "f", "no", "n"), "0")
_EMPTY_WORDS = ("", "na", "n/a", "null", "none")
_WORDS = FLAG_WORDS | dict.fromkeys(_EMPTY_WORDS, "nan")
_GROUPED = r"^\D*[1-9]\d?\d?[.,]\d{3}\s*$"  # a number whose mark could separate thousands
# How NumPy and PyTorch print a value, as in `array([1., 2.], dtype=float32)` and `np.float32(1.5)`.
_WRAPPING = (
    (r",\s*(dtype|device|shape|grad_fn|requires_grad)=(\([^)]*\)|[^,)]*)", ""),
    (r"(?:np\.|numpy\.)?(?:array|tensor|float\d+|u?int\d+|bool_?)\(([^()]*)\)", r"\1"),
    (r"np\.(true|false)_", r"\1"),
)


class NumberReader:
    """Reads the columns of one table, and keeps those that it read from text for `check_marks`."""

    def __init__(self, skip_bad: bool) -> None:
        self._skip_bad = skip_bad  # a bad cell becomes NaN, and its row is dropped later
        self.written: list[tuple[pa.Array, Refuse]] = []

    def read(self, column: pa.Array, refuse: Refuse) -> np.ndarray:
        """Returns [rows], or [rows, k] where each cell is a list. An empty cell is NaN."""
        if isinstance(column, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
            return self._lists(column, refuse)
        if not column.null_count and column.type in (pa.uint8(), pa.bool_(), pa.float32()):
            return column.to_numpy(zero_copy_only=False)
        try:
            values = cells.floats(column)
        except pa.ArrowException:
            if not cells.is_text(column):
                raise refuse(f"holds {brief(column.type)}; expected numbers", 0) from None
            spellings, codes = cells.distinct(column)
            return self._spellings(spellings, lambda problem, code: refuse(problem, (codes == code).argmax()))[codes]
        if cells.is_text(column):
            self.written.append((column, refuse))
        return values

    def _lists(self, column: pa.Array, refuse: Refuse) -> np.ndarray:
        lengths = pc.list_value_length(column).fill_null(0).to_numpy()
        if not lengths.any():
            return np.full(len(column), np.nan)
        owners = np.repeat(np.arange(len(column)), lengths)
        values = self.read(column.flatten(), lambda problem, index: refuse(problem, owners[index]))
        width = np.bincount(lengths[lengths > 0]).argmax()
        whole = lengths == width
        if whole.all():
            return values.reshape(len(column), -1)
        ragged = ~whole & (lengths > 0)
        if ragged.any() and not self._skip_bad:
            row = ragged.argmax()
            raise refuse(f"has {lengths[row]} values; expected {width}, as in most rows", row)
        result = np.full((len(column), width * values[0].size), np.nan)
        result[whole] = values[whole[owners]].reshape(whole.sum(), -1)
        return result

    def _spellings(self, written: pa.Array, refuse: Refuse) -> np.ndarray:
        """Reads distinct cells that are more than plain numbers: flags, decimal commas, printed arrays and faults."""
        words = pc.utf8_lower(written)
        if cells.matches(words, r"\w\(|^np\.").any():
            for pattern, replacement in _WRAPPING:
                words = pc.replace_substring_regex(words, pattern, replacement)
        if cells.matches(words, r"^\[|^\(.*,").any():  # not (2), which is an accountant's −2
            spaced = cells.text(pc.replace_substring_regex(words, r"[\[\](),]", " "))
            empty = np.isin(spaced, _EMPTY_WORDS)
            if self._skip_bad:
                empty |= ~cells.matches(spaced, r"\d|true|false")
            return self._lists(pc.utf8_split_whitespace(pc.if_else(empty, None, spaced)), refuse)
        meanings = pa.array(_WORDS.values(), cells.TEXT).take(pc.index_in(words, pa.array(_WORDS.keys())))
        plain = pc.replace_substring(pc.replace_substring(pc.coalesce(meanings, words), ",", "."), "−", "-")
        good = cells.matches(plain, cells.NUMBER)
        if not good.all() and not self._skip_bad:
            row = good.argmin()
            cell = brief(written[row], 40)
            if len(good) > 1 and good.mean() < 0.2:
                raise refuse(f"holds text, such as {cell!r}; expected numbers", row)
            if cell == "...":
                raise refuse("was shortened to '...' when it was printed; save its values with tolist()", row)
            raise refuse(f"is {cell!r}; expected true, false or a plain number such as -1234.5{SKIP_HINT}", row)
        self.written.append((pc.if_else(good, words, None), refuse))
        return cells.floats(pc.if_else(good, plain, None))


def check_marks(written: list[tuple[pa.Array, Refuse]], decimal_commas: bool) -> None:
    """Refuses numbers whose marks could be either decimal ones or thousands separators."""
    if not decimal_commas and not any(cells.matches(column, ",").any() for column, _ in written):
        return
    marked = [(column, refuse, cells.matches(column, "[.,]")) for column, refuse in written]
    # One number such as 0,5 or 1234.567 shows that the file's marks are decimal ones.
    known_decimal = not all(cells.matches(column.filter(marks), _GROUPED).all() for column, _, marks in marked)
    points = any(cells.matches(column, r"\.").any() for column, _ in written)
    for column, refuse, marks in marked:
        if cells.matches(column, ",").any() and (points or not (known_decimal or decimal_commas)):
            row = cells.matches(column, ",").argmax()
            doubt = "where the comma may be a decimal mark or separate thousands"
        elif not known_decimal and marks.any() and cells.matches(column, r"^\D*\d+$").any():
            row = marks.argmax()
            doubt = "whose mark may separate thousands, since other cells have none"
        else:
            continue
        advice = "expected one decimal mark throughout, and no thousands separators"
        raise refuse(f"is {column[row].as_py()!r}, {doubt}; {advice}", row)
