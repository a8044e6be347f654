"""GGUF exports, `tokgate verify` and `gate.runtimes`. Tests marked `llama` run llama.cpp."""

import base64
import json
import os
import re
import shutil
import sysconfig
from copy import deepcopy
from pathlib import Path
from random import Random

import gguf
import pytest

import tokgate
from projects import edited, new_project, rows, run_here, tiny_config
from real_tokenizers import LLAMA2, MISTRAL, model_folder, write_files
from sampletext import AWKWARD, programs, write_documents, write_lines
from tokgate.serving.hard_cases import HARD_CASES
from tokgate.serving.llama_cpp import LlamaCpp
from tokgate.serving.routes import BYTE_LEVEL_ROUTES
from tokgate.serving.runtimes import runtime_rows
from tokgate.serving.vocabulary import GgufVocabulary
from tokgate.tokenizer.formats.byte_level import PATTERNS
from tokgate.tokenizer.formats.components import byte_level_step, split_step
from tokgate.tokenizer.formats.spm import NORMAL, appended
from trainers import NTREX


@pytest.fixture
def without_llama_cpp(monkeypatch):
    monkeypatch.setenv("PATH", "")


def keys_of(path):
    return {name: field.contents() for name, field in gguf.GGUFReader(path).fields.items()}


def export(tokenizer, *flags, output="v.gguf"):
    return "export", "--tokenizer", tokenizer, "--format", "gguf", "--output", output, *flags


def changed(folder, target, **changes):
    """A copy of a tokenizer, with these parts of its tokenizer.json replaced."""
    shutil.copytree(folder, target)
    document = json.loads((target / "tokenizer.json").read_text())
    document["model"] |= changes.pop("model", {})
    (target / "tokenizer.json").write_text(json.dumps(document | changes))
    return target


def splitting(*patterns):
    return {"type": "Sequence", "pretokenizers": [*map(split_step, patterns), byte_level_step()]}


@pytest.fixture(scope="module")
def served(tmp_path_factory, trained):
    target = tmp_path_factory.mktemp("served") / "t"
    return changed(trained("chatml"), target, pre_tokenizer=splitting(PATTERNS["qwen35"]))


def test_the_file_has_the_whole_tokenizer(cli, served, without_llama_cpp):
    assert "the file was not checked; install llama.cpp" in cli(*export(served)).err
    keys, tokenizer = keys_of("v.gguf"), tokgate.load(served)
    model = tokenizer.document["model"]
    assert keys["tokenizer.ggml.tokens"] == list(model["vocab"])
    assert keys["tokenizer.ggml.merges"] == [" ".join(pair) for pair in model["merges"]]
    controls = [i for i, kind in enumerate(keys["tokenizer.ggml.token_type"]) if kind == 3]
    assert controls == sorted(tokenizer.special_names)
    names = "model pre bos_token_id eos_token_id padding_token_id add_bos_token add_eos_token"
    found = [keys[f"tokenizer.ggml.{name}"] for name in names.split()]
    assert found == ["gpt2", "qwen35", 1, 2, 3, True, False]
    assert keys["tokenizer.ggml.eot_token_id"] == tokenizer.special_tokens["<|im_end|>"]
    assert "<|im_start|>" in keys["tokenizer.chat_template"]

    assert "end each prompt with EOS" in cli(*export(served, "--markers", "both")).err
    assert keys_of("v.gguf")["tokenizer.ggml.add_eos_token"] is True


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("o200k", "only llama-tokenize can confirm.*split: qwen35.*conda install"),
        ("unigram", "not BPE.*flavor: sp_bpe"),
        ("tags", "not BPE"),
        ("none", "does not have its pre-tokenizer.*split: qwen35"),
        ("regex", "does not have its pre-tokenizer.*split: qwen35"),
        ("whitespace", "normalises text"),
    ],
)
def test_a_tokenizer_without_an_exact_route_is_refused(
    refused, trained, without_llama_cpp, name, message
):
    assert re.search(message, refused(*export(trained(name))))


