"""How numbers, names, settings and differences are written for a reader."""

from collections.abc import Mapping

from hytq.files import Json

_MOST_AMOUNTS = 2  # of a margin, that are given by name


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


def with_interval(mean: float, half_width: float) -> str:
    return f"{figure(mean)} ± {figure(half_width, 2)}" if half_width else figure(mean)


def margin_in_words(margin: Json) -> dict[str, str | None]:
    """Returns a row of a result's `margins` as the cells of a table, by their headings."""

    def with_unit(value: float) -> str:
        unit = "step" if (value, margin["unit"]) == (1, "steps") else margin["unit"]
        return f"{figure(value, 3 if unit == 'times' else 2)} {unit}".replace(" %", "%")

    sizes = [f"{figure(amount, 2)} in {name}" for name, amount in margin["amounts"].items()]
    if len(sizes) > _MOST_AMOUNTS:
        amounts = sorted(margin["amounts"].values(), key=abs)
        sizes = [" to ".join(dict.fromkeys([figure(amounts[0], 2), figure(amounts[-1], 2)]))]
    estimate = with_unit(margin["value"])
    if not margin["reached"]:
        estimate = f"beyond {estimate}"
    elif margin["value"] != margin["holds"]:
        estimate = f"about {estimate}"
    if margin["holds"] == margin["nominal"] and margin["fails"] is None:
        estimate = "lost in the noise"
        sizes = []
    return {
        "error": f"{margin['name']} {margin['direction']}",
        "margin": estimate,
        "holds at": with_unit(margin["holds"]),
        "fails at": None if margin["fails"] is None else with_unit(margin["fails"]),
        "in its own units": ", ".join(sizes) or None,
    }


def standing(name: str, against: Json) -> str:
    """Returns one entry of a result's `against` in words."""
    rival = against["name"]
    gap = against["difference"]
    size = with_interval(abs(gap["mean"]), gap["high"] - gap["mean"])
    if gap["low"] > 0:
        average = f"{name} is better than {rival}, by {size} an episode on average."
    elif gap["high"] < 0:
        average = f"{name} is worse than {rival}, by {size} an episode on average."
    else:
        average = f"{name} cannot be told from {rival} on average: they differ by {size} an episode."
    points = against["points"]
    if not points:
        return average
    better = sum(point["difference"]["low"] > 0 for point in points)
    worse = [point for point in points if point["difference"]["high"] < 0]
    where = ""
    if worse:
        where = f" (most at {label(min(worse, key=lambda point: point['difference']['mean'])['settings'])})"
    return (
        f"{average} It is better at {better} of {len(points)} points, worse at {len(worse)}{where}, "
        f"and within the noise at {len(points) - better - len(worse)}."
    )
