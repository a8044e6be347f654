"""A step's or a flavor's output cannot change unless its `version` does.

output_versions.json holds each version, beside a hash of what its jobs read and wrote in a small
study. After raising a version, record it with TOKGATE_RECORD_VERSIONS=1. That refuses to record
new output from the same input under an old version.
"""

import json
import os
import re
from base64 import b64encode
from pathlib import Path

import fsspec
import pytest

from projects import edited, every_step_config, new_project, run_here, tiny_config
from sampletext import write_lines
from tokgate.flavors.registry import FLAVORS
from tokgate.proofs.proof import without_absent
from tokgate.proofs.results import Results
from tokgate.steps import STEPS, step_named
from tokgate.storage.serialization import digest, readable_json
from tokgate.storage.tables import read_table
from trainers import ROOT

pytestmark = pytest.mark.slow

RECORD = Path(__file__).with_name("output_versions.json")


def content(path, digits):
    """What a file says, without the libraries' versions and the last digits of computed figures."""
    if path.suffix == ".parquet":
        return [
            {key: f"{v:.{digits}g}" if isinstance(v, float) else repr(v) for key, v in row.items()}
            for row in read_table(path)
        ]
    if path.name == "provenance.json" or path.parent.name == "listings":
        text = json.dumps(json.loads(path.read_bytes()) | {"versions": None})
        text = re.sub(r"[\d-]+ [\d:.]+\+00:00", "", text)  # when an object was made
        return re.sub(r'file:///[^"]*/data/|"version": "[\d. ]+"', "", text)  # folders and dates
    if path.suffix == ".html":
        return re.sub(r"<[^>]*>", " ", path.read_text()).split()
    return path.read_bytes().hex()


def measure(folder, specs, name_of, digits=9):
    """The version and the hashes of each name that `name_of` gives to one of these jobs."""
    results = Results(folder / "results")
    pins = "".join(path.read_text() for path in ROOT.glob("envs/requirements*.txt"))
    written = {
        spec.result: digest(
            {
                name: content(path, digits)
                for name, path in results.files_of(results.proof(spec.result)).items()
            }
        )
        for spec in specs
    }
    groups = {}
    for spec in sorted(filter(name_of, specs), key=lambda s: s.result):  # Snakemake's order varies
        groups.setdefault(name_of(spec), []).append(spec)
        for library, version in spec.libraries.items():
            pin = f"\n{library.replace('.', '-')}=="
            if pin in pins and f"{pin}{version}" not in pins:
                pytest.skip(f"needs the pinned version of {library}, which made the hashes")
    return {
        name: {
            "version": {"step": own[0].version}
            | {k: v for spec in own for k, v in spec.component_versions.items() if k != "rules"},
            "read": digest(
                [[without_absent(spec.params), *map(written.get, spec.needs)] for spec in own]
            ),
            "wrote": digest([written[spec.result] for spec in own]),
        }
        for name, own in groups.items()
    }


def faults(recorded, found):
    """Those whose output changed by itself, and those whose record is out of date."""
    moved = {name for name in found if found[name] != recorded.get(name)}
    silent = {
        name
        for name in moved & recorded.keys()
        if all(found[name][key] == recorded[name][key] for key in ("version", "read"))
    }
    return sorted(silent), sorted(moved - silent)


def check(found):
    recorded = json.loads(RECORD.read_bytes())
    silent, unrecorded = faults(recorded, found)
    assert not silent, f"the output of {silent} has changed, so raise each one's `version`"
    if os.environ.get("TOKGATE_RECORD_VERSIONS"):
        RECORD.write_bytes(readable_json(recorded | found))
    else:
        assert not unrecorded, f"record {unrecorded} again, with TOKGATE_RECORD_VERSIONS=1"


def test_neither_a_version_nor_an_output_moves_alone():
    old = {"a": {"version": 1, "read": "r", "wrote": "w"}}
    assert faults(old, old) == ([], [])
    assert faults(old, {"a": old["a"] | {"wrote": "x"}}) == (["a"], [])
    assert faults(old, {"a": old["a"] | {"version": 2}}) == ([], ["a"])
    assert faults(old, {"a": old["a"] | {"read": "s", "wrote": "x"}}) == ([], ["a"])


