"""Quality columns, in which a historian says which of its values are bad."""

import re
from dataclasses import replace

import numpy as np

from hytq.datasets.messages import listed
from hytq.datasets.options import END_FLAGS, ReadOptions
from hytq.datasets.tables import cells, headers
from hytq.datasets.tables.table import Table

_NAME = (
    r"(?:(?P<signal>.*?)[_./]*)??(?:data_?|opc_?)?(?P<kind>quality|qual|qualität|status)(?:_?(?:code|flag))?(?:\.\d+)?"
)
_BAD = r"bad|uncertain|questionable|invalid|fault|fail|error|down|stale|disabled|null|not.?connected|^false$"
_GOOD = r"^\W*(good|ok\b|valid|normal|true|overridden|alarm|unackedalarm)"
_MOST_CODES = 20  # a column with more distinct values, none of them a known code, measures a product's quality


def marked(table: Table, options: ReadOptions) -> Table:
    """Returns the table with `bad` filled in, and with its quality columns unnamed so that nothing else reads them.

    `T quality` speaks of the column `T`. Of several that are named alike, each speaks of the column on its left. Any
    other speaks of the whole row.
    """
    signals = _quality_columns(table, options)
    header = list(table.header)
    bad: dict[int, np.ndarray] = {}
    for index, signal in signals.items():
        marks = _bad_cells(table, index, options)
        if marks is None:
            continue
        subjects = headers.named(table.header, signal) if signal else []
        if not subjects:
            subjects = [index - 1] if len(signals) > 1 else list(range(len(header)))
        for subject in subjects:
            bad[subject] = bad.get(subject, False) | marks
        header[index] = ""
    return replace(table, header=header, bad=bad)


def _quality_columns(table: Table, options: ReadOptions) -> dict[int, str | None]:
    """Returns each column that may hold a quality, with the signal that its name mentions."""
    given = options.hints.get("quality")
    if given:
        return {} if given == "none" else {headers.require(table, name, "quality"): None for name in given.split(",")}
    # Beside episodes, a status such as `failed` says how one went.
    episodic = any(headers.field_of(name) in ("episode", *END_FLAGS) for name in table.header)
    wanted = headers.wanted_names(options)
    signals = {}
    for index, name in enumerate(map(headers.bare, table.header)):
        match = re.fullmatch(_NAME, name)
        if match and name not in wanted and not (episodic and match["kind"] == "status"):
            signals[index] = match["signal"]
    return signals


def _bad_cells(table: Table, index: int, options: ReadOptions) -> np.ndarray | None:
    """Marks the rows of bad quality. None means that the column holds something else, such as a machine's state."""
    written, codes = cells.distinct(table.peek(index))
    words = cells.words(written)
    empty = cells.blank(words)
    if "good_quality" in options.hints:
        good_words = [word.strip() for word in options.hints["good_quality"].lower().split(",")]
        return ~(np.isin(words, good_words) | empty)[codes]
    numbers = cells.plain_numbers(words)
    bad = cells.matches(words, _BAD)
    good = cells.matches(words, _GOOD) & ~bad
    if (np.abs(numbers) >= 2**30).any():  # OPC UA's status codes, whose two highest bits are 0 if the value is good
        good |= (numbers >= 0) & (numbers < 2**30)
        bad |= np.abs(numbers) >= 2**30
    elif np.isin(numbers, (192, 216)).any():  # OPC DA's, whose low byte starts with the bits 11 if the value is good
        good |= numbers % 256 >= 192
        bad |= numbers % 256 < 192
    known = good | bad
    if known.any() and (known | empty).all():
        return bad[codes]
    is_quality = "quality" in options.hints or "qual" in table.header[index].lower()
    if (~empty).sum() > 1 and (known.any() or (is_quality and len(words) <= _MOST_CODES)):
        raise table.error(
            index,
            f"holds {listed(written.to_pylist(), 6)}, and it is not known which of those mean a good value: list them "
            "with --column good_quality=A,B, or give --column quality=none",
        )
    return None