def test_bad_requests_are_refused(refused, served, without_llama_cpp, tmp_path):
    (tmp_path / "c.py").write_text("")
    (tmp_path / "m.gguf").write_bytes(b"GGUF")
    assert "has no config.json" in refused(*export(served, "--converter", "c.py"))
    assert "is not llama.cpp's" in refused(*export(served, "--converter", "absent.py"))
    assert "one of the inputs" in refused(*export(served, output=served / "tokenizer.json"))
    flags = "--format", "tiktoken", "--converter", "c.py", "--output", "t"
    assert "only be used with --format gguf" in refused("export", "--tokenizer", served, *flags)
    assert "conda install" in refused("verify", "--tokenizer", served, "--against", "m.gguf")
    assert "is not a GGUF file" in refused("verify", "--tokenizer", served, "--against", "c.py")


def test_qwen35_refuses_groups_of_digits(refused, text):
    flags = "--split", "qwen35", "--digits", "three", "--vocab-size", 300, "--output", "t"
    assert "digits singly" in refused("train", "bpe", *flags, "--input", text / "train/en.txt")


def test_verify_runs_tiktoken_and_finds_swapped_ids(cli, refused, served, text, tmp_path):
    cli("export", "--tokenizer", served, "--format", "tiktoken", "--output", "ranks")
    verify = "verify", "--tokenizer", served, "--against", "ranks"
    assert re.search(r"en.txt +80 +80 +100.00%", cli(*verify, "--input", text / "eval/en.txt").out)
    assert "empty.txt" in refused(*verify, "--input", write_lines(tmp_path / "empty.txt", []))

    lines = [line.split() for line in Path("ranks").read_text().splitlines()]
    one, other = (next(x for x in lines if base64.b64decode(x[0]) == b) for b in (b"~", b"}"))
    one[1], other[1] = other[1], one[1]
    write_lines(tmp_path / "ranks", map(" ".join, lines))
    printed = cli(*verify, "--input", write_lines(tmp_path / "a.txt", ["a", "~"]), status=1).out
    assert re.search(r"a.txt +2 +1 +50.00%", printed)
    assert "first difference is in text 2 of" in printed
    assert f"tiktoken gives [{one[1]}]" in printed
    assert "(vocabulary)" in cli(*verify, status=1).out


def test_the_gate_fails_what_a_runtime_cannot_serve(tmp_path, text, cli):
    tokenizers = {
        "usual": {"flavor": "bpe", "corpus": "c", "split": "o200k"},
        "served": {"flavor": "bpe", "corpus": "c"},
        "sp": {"flavor": "sp_bpe", "corpus": "c"},
    }
    gate = {"runtimes": ["llama.cpp", "transformers"]}
    new_project(
        tmp_path, text, edited(tiny_config(), tokenizers=tokenizers, gate=gate, datasets={})
    )
    run_here(tmp_path, "report")
    judged = [row for row in rows(tmp_path, "gate") if row["check"] == "runtime"]
    assert len(judged) == 6
    [failed] = [row for row in judged if not row["passed"]]
    assert failed["tokenizer"] == "usual" and "split: qwen35" in failed["note"]
    passed_over = {row["tokenizer"]: row["passed_over"] for row in rows(tmp_path, "choice")}
    assert passed_over == {"usual": "it failed the runtime check", "served": None, "sp": None}
    page = (tmp_path / "results/report.html").read_text()
    assert "runtime (usual): it has no exact export to llama.cpp" in page
    assert "Known exception for sp in llama.cpp" in page
    assert "✓ yes, as <code>qwen35</code></td>" in page
    assert "✓ yes, with exceptions <sup>" in page


def test_a_known_difference_fails_only_if_the_eval_text_has_it(served, tmp_path):
    nfc = tokgate.load(changed(served, tmp_path / "t", normalizer={"type": "NFC"}))
    usual, unusual = (next(runtime_rows(nfc, {"fr": [t]})) for t in ("caf\xe9", "cafe\u0301"))
    assert usual["exact"] and "NFC" in usual["note"]
    assert not unusual["exact"] and "the eval text in fr" in unusual["note"]