def test_every_step_and_flavor_is_recorded():
    names = {f"step {name}" for name in STEPS} | {f"flavor {name}" for name in FLAVORS}
    recorded = {" ".join(name.split()[:2]) for name in json.loads(RECORD.read_bytes())}
    # What these two steps write is the output of a flavor.
    assert recorded == names - {"step train", "step import_tokenizer"}


def test_the_steps(tmp_path, text):
    fsspec.filesystem("memory").pipe("/versions/no.txt", (text / "eval/no.txt").read_bytes())
    config = every_step_config("memory://versions/no.txt", "theirs.tiktoken")
    changes = {
        "domains__demo__exclude": "[!a]*",
        "text": {"path": "file://data/train/{lang}.txt"},
        "datasets__big__text": {"path": "data/train/{lang}.txt"},
        "datasets__big__gate": False,
        "replicates": 2,
        "trials": {"quick": {"model": "bigram", "tokenizers": ["t"]}},
        "parallel__articles": "articles.txt",
        "gate__max_parity": 0.5,  # which fails
        "gate__max_rare_pieces": 0.5,
    }
    new_project(tmp_path, text, edited(config, **changes))
    write_ranks(tmp_path)
    write_lines(tmp_path / "articles.txt", [str(number // 4) for number in range(80)])
    specs = run_here(tmp_path, "pack", "report")
    check(measure(tmp_path, specs, lambda s: not step_named(s.step).trains and f"step {s.step}"))


def write_ranks(folder):
    pieces = [*(bytes([byte]) for byte in range(256)), b"th", b"the"]
    lines = [f"{b64encode(piece).decode()} {rank}" for rank, piece in enumerate(pieces)]
    write_lines(folder / "theirs.tiktoken", lines)
    write_lines(folder / "theirs.tiktoken.json", [json.dumps({"pat_str": r"\S+|\s+"})])


def test_the_flavors(tmp_path, text):
    plain = ("unigram", "sp_bpe", "bpe", "pa", "pa_unigram", "tags")
    tokenizers = {name: {"flavor": name, "corpus": "c"} for name in plain}
    tokenizers["native"] = tokenizers["unigram"] | {"engine": "native"}
    tokenizers["theirs"] = {"flavor": "import", "path": "theirs.tiktoken"}
    tokenizers["superwords"] = tokenizers["pa"] | {"superwords": 0.2}
    copy = ["sh", "-c", "for e in '' .json; do cp theirs.tiktoken$e $0/tiktoken.model$e; done"]
    command = {"command": [*copy, "{output}", "{inputs}"], "vocab_size": 258}
    tokenizers["mine"] = {"flavor": "command", "corpus": "c"} | command
    extension = {"flavor": "extend", "corpus": "c", "add": 20}
    tokenizers |= {f"on_{base}": extension | {"base": base} for base in plain[:3]}
    tokenizers["harvest"] = tokenizers["on_unigram"] | {"method": "harvest"}
    new_project(tmp_path, text, edited(tiny_config(), tokenizers=tokenizers))
    write_ranks(tmp_path)

    def name_of(spec):
        name = spec.wildcards.get("tokenizer")
        return step_named(spec.step).trains and f"flavor {tokenizers[name]['flavor']} as {name}"

    check(measure(tmp_path, run_here(tmp_path, "join_measurements"), name_of))


@pytest.mark.peers
def test_a_trial(tmp_path, text):
    trial = {"steps": 2, "seeds": 2, "width": 32, "layers": 1, "gpu": False}
    sizes = {"t": 300, "u": 600}
    tokenizers = {n: {"flavor": "bpe", "corpus": "c", "vocab_size": sizes[n]} for n in sizes}
    gate = {"contrasts": [{"baseline": "t", "candidate": "u", "max_loss_ratio": 2}]}
    config = edited(tiny_config(), trials={"quick": trial}, tokenizers=tokenizers, gate=gate)
    specs = run_here(new_project(tmp_path, text, config), "gate")
    names = {"trial": "step trial", "gate": "step gate with a trial"}
    # Only the first digits count, because torch's sums depend on the processor.
    check(measure(tmp_path, specs, lambda spec: names.get(spec.step), digits=2))
