"""How numbers, names and settings are written for a reader."""

from collections.abc import Mapping


def figure(number: float, digits: int = 4) -> str:
    """Returns the number to a few significant digits, with no exponent unless it is tiny or vast."""
    if 10 ** (digits - 1) <= abs(number) < 1e15:
        return f"{number:.0f}"
    return f"{number:.{digits}g}"


def label(settings: Mapping[str, object], digits: int = 6) -> str:
    """Returns a point's settings as `mass=2, noise=0.1`, or `nominal` if it has none."""
    shown = {name: float(f"{x:.{digits}g}") if isinstance(x, float) else x for name, x in settings.items()}
    return ", ".join(f"{name}={value}" for name, value in shown.items()) or "nominal"


def shortened(name: str, length: int = 30) -> str:
    """Returns a printable name of at most `length` characters, which keeps its start and its end."""
    name = "".join(letter if letter.isprintable() else " " for letter in name)
    if len(name) <= length:
        return name
    start = length // 3
    return f"{name[:start]}…{name[start - length + 1 :]}"
