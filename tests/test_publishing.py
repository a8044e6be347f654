"""`tokgate tables`, and `compare --domain`."""

import csv
import shutil

import pytest

from sampletext import programs, write_documents
from tokgate.numerics.statistics import Estimate
from tokgate.report.markup import Table, as_csv, as_latex, as_markdown
from tokgate.storage.tables import read_table

TABLE = Table(
    ["name", "mean_cost"],
    [["=1+1", Estimate(1.234, 1.0, 1.5)], [r"[a]_b|\input{x} 5% $", Estimate(2.0, None, None)]],
    [0, 1],
)


def test_text_stays_text():
    assert as_csv(TABLE).splitlines() == [
        "name,mean_cost,mean_cost_low,mean_cost_high",
        "'=1+1,1.234,1.0,1.5",
        r"[a]_b|\input{x} 5% $,2.0,,",
    ]
    assert as_markdown(TABLE).splitlines()[2:] == [
        "| =1+1 | 1.2 (1.0–1.5) |",
        r"| \[a\]\_b\|\\input{x} 5% \$ | 2.0 |",
    ]
    assert as_latex(TABLE).splitlines()[4:6] == [
        r"=1+1 & 1.2 (1.0--1.5) \\",
        r"{[}a]\_b\textbar{}\textbackslash{}input\{x\} 5\% \$ & 2.0 \\",
    ]


def test_a_comparison_as_tables_and_figures(cli, refused, text, trained, tmp_path):
    shutil.copytree(trained("pa"), tmp_path / "@pa")
    write_documents(tmp_path / "code.jsonl", programs(5, 1))
    flags = ["--parallel", text / "eval/{lang}.txt", "--domain", "py=code.jsonl"]
    cli("compare", "--tokenizer", trained("bpe"), "./@pa", *flags, "--output", "out")
    cli("tables", "out", "--format", "csv")
    folder = tmp_path / "out/tables"
    with (folder / "languages.csv").open() as file:
        written = {(row["family"], row["language"]): row for row in csv.DictReader(file)}
    for row in read_table(tmp_path / "out/fertility.parquet"):
        found = written[row["tokenizer"].replace("@", "'@"), row["language"]]
        assert float(found["parity"]) == pytest.approx(row["parity"])
        low, high = (float(found[f"tokens_per_sentence_{end}"]) for end in ("low", "high"))
        assert low < row["tokens_per_sentence"] < high
    assert ",py," in (folder / "domains.csv").read_text()
    assert (folder / "contrasts.pdf").read_bytes().startswith(b"%PDF")
    assert "@pa" in (folder / "cost_against_gini.svg").read_text()
    assert "cheapest" in (folder / "choice.csv").read_text()
    cli("compare", "--tokenizer", trained("bpe"), *flags[:2], "--output", "out")
    cli("tables", "out", "--format", "latex")
    assert not list(folder.glob("contrasts*"))
    assert "@pa" not in (folder / "choice.csv").read_text()
    assert "has no gate.parquet" in refused("tables", ".")


def test_a_domain_needs_no_parallel_text(cli, refused, trained, tmp_path):
    documents = programs(5, 1)
    write_documents(tmp_path / "code.jsonl", documents)
    command = ["compare", "--tokenizer", trained("bpe")]
    assert "Bytes per token" in cli(*command, "--domain", "code.jsonl", "--output", "out").out
    [row] = read_table(tmp_path / "out/domains.parquet")
    assert (row["domain"], row["documents"], row["bytes"]) == ("code", 5, len("".join(documents)))
    (tmp_path / "one.py").write_text(documents[0])
    cli(*command, "--domain", "one.py", "--output", "out")
    [row] = read_table(tmp_path / "out/domains.parquet")
    assert (row["documents"], row["bytes"]) == (1, len(documents[0]))
    assert "give --parallel" in refused(*command)
