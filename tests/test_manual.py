"""The manual agrees with the program, and its links work. test_install.py runs its examples."""

import inspect
import re
import runpy

import pytest
import yaml

from tokgate.cli.app import COMMANDS, build_app, run
from tokgate.storage.schemas import SCHEMAS
from tokgate.version import __version__
from trainers import ROOT

PAGES = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    ROOT / "config/README.md",
    *sorted(ROOT.glob("docs/*.md")),
]
reference = runpy.run_path(str(ROOT / "docs/reference.py"))["reference"]


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)


def links(page):
    """Each local link's file, and its anchor if it has one."""
    found = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page))
    return [((page.parent / name).resolve() if name else page, anchor) for name, anchor in found]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_a_file_and_a_heading(page):
    for target, anchor in links(page):
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{target.name}#{anchor}"


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    assert {target for target, _ in links(index)} >= set(PAGES) - {index}


def test_the_command_reference_is_current():
    stored = (ROOT / "docs/commands.md").read_text()
    assert stored == reference(), "run `python docs/reference.py > docs/commands.md`"


@pytest.mark.parametrize("name", COMMANDS)
def test_help_and_the_reference_say_the_same(name, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "1000")
    assert run([name, "--help"]) == 0
    shown = " ".join(capsys.readouterr().out.split())
    command = build_app()[name]
    assert inspect.getdoc(command.default_command).splitlines()[0] == command.help
    assert command.help in shown
    for argument in command.assemble_argument_collection(parse_docstring=True):
        if argument.show:  # the help's markup must not swallow a word such as <user>
            assert " ".join(argument.parameter.help.replace("`", "").split()) in shown

    sections = dict(each.split("\n", 1) for each in reference().split("\n## "))
    documented = sections[f"tokgate {name}"] + sections["Reading input files"]
    for flag in re.findall(r"--[a-z][a-z-]+", shown):
        assert flag in documented


def test_the_citation_names_this_version():
    assert yaml.safe_load((ROOT / "CITATION.cff").read_text())["version"] == __version__


def test_each_table_has_a_section_and_each_column_a_row():
    page = (ROOT / "docs/results.md").read_text()
    sections = dict(re.findall(r"(?ms)^### (\w+).parquet$.*?^\|---\|---\|$(.*?)(?:^$|\Z)", page))
    elsewhere = {"parallel", "manifest", "staged", "scores", "id_map", "documents", "blocklist"}
    found = {kind: re.findall(r"(?m)^\| `(\w+)` \|", rows) for kind, rows in sections.items()}
    assert found == {kind: SCHEMAS[kind].names for kind in SCHEMAS.keys() - elsewhere}
