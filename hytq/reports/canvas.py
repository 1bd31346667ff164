"""What all of hytq's plots have in common: a style, a grid of panels, and a PNG file."""

import io
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hytq.outputs import Output, mark

WIDTH = 11.0  # inches
_STYLE = matplotlib.RcParams(
    {
        "text.parse_math": False,  # a $ in a user's name is a $
        "text.usetex": False,
        "font.size": 10,
        "figure.dpi": 110,
        "figure.constrained_layout.use": True,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.grid": True,
        "axes.formatter.useoffset": False,
        "grid.alpha": 0.25,
        "legend.frameon": False,
    }
)


@contextmanager
def styled() -> Iterator[None]:
    """Sets the style, for a function that draws and saves a figure."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the page's tables show such names in full
        yield


def panels(count: int, share_y: bool = False) -> tuple[Figure, list[Axes]]:
    """Returns a figure with `count` panels, in rows of at most three."""
    columns = 2 if count == 4 else min(count, 3)
    rows = math.ceil(count / columns)
    figure = Figure((WIDTH, 1.4 + 2.7 * rows))
    first = figure.add_subplot(rows, columns, 1)
    for number in range(2, count + 1):
        figure.add_subplot(rows, columns, number, sharey=first if share_y else None)
    return figure, list(figure.axes)


def png(figure: Figure, kind: Output = "report") -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", metadata={"Software": mark(kind)})
    return buffer.getvalue()
