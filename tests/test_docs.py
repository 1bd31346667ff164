"""The manual's commands run, its links lead somewhere, and its list of settings is current."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ROOT

import hytq

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]


def page_name(page):
    return str(page.relative_to(ROOT))


def blocks_to_run(page):
    return re.findall(r"<!-- tested -->\n```(sh|python)\n(.*?)```", page.read_text(), re.DOTALL)


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    """Returns the anchors that GitHub makes from the page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def links(page):
    """Returns the file and the anchor of each relative link."""
    pairs = re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", prose(page))
    return [((page.parent / (path or page.name)).resolve(), anchor) for path, anchor in pairs]


@pytest.mark.parametrize("page", [page for page in PAGES if blocks_to_run(page)], ids=page_name)
def test_the_quick_commands_run(page, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    for language, code in blocks_to_run(page):
        command = ["bash", "-ec", code] if language == "sh" else [sys.executable, "-c", code]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, f"{code}\n{done.stderr}"
    if page == ROOT / "docs" / "tutorials" / "gymnasium.md":
        cautious, ordinary = (
            hytq.evaluate(tmp_path / "runs" / name, vary={"demand": [2]}, episodes=500)["points"][0]
            for name in ("cautious", "ordinary")
        )
        assert cautious["low"] > ordinary["high"]


@pytest.mark.parametrize("page", PAGES, ids=page_name)
def test_links_lead_somewhere(page):
    for target, anchor in links(page):
        assert target.exists(), target
        if anchor:
            assert anchor in anchors(target), target


def test_the_index_lists_every_page():
    index = ROOT / "docs" / "README.md"
    listed = {target for target, _ in links(index)}
    assert {page.resolve() for page in index.parent.rglob("*.md") if page != index} <= listed


def test_pages_that_the_code_names_exist():
    for folder in ("hytq", "benchmarks", "examples"):
        for path in [*(ROOT / folder).rglob("*.py"), *(ROOT / folder).rglob("*.toml")]:
            for name in re.findall(r"docs/[\w/-]+\.md", path.read_text()):
                assert (ROOT / name).exists(), f"{path} names {name}"


def test_the_settings_page_is_current():
    generator = runpy.run_path(str(ROOT / "docs" / "generate_settings.py"))
    assert generator["PAGE"].read_text() == generator["render"](), "run `make docs`"


def test_the_manual_names_only_flags_that_exist():
    settings = ROOT / "docs" / "reference" / "settings.md"
    flag = r"(?<=[`\s])--[a-z][a-z-]*"
    known = set(re.findall(flag, settings.read_text())) | {"--help", "--version"}
    known |= {"--force-reinstall", "--no-deps", "--logdir"}  # those of pip and TensorBoard
    for page in set(PAGES) - {ROOT / "CHANGELOG.md", ROOT / "docs" / "benchmarks.md"}:
        assert set(re.findall(flag, page.read_text())) <= known, page
