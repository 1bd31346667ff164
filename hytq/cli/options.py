"""Flags made from the fields of `Config`, so that each is declared once."""

import functools
import inspect
import json
import typing
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console

from hytq.config.request import LOG_FLAGS, PAIR_FLAGS, RANGE_FLAGS, Config, flag

# Markup is off, so that users' names and paths are printed as they are.
stdout = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
stderr = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)

Json = Annotated[bool, typer.Option("--json", help="Print one JSON object, and nothing else, on standard output.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace the file that --out names, whatever it holds.")]
ConfigFile = Annotated[Path | None, typer.Option("--config", help="A TOML file of these settings. Flags override it.")]


def _show_all(context: typer.Context, asked: bool) -> None:
    if asked:
        for option in context.command.params:
            option.hidden = False  # type: ignore[attr-defined]
        print(context.get_help())
        raise typer.Exit


HelpAll = Annotated[bool, typer.Option("--help-all", help="Show every setting.", is_eager=True, callback=_show_all)]

_KEYWORD = inspect.Parameter.KEYWORD_ONLY

Command = Callable[..., None]
Settings = dict[str, Any]  # the flags that were given, by the names of their fields in `Config`


def config_flags(names: Iterable[str], first: Collection[str] = ()) -> Callable[[Command], Command]:
    """Adds a flag for each named field. The command receives those that were given, by field name, as `settings`.

    If `first` names some of them, `--help` shows only those, and `--help-all` shows the rest.
    """
    fields = list(names)

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_settings(**arguments: object) -> None:
            values = {name: arguments.pop(name) for name in fields}
            command(settings={name: value for name, value in values.items() if value not in (None, [])}, **arguments)

        # Typer makes the flags from the signature.
        declared = inspect.signature(command).parameters.values()
        parameters = [parameter.replace(kind=_KEYWORD) for parameter in declared if parameter.name != "settings"]
        parameters += [_parameter(name, hidden=bool(first) and name not in first) for name in fields]
        with_settings.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        with_settings.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return with_settings

    return decorate


def _parameter(name: str, hidden: bool) -> inspect.Parameter:
    field = Config.model_fields[name]
    kind = list[str] if name in PAIR_FLAGS or name in LOG_FLAGS else _plain_type(field.annotation)
    default = "" if field.default in (None, (), {}) else f" Default: {field.default}."
    metavar = "NAME=VALUE" if name in PAIR_FLAGS else None
    option = typer.Option(
        f"{flag(name)}/--no-{flag(name)[2:]}" if kind is bool else flag(name),
        help=f"{field.description}{default}",
        metavar="NAME=LOW:HIGH" if name in RANGE_FLAGS else metavar,
        rich_help_panel=field.title,
        show_default=False,
        hidden=hidden,
    )
    annotation = Annotated[kind | None, option]  # type: ignore[valid-type]
    return inspect.Parameter(name, _KEYWORD, default=None, annotation=annotation)


def _plain_type(annotation: object) -> object:
    """Returns a field's type without its None and its limits, which `Config` checks."""
    while typing.get_args(annotation) and typing.get_origin(annotation) is not typing.Literal:
        annotation = typing.get_args(annotation)[0]
    return annotation


def print_json(content: object) -> None:
    print(json.dumps(content, allow_nan=False))
