"""Every command line that the release took still parses."""

import json

import pytest
import typer
from conftest import ROOT

from hytq.cli.main import app

FLAGS = json.loads((ROOT / "tests/fixtures/runs/release/interface.json").read_text())["flags"]


@pytest.mark.parametrize(("name", "released"), FLAGS.items(), ids=FLAGS)
def test_a_command_takes_its_released_flags_and_requires_no_more(name, released):
    command = typer.main.get_command(app)
    for word in name.split():
        command = command.commands[word]
    for words in [[], *released["optional"]]:
        assert command.make_context(name, released["required"] + words).args == [], words