def test_a_unigram_tie_between_other_pieces_is_a_known_difference(trained, tmp_path):
    """In float32, the two ways to spell `bc` have equal scores once the text is long enough."""
    model = deepcopy(tokgate.load(trained("native")).model)
    kept = [deepcopy(piece) for piece in model.pieces if piece.type != NORMAL]
    del model.pieces[:]
    model.pieces.extend(kept)
    model = appended(model, {"▁": -8, "a": -8, "b": -8, "c": -8, "bc": -16.0001})
    (tmp_path / "sp.model").write_bytes(model.SerializeToString())
    tokenizer = tokgate.load(tmp_path / "sp.model")
    short, long = ([*runtime_rows(tokenizer, {"code": ["a " * n + "bc"]})][1] for n in (1, 2000))
    assert short["exact"] and "nearly equal score" in short["note"]
    assert not long["exact"] and "the eval text in code" in long["note"]


@pytest.mark.parametrize("format", ["tiktoken", pytest.param("gguf", marks=pytest.mark.llama)])
def test_verify_finds_pieces_that_no_text_uses(cli, served, text, format):
    cli(
        "extend",
        "--tokenizer",
        served,
        "--input",
        text / "dev/nan.txt",
        "--add",
        9,
        "--output",
        "e",
    )
    cli("export", "--tokenizer", "e", "--format", format, "--output", "f")
    assert (
        "has 9 more pieces" in cli("verify", "--tokenizer", served, "--against", "f", status=1).out
    )


def test_the_table_knows_what_transformers_5_and_the_export_would_do(served, tmp_path):
    digits = {"type": "Digits", "individual_digits": True}
    steps = {"type": "Sequence", "pretokenizers": [digits, byte_level_step(use_regex=True)]}
    folder = changed(served, tmp_path / "t", pre_tokenizer=steps, model={"merges": [["Ġ", "1"]]})
    document = json.loads((folder / "tokenizer.json").read_text())
    vocab = document["model"]["vocab"]
    vocab["Ġ1"] = vocab.pop(list(vocab)[-1])
    config = {"tokenizer_class": "GPT2Tokenizer", "eos_token": None, "bos_token": None}
    files = {"tokenizer.json": document, "tokenizer_config.json": config}
    tokenizer = tokgate.load(write_files(tmp_path / "model", files))
    for sentence, is_exact in ("a b", True), ("a 1", False):
        llama_cpp, transformers, _ = runtime_rows(tokenizer, {"en": [sentence]})
        assert transformers["exact"] == is_exact and "transformers 5" in transformers["note"]
    assert not llama_cpp["exact"] and "no EOS token" in llama_cpp["note"]


def awkward_documents(count):
    """Without the two characters for which docs/serving.md lists a difference."""
    choice, parts = Random(0), [part for part in AWKWARD if part not in ("▁", "'ſ")]
    return ["".join(choice.choices([*parts, "कि", " the"], k=8)) for _ in range(count)]


@pytest.mark.llama
@pytest.mark.parametrize("name", ["pa", "sp_bpe", "extend_bpe"])
def test_joined_texts_get_the_ids_that_they_get_alone(cli, trained, name):
    cli(*export(trained(name)))
    tokenizer = tokgate.load(trained(name))
    program = LlamaCpp(Path("v.gguf"), tokenizer)
    texts = ["", " a ", "<eos>", "a<eos><eos> b", "<", "eos>", "\n", "\\n\0"]
    alone = [program.encode([text])[0] for text in texts]
    assert program.encode(texts) == alone == tokenizer.encode_batch(texts, allowed_special="all")
    assert program.prompt_frame() == [1]


@pytest.mark.llama
def test_verify_finds_another_tokenizer_and_a_damaged_file(cli, refused, served, trained):
    verify = "verify", "--tokenizer", served, "--against", "v.gguf"
    cli(*export(trained("pa")))
    assert "llama.cpp gives other ids" in cli(*verify, status=1).out
    Path("v.gguf").write_bytes(Path("v.gguf").read_bytes()[:2000])
    assert "llama-tokenize failed on v.gguf" in refused(*verify)


