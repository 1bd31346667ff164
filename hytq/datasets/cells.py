"""A table's cells as numbers: typed or written as text, alone or in lists."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hytq.errors import InputError

Refuse = Callable[[int, str], InputError]  # given a row of the batch and what is wrong with it

_GROUPED = r"^\D*[1-9]\d?\d?[.,]\d{3}\s*$"
_WORDS = {
    **dict.fromkeys(("true", "t", "yes", "y"), "1"),
    **dict.fromkeys(("false", "f", "no", "n"), "0"),
    **dict.fromkeys(("", "na", "n/a", "null", "none"), "nan"),
}


class Cells:
    """Reads the columns of one file, whose numbers must agree on their decimal mark."""

    def __init__(self, commas_are_decimal: bool) -> None:
        self._commas_are_decimal = commas_are_decimal  # otherwise 1,234 may be a thousand, until a 0,5 settles it
        self._first_comma: InputError | None = None
        self._points = False
        self._may_be_grouped = commas_are_decimal  # until a value such as 0,5 shows what the marks are
        self._doubt: str | None = None

    def numbers(self, column: pa.Array, refuse: Refuse) -> np.ndarray:
        """[rows], or [rows, k] where each cell is a list. An empty cell is NaN."""
        if pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        if isinstance(column, pa.ExtensionArray):
            column = column.storage
        if isinstance(column, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
            return self._lists(column, refuse)
        if isinstance(column, pa.StringArray | pa.LargeStringArray):
            return self._text(column, refuse)
        try:
            return _floats(column)
        except pa.ArrowException:
            raise refuse(0, f"holds {column.type}; expected numbers") from None

    def finish(self) -> str | None:
        """Refuses the file if its commas could be decimal marks or thousands separators. May return a warning."""
        if self._first_comma is not None and (self._points or not self._commas_are_decimal):
            raise self._first_comma
        return self._doubt if self._may_be_grouped else None

    def _watch_grouping(self, column: pa.Array, refuse: Refuse) -> None:
        """A spreadsheet that saves semicolons may write 950 and 1200 as 950 and 1.200."""
        marked = pc.match_substring_regex(column, "[.,]")
        if _any(marked):
            self._may_be_grouped = pc.all(pc.match_substring_regex(column.filter(marked), _GROUPED)).as_py()
            if self._doubt is None and not pc.all(marked).as_py():
                row = pc.index(marked, True).as_py()
                advice = "if that mark separates thousands, save the file without it"
                self._doubt = str(refuse(row, f"is {column[row].as_py()!r}, which is read as a decimal; {advice}"))

    def _lists(self, column: pa.Array, refuse: Refuse) -> np.ndarray:
        lengths = pc.list_value_length(column).fill_null(0).to_numpy()
        filled = np.flatnonzero(lengths)
        if not len(filled):
            return np.full(len(column), np.nan)
        width = int(lengths[filled[0]])
        if (ragged := filled[lengths[filled] != width]).size:
            raise refuse(ragged[0], f"has {lengths[ragged[0]]} values; expected {width}, as in the rows before")
        values = self.numbers(column.flatten(), lambda index, problem: refuse(filled[index // width], problem))
        result = np.full((len(column), values.size // len(filled)), np.nan)
        result[filled] = values.reshape(len(filled), -1)
        return result

    def _text(self, column: pa.Array, refuse: Refuse) -> np.ndarray:
        if self._may_be_grouped:
            self._watch_grouping(column, refuse)
        try:
            values = _floats(column)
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

        if _any(pc.match_substring_regex(words, r"^\[|^\(.*,")):  # not (2), an accountant's −2
            spaced = pc.utf8_trim_whitespace(pc.replace_substring_regex(words, r"[\[\](),]", " "))
            blank = pc.is_in(spaced, pa.array([word for word, value in _WORDS.items() if value == "nan"]))
            return self._lists(pc.utf8_split_whitespace(pc.if_else(blank, None, spaced)), refuse_word)[indices]
        return self._words(words, refuse_word)[indices]

    def _words(self, words: pa.Array, refuse: Refuse) -> np.ndarray:
        known = pa.array(list(_WORDS.values()), words.type).take(pc.index_in(words, pa.array(list(_WORDS))))
        plain = pc.replace_substring(pc.replace_substring(pc.coalesce(known, words), ",", "."), "−", "-")
        good = pc.match_substring_regex(plain, r"^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|nan|inf|infinity)$")
        if (bad := pc.index(good, False).as_py()) >= 0:
            raise refuse(bad, f"is {words[bad].as_py()[:40]!r}; expected true, false or a plain number such as -1234.5")
        self._points = self._points or _any(pc.match_substring(words, "."))
        if len(commas := words.filter(marked := pc.match_substring(words, ","))):
            self._commas_are_decimal |= not pc.all(pc.match_substring_regex(commas, _GROUPED)).as_py()
            self._first_comma = self._first_comma or refuse(
                pc.index(marked, True).as_py(),
                f"is {commas[0].as_py()!r}, where the comma may be a decimal mark or separate thousands; "
                "expected one decimal mark throughout, and no thousands separators",
            )
        return _floats(plain)


def _floats(column: pa.Array) -> np.ndarray:
    return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def _any(marks: pa.Array) -> bool:
    return bool(pc.any(marks).as_py())
