"""A table's cells as numbers: typed or written as text, alone or in lists."""

import re
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hytq.datasets.rows import SKIP_HINT, brief
from hytq.errors import InputError

Refuse = Callable[[int, str], InputError]  # given a row of the batch and what is wrong with it

_GROUPED = r"^\D*[1-9]\d?\d?[.,]\d{3}\s*$"
_WORDS = {
    **dict.fromkeys(("true", "t", "yes", "y"), "1"),
    **dict.fromkeys(("false", "f", "no", "n"), "0"),
    **dict.fromkeys(("", "na", "n/a", "null", "none"), "nan"),
}
# What historians and spreadsheets write in place of a value. None of it is a unit or the name of an action.
_FAULT = r"^(#.+|bad\b.*|i/o timeout|comm fail|no data|calc failed|error|na|n/a|nan|null)$"
_NUMBER = r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|nan|inf|infinity)"
# How NumPy and PyTorch print a value, as in `array([1., 2.], dtype=float32)` and `np.float32(1.5)`.
_WRAPPING = (
    (r",\s*(dtype|device|shape|grad_fn|requires_grad)=(\([^)]*\)|[^,)]*)", ""),
    (r"(?:np\.|numpy\.)?(?:array|tensor|float\d+|u?int\d+|bool_?)\(([^()]*)\)", r"\1"),
    (r"np\.(true|false)_", r"\1"),
)


