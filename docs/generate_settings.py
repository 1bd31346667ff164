"""Writes the flags of every command into docs/reference/settings.md. Run it with `make docs`."""

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import typer.main
from typer.core import TyperCommand, TyperGroup, TyperOption

from hytq.cli.main import app

PAGE = Path(__file__).parent / "reference" / "settings.md"
MARKER = "<!-- `make docs` writes the rest of this page from the commands' help. -->"


class Flag(NamedTuple):
    name: str
    spelling: str
    help: str
    group: str


def commands(group: TyperGroup, prefix: str) -> Iterator[tuple[str, TyperCommand]]:
    """Yields each command under the group, with its full name."""
    for name, command in group.commands.items():
        if isinstance(command, TyperGroup):
            yield from commands(command, f"{prefix} {name}")
        else:
            yield f"{prefix} {name}", command


def flags(command: TyperCommand) -> list[Flag]:
    """Returns the command's options, in the order of its help."""
    return [describe(option) for option in command.params if isinstance(option, TyperOption)]


def describe(option: TyperOption) -> Flag:
    spelling = ", ".join(f"`{name}`" for name in [*option.opts, *option.secondary_opts])
    sentences = [option.help or ""]
    if choices := option.type_descriptor.choices:
        sentences.append(f"One of {', '.join(f'`{choice}`' for choice in choices)}.")
    if option.show_default and option.default is not None and not option.is_flag:
        sentences.append(f"Default: {option.default}.")
    meaning = " ".join(sentences).strip().replace("|", r"\|")
    return Flag(option.opts[0], spelling, meaning, option.rich_help_panel or "")


def table(rows: list[Flag]) -> str:
    return "\n".join(["| Flag | Meaning |", "|---|---|", *(f"| {row.spelling} | {row.help} |" for row in rows)])


def paragraphs() -> Iterator[str]:
    """Yields a section for each command. A flag that several commands share is explained only under the first."""
    explained: set[tuple[str, str]] = set()
    for name, command in commands(typer.main.get_command(app), "hytq"):
        yield f"## `{name}`"
        yield " ".join(command.help.split())
        new = [flag for flag in flags(command) if (flag.spelling, flag.help) not in explained]
        shared = [f"`{flag.name}`" for flag in flags(command) if flag not in new]
        explained.update((flag.spelling, flag.help) for flag in new)
        if name == "hytq train":
            for group, rows in groupby(new, key=lambda flag: flag.group):
                if group:
                    yield f"### {group}"
                yield table(list(rows))
        elif new:
            yield table(new)
        if shared:
            yield f"It shares these flags with the commands above: {', '.join(shared)}."


def render() -> str:
    """Returns the page: its introduction as it stands, and then the generated sections."""
    introduction = PAGE.read_text().partition(MARKER)[0]
    return introduction + "\n\n".join([MARKER, *paragraphs()]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render())