@pytest.mark.llama
def test_o200k_is_exported_only_if_llama_cpp_confirms_it(cli, refused, tmp_path):
    former = "--split", "o200k", "--no-whole-characters"
    for name, line in ("plain", "the cat sat on the mat"), ("marks", "यह किताब मेरी है"):
        text = write_lines(tmp_path / f"{name}.txt", [line])
        cli(
            "train",
            "bpe",
            *former,
            "--vocab-size",
            270,
            "--input",
            text,
            "--output",
            name,
        )
    assert "gives other ids" in refused(*export("marks"))
    assert "run `tokgate verify` on your own text" in cli(*export("plain")).err


@pytest.fixture(scope="module")
def real_text(tmp_path_factory):
    """NTREX's 128 languages, code and awkward strings."""
    folder = tmp_path_factory.mktemp("real")
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    code = [path.read_text(errors="replace")[:5000] for path in files] + programs(20, 0)
    news = [line for p in NTREX.glob("eval/*.txt") for line in p.read_text().splitlines()[:100]]
    texts = {"news": news, "code": code, "awkward": [*awkward_documents(2000), *HARD_CASES]}
    return {name: [text for text in each if text] for name, each in texts.items()}, folder


def assert_served_exactly(cli, tokenizer, real_text):
    texts, folder = real_text
    known = GgufVocabulary(tokgate.load(tokenizer)).differences
    for name, each in texts.items():
        usual = [text for text in each if not any(kind.applies(text) for kind in known)]
        assert len(usual) > len(each) * (0.3 if name == "awkward" else 0.9)
        write_documents(folder / f"{name}.jsonl", usual)
    cli(*export(tokenizer))
    cli("verify", "--tokenizer", tokenizer, "--against", "v.gguf", "--input", *folder.iterdir())


EXACT = {
    r.pre: (p, r) for p, routes in BYTE_LEVEL_ROUTES.items() for r in routes if not r.why_unproven
}


@pytest.fixture(scope="module")
def unsplit(tmp_path_factory, real_text):
    """Merges that cross every kind of boundary, so that any other pre-tokenizer changes ids."""
    from tokgate.cli.app import run

    folder = tmp_path_factory.mktemp("unsplit")
    texts = [text for each in real_text[0].values() for text in each[::7]]
    flags = ["--split", "none", "--documents", "--vocab-size", "8000", "--output", f"{folder}/t"]
    assert not run(
        ["train", "bpe", *flags, "--input", str(write_documents(folder / "a.jsonl", texts))]
    )
    return folder / "t"


@pytest.mark.llama
@pytest.mark.shared
@pytest.mark.parametrize("name", EXACT)
def test_each_byte_level_route_is_exact(cli, tmp_path, unsplit, real_text, name):
    patterns, route = EXACT[name]
    parts = {"pre_tokenizer": splitting(*patterns), "model": {"ignore_merges": route.ignore_merges}}
    assert_served_exactly(cli, changed(unsplit, tmp_path / "t", **parts), real_text)
    assert keys_of("v.gguf")["tokenizer.ggml.pre"] == name


@pytest.mark.llama
@pytest.mark.shared
@pytest.mark.parametrize(
    "name",
    [
        *["sp_bpe", "llama2 file", "mistral file", "llama_spm"],
        *(pytest.param(name, marks=pytest.mark.long) for name in ("mistral_spm", "llama3")),
        *(pytest.param(name, marks=pytest.mark.hub) for name in ("smollm2", "pythia", "roberta")),
    ],
)
def test_real_tokenizers_keep_their_ids(cli, tmp_path, real_text, name):
    if name == "sp_bpe":
        files = [NTREX / f"train/{language}.txt" for language in ("eng", "hin", "zho-CN")]
        cli("train", "sp_bpe", "--vocab-size", 8000, "--input", *files, "--output", "t")
    files = {"sp_bpe": "t", "llama2 file": LLAMA2, "mistral file": MISTRAL}
    tokenizer = files.get(name) or model_folder(name, tmp_path / "model")
    assert_served_exactly(cli, os.fspath(tokenizer), real_text)
