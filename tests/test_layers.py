"""Imports point down the table in docs/architecture.md, and never round in a circle."""

import ast
import re
import subprocess
import sys
from graphlib import TopologicalSorter

from trainers import ROOT

PACKAGE = ROOT / "workflow/tokgate"
ENTRY_POINTS = {"__init__", "__main__"}


def module_name(path):
    return ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__")


MODULES = {module_name(path): path for path in PACKAGE.rglob("*.py")}


def imports_of(path):
    """Those within functions count too."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            found = [(f"{node.module}.{each.name}", node.module) for each in node.names]
        elif isinstance(node, ast.Import):
            found = [(each.name, each.name) for each in node.names]
        else:
            continue
        for inner, outer in found:
            if outer.split(".")[0] == "tokgate":
                inner, outer = (name.removeprefix("tokgate.") for name in (inner, outer))
                yield inner if inner in MODULES else outer


IMPORTS = {name: set(imports_of(path)) for name, path in MODULES.items()}


def layers():
    """Each folder or root module, and its row of the table."""
    page = (ROOT / "docs/architecture.md").read_text()
    cells = re.findall(
        r"^\| (`.*?) \|", page[page.index("| In `workflow/") :].split("\n\n")[0], re.M
    )
    named = (re.findall(r"`([\w/]+?)(?:/|\.py)`", cell) for cell in cells)
    return {name.replace("/", "."): row for row, names in enumerate(named) for name in names}


def test_the_table_names_every_folder_and_root_module():
    assert (
        layers().keys() - {"freezing.record"}
        == {name.split(".")[0] for name in MODULES} - ENTRY_POINTS
    )


def test_imports_point_down():
    row = layers()

    def row_of(module):
        return row.get(module, row[module.split(".")[0]])

    upward = [
        (name, imported)
        for name in IMPORTS.keys() - ENTRY_POINTS
        for imported in IMPORTS[name]
        if row_of(imported) < row_of(name)
    ]
    assert not upward


def test_no_modules_import_each_other():
    assert set(TopologicalSorter(IMPORTS).static_order()) == MODULES.keys()


def test_only_the_flavors_and_their_own_command_name_a_flavor():
    shared = {"flavors.flavor", "flavors.registry"}
    outside = {
        (name, imported)
        for name, found in IMPORTS.items()
        for imported in found - shared
        if imported.startswith("flavors.") and not name.startswith("flavors.")
    }
    assert outside == {("cli.extend", "flavors.extend")}


def test_a_job_starts_and_writes_a_table_without_the_slow_libraries():
    script = (
        "import sys, tokgate.flow.runner, tokgate.steps.tables, tokgate.storage.tables as tables;"
        "tables.table_bytes('samples', [{'text': 'a', 'ids': [1], 'pieces': [b'a']}]);"
        "print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "pyarrow" in loaded
    assert not {"pandas", "numba", "matplotlib", "sentencepiece", "tokenizers"} & set(loaded)


def test_the_verdict_and_the_steps_know_nothing_of_snakemake():
    importing = {
        name
        for name, path in MODULES.items()
        if re.search(r"^\s*(from|import) snakemake", path.read_text(), re.M)
    }
    assert importing == {"flow.launch", "flow.run", "flow.display"}
    script = "import sys, tokgate.proofs.verdicts; print(*sys.modules)"
    assert "snakemake" not in subprocess.check_output([sys.executable, "-c", script], text=True)


def test_no_module_defines_a_name_twice():
    for module, path in MODULES.items():
        assignments = (n for n in ast.parse(path.read_bytes()).body if isinstance(n, ast.Assign))
        names = [t.id for node in assignments for t in node.targets if isinstance(t, ast.Name)]
        assert len(names) == len(set(names)), module


def test_the_top_level_has_the_layout_of_a_snakemake_workflow():
    assert (ROOT / "Snakefile").is_file()
    for folder in "workflow", "rules", "envs", "config", "tests", "results":
        assert any((ROOT / folder).iterdir())
    included = re.findall(r'^include: "(.*)"', (ROOT / "Snakefile").read_text(), re.M)
    assert sorted(ROOT / name for name in included) == sorted(ROOT.glob("rules/*"))


def test_only_the_host_module_reads_snakemakes_workflow_and_no_private_part_of_it():
    reading = {n for n, path in MODULES.items() if re.search(r"workflow\.\w", path.read_text())}
    assert reading - {"cli.app"} == {"flow.host"}  # the command `run` is in cli/workflow.py
    assert not re.search(r"workflow\.(_|dag\b)", MODULES["flow.host"].read_text())