class Cells:
    """Reads the columns of one file, whose numbers must agree on their decimal mark."""

    def __init__(self, commas_are_decimal: bool, skip_bad: bool) -> None:
        self._skip_bad = skip_bad  # a bad cell becomes NaN, and its row is dropped later
        self._commas_are_decimal = commas_are_decimal  # otherwise 1,234 may be a thousand, until a 0,5 settles it
        self._first_comma: InputError | None = None
        self._points = False
        self._may_be_grouped = commas_are_decimal  # until a value such as 0,5 shows what the marks are
        self._first_grouped: InputError | None = None

    def numbers(self, column: pa.Array, refuse: Refuse) -> np.ndarray:
        """[rows], or [rows, k] where each cell is a list. An empty cell is NaN."""
        column = unwrapped(column)
        if isinstance(column, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
            return self._lists(column, refuse)
        if is_text(column):
            return self._text(column, refuse)
        if not column.null_count and column.type in (pa.uint8(), pa.bool_(), pa.float32()):
            return column.to_numpy(zero_copy_only=False)
        try:
            return floats(column)
        except pa.ArrowException:
            raise refuse(0, f"holds {brief(column.type)}; expected numbers") from None

    def finish(self) -> None:
        """Refuses the file if its marks could be decimal ones or thousands separators."""
        if self._first_comma is not None and (self._points or not self._commas_are_decimal):
            raise self._first_comma
        if self._first_grouped is not None and self._may_be_grouped:
            raise self._first_grouped

    def _watch_grouping(self, column: pa.Array, refuse: Refuse) -> None:
        """A spreadsheet that saves semicolons may write 950 and 1200 as 950 and 1.200."""
        marked = pc.match_substring_regex(column, "[.,]")
        if _any(marked):
            self._may_be_grouped = pc.all(pc.match_substring_regex(column.filter(marked), _GROUPED)).as_py()
            if self._first_grouped is None and not pc.all(marked).as_py():
                row = pc.index(marked, True).as_py()
                problem = "where the mark may be a decimal one or separate thousands, since other cells have none"
                advice = "save the file with no thousands separators, or with decimals in every cell"
                self._first_grouped = refuse(row, f"is {column[row].as_py()!r}, {problem}; {advice}")

    def _lists(self, column: pa.Array, refuse: Refuse) -> np.ndarray:
        lengths = pc.list_value_length(column).fill_null(0).to_numpy()
        filled = np.flatnonzero(lengths)
        if not len(filled):
            return np.full(len(column), np.nan)
        owners = np.repeat(np.arange(len(column)), lengths)
        values = self.numbers(column.flatten(), lambda index, problem: refuse(owners[index], problem))
        width = int(np.bincount(lengths[filled]).argmax() if self._skip_bad else lengths[filled[0]])
        if (whole := lengths == width).all():
            return values.reshape(len(column), -1)
        if (ragged := filled[~whole[filled]]).size and not self._skip_bad:
            raise refuse(ragged[0], f"has {lengths[ragged[0]]} values; expected {width}, as in the rows before")
        result = np.full((len(column), width * values[0].size), np.nan)
        result[whole] = values[whole[owners]].reshape(whole.sum(), -1)
        return result

    def _text(self, column: pa.Array, refuse: Refuse) -> np.ndarray:
        if self._may_be_grouped:
            self._watch_grouping(column, refuse)
        try:
            values = floats(column)
        except pa.ArrowInvalid:
            pass
        else:
            self._points = self._points or _any(pc.match_substring(column, "."))
            return values
        distinct = column.fill_null("").dictionary_encode()
        words = pc.utf8_lower(pc.utf8_trim_whitespace(distinct.dictionary))
        indices = distinct.indices.to_numpy()

        def refuse_word(index: int, problem: str) -> InputError:
            return refuse(int((indices == index).argmax()), problem)

        if _any(pc.match_substring_regex(words, r"\w\(|^np\.")):
            for pattern, replacement in _WRAPPING:
                words = pc.replace_substring_regex(words, pattern, replacement)
        if _any(pc.match_substring_regex(words, r"^\[|^\(.*,")):  # not (2), an accountant's −2
            spaced = pc.utf8_trim_whitespace(pc.replace_substring_regex(words, r"[\[\](),]", " "))
            blank = pc.is_in(spaced, pa.array([word for word, value in _WORDS.items() if value == "nan"]))
            if self._skip_bad:
                blank = pc.or_(blank, pc.invert(pc.match_substring_regex(spaced, r"\d|true|false")))
            return self._lists(pc.utf8_split_whitespace(pc.if_else(blank, None, spaced)), refuse_word)[indices]
        return self._words(words, distinct.dictionary, refuse_word)[indices]

    def _words(self, words: pa.Array, written: pa.Array, refuse: Refuse) -> np.ndarray:
        known = pa.array(list(_WORDS.values()), words.type).take(pc.index_in(words, pa.array(list(_WORDS))))
        plain = pc.replace_substring(pc.replace_substring(pc.coalesce(known, words), ",", "."), "−", "-")
        good = pc.match_substring_regex(plain, f"^{_NUMBER}$")
        if (bad := pc.index(good, False).as_py()) >= 0 and not self._skip_bad:
            if words[bad].as_py() == "...":
                raise refuse(bad, "was shortened to '...' when it was printed; save its values with tolist()")
            shown = repr(written[bad].as_py().strip()[:40])
            raise refuse(bad, f"is {shown}; expected true, false or a plain number such as -1234.5{SKIP_HINT}")
        words, plain = pc.if_else(good, words, ""), pc.if_else(good, plain, "nan")
        self._points = self._points or _any(pc.match_substring(words, "."))
        if len(commas := words.filter(marked := pc.match_substring(words, ","))):
            self._commas_are_decimal |= not pc.all(pc.match_substring_regex(commas, _GROUPED)).as_py()
            self._first_comma = self._first_comma or refuse(
                pc.index(marked, True).as_py(),
                f"is {commas[0].as_py()!r}, where the comma may be a decimal mark or separate thousands; "
                "expected one decimal mark throughout, and no thousands separators",
            )
        return floats(plain)


def unwrapped(column: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if column.type == pa.string_view():
        column = column.cast(pa.string())
    return column.storage if isinstance(column, pa.ExtensionArray) else column


def is_text(column: pa.Array) -> bool:
    return isinstance(column, pa.StringArray | pa.LargeStringArray)


def is_value(cell: str) -> bool:
    """Whether a cell could be in a row of data. Names and units cannot."""
    cell = cell.strip().lower()
    return bool(re.match(rf"{_FAULT}|(true|false)$|[-+−.,:/\[(\s]*\d(?!/[a-z])|(array|tensor)\(|np\.", cell))


def are_names(column: pa.Array, known: Sequence[str]) -> bool:
    """Whether a column holds one of the known names, or else words such as `repair` and no numbers."""
    if not is_text(column):
        return False
    words = pc.utf8_lower(pc.utf8_trim_whitespace(column.drop_null().unique()))
    if _any(_among(words, [name for name in known if not re.fullmatch(_NUMBER, name)])):
        return True
    if _any(pc.match_substring_regex(words, r"^[-+−.,\[(]*\d|^\[|^(array|tensor)\(|^np\.")):
        return False
    flags = [word for word, value in _WORDS.items() if value != "nan"]
    return any(word and word not in flags and not re.match(_FAULT, word) for word in words.to_pylist())


def names(column: pa.Array, known: Sequence[str]) -> pa.Array:
    """Each cell's word, or null where it is empty or reports a fault."""
    words = pc.utf8_trim_whitespace(column.cast(pa.string()))
    faults = pc.match_substring_regex(words, f"{_FAULT}|^$", ignore_case=True)
    return pc.if_else(pc.and_not(faults, _among(words, known)), None, words)


def _among(words: pa.Array, known: Sequence[str]) -> pa.Array:
    return pc.is_in(pc.utf8_lower(words), pa.array([name.lower() for name in known], words.type))


def coded(column: pa.ChunkedArray) -> tuple[tuple[str, ...], np.ndarray]:
    """The distinct texts, and each row's position among them, which is NaN for a null."""
    encoded = column.dictionary_encode().combine_chunks()
    return tuple(encoded.dictionary.to_pylist()), floats(encoded.indices)


def floats(column: pa.Array) -> np.ndarray:
    return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def _any(marks: pa.Array) -> bool:
    return bool(pc.any(marks).as_py())
