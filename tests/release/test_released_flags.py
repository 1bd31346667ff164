"""Every command line that the release took still parses, unless the changelog says that a flag has gone."""

import json

import pytest
import typer
from conftest import ROOT

from hytq.cli.main import app
from hytq.runs.migrations import DROPPED_SETTINGS

FLAGS = json.loads((ROOT / "tests/fixtures/runs/release/interface.json").read_text())["flags"]


@pytest.mark.parametrize(("name", "released"), FLAGS.items(), ids=FLAGS)
def test_a_command_takes_its_released_flags_and_requires_no_more(name, released):
    command = typer.main.get_command(app)
    for word in name.split():
        command = command.commands[word]
    for words in [[], *released["optional"]]:
        if words and name != "actor" and words[0][2:].replace("-", "_") in DROPPED_SETTINGS:
            assert f"`{words[0]}`" in (ROOT / "CHANGELOG.md").read_text()
            continue
        assert command.make_context(name, released["required"] + words).args == [], words
