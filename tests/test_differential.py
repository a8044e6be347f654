"""tokgate beside the library that each tokenizer comes from, and each export beside its original.

A difference passes only with its cause. With NTREX_EVERY=1 and `-s`, the run prints the rates that
docs/other-tokenizers.md gives.
"""

import base64
import json
import os
import re
import shutil
from functools import cache
from random import Random

import pytest
import tokenizers

import tokgate
from real_tokenizers import FOLDERS, HUB, LLAMA2, LLAMA3, MISTRAL, model_folder
from sampletext import read_lines
from tokgate.tokenizer.formats.byte_level import LLAMA3_PATTERN
from tokgate.tokenizer.importing.hub import locate
from trainers import FLAVORS, NTREX, T5, XLMR

pytestmark = [pytest.mark.shared, pytest.mark.hub]

ATOMS = [
    " ", " ", "  ", " " * 17, "\n", "\t", "a", "the", " word", "12", "é", "e\u0301", "地震",
    "😀", "▁", "<", ">", "None", "<0x41>", "<0xE4>", "[REFERENCE_DOC_1]",
]  # fmt: skip
CHAT = [
    {"role": "user", "content": "Wie spät ist es? 地震"},
    {"role": "assistant", "content": " 12:30"},
]
BARE = ["llama2", "mistral", "llama3", "t5", "xlmr", "gpt2", "roberta", "bert"]
OURS = [name for name in FLAVORS if name != "tags"]  # which has no other library


@cache
def ntrex():
    lines = [line for path in sorted(NTREX.glob("eval/*")) for line in read_lines(path)]
    return lines[:: int(os.environ.get("NTREX_EVERY", "100"))]


def hard_strings(tokenizer):
    specials = list(tokenizer.special_tokens)
    added = getattr(tokenizer, "document", {}).get("added_tokens", [])
    plain = [token["content"] for token in added if not token["special"]]
    atoms, random = [*ATOMS, *specials[:4], *specials[-3:], *plain[:2], *plain[-2:]], Random(14)
    return ["".join(random.choices(atoms, k=random.randint(1, 6))) for _ in range(500)]


class Comparison:
    def __init__(self, name, tokenizer):
        self.name, self.tokenizer = name, tokenizer
        self.texts = {"NTREX": ntrex(), "hard": hard_strings(tokenizer)}

    def check(self, what, one, other, cause=lambda text, one, other: False):
        """`one` and `other` take a list of texts."""
        for kind, texts in self.texts.items():
            rows = zip(texts, one(texts), other(texts), strict=True)
            if differing := [row for row in rows if row[1] != row[2]]:
                print(f"\n{self.name}, {what}: {len(differing)} of {len(texts)} {kind}")
            assert not [row for row in differing if not cause(*row)][:3], what
            assert len(differing) <= len(texts) * (0.02 if kind == "NTREX" else 0.7)

    def ids(self, allowed="none"):
        return lambda texts: self.tokenizer.encode_batch(texts, allowed_special=allowed)

    def decoding(self, theirs, allowed="all", cause=lambda *row: False):
        for skip in True, False:

            def by(decode, skip=skip):
                return lambda texts: [decode(ids, skip) for ids in self.ids(allowed)(texts)]

            self.check("decoding", by(self.tokenizer.decode), by(theirs), cause)

    def text_became_a_marker(self, text, ours, theirs):
        """The library's own vocabulary matched a special token's or a byte's name."""
        tokenizer = self.tokenizer
        spelt = {index for name, index in tokenizer.special_tokens.items() if name in text}
        return any(
            (index in spelt and index not in ours)
            or ("<0x" in text and tokenizer.is_fallback_byte(index) and index not in ours)
            or index == tokenizer.unk_token_id in spelt
            for index in theirs
        )


def library(path):
    """A tokenizer.json in tokenizers 0.23 or 1.x: encoding with and without specials, decoding."""
    loaded = tokenizers.Tokenizer.from_str(
        json.dumps(json.loads(path.read_bytes()) | {"truncation": None, "padding": None})
    )
    compiled = loaded.compile() if hasattr(loaded, "compile") else None

    def encode(texts, as_text=False, marked=False):
        if compiled:
            flags = {"add_special_tokens": marked, "encode_special_tokens": as_text}
            return [list(compiled.encode(text, **flags).ids) for text in texts]
        loaded.encode_special_tokens = as_text
        return [found.ids for found in loaded.encode_batch_fast(texts, add_special_tokens=marked)]

    return encode, lambda ids, skip: (compiled or loaded).decode(ids, skip_special_tokens=skip)


def beside_tokenizers(compare, path):
    encode, decode = library(path)
    compare.check("ids", compare.ids("all"), encode)
    compare.check(
        "plain ids", compare.ids(), lambda texts: encode(texts, True), compare.text_became_a_marker
    )
    if compare.name == "whitespace":  # one space a part, of which tokenizers 1.x keeps the first
        compare.decoding(
            lambda ids, skip: decode(ids, skip).removeprefix(" "),
            cause=lambda text, ours, theirs: ours.replace(" ", "") == theirs.replace(" ", ""),
        )
    else:
        compare.decoding(decode)
    [marked], [bare] = encode(["a"], marked=True), encode(["a"])
    before, after = compare.tokenizer.frame
    assert marked in (bare, before + bare, bare + after, before + bare + after)


def beside_sentencepiece(compare, path):
    from sentencepiece import SentencePieceProcessor

    ours, theirs = compare.tokenizer, SentencePieceProcessor(model_file=str(path))
    compare.check("ids", compare.ids(), theirs.encode, lambda text, *ids: "▁" in text)
    compare.check(
        "decoding",
        lambda texts: [ours.decode(ids, False) for ids in theirs.encode(texts)],
        lambda texts: [t.replace(" ⁇ ", "<unk>") for t in theirs.decode(theirs.encode(texts))],
    )
    for role in "bos", "eos", "pad", "unk":
        assert getattr(theirs, f"{role}_id")() in (getattr(ours, f"{role}_token_id"), -1)
    assert ours.vocab_size == len(theirs)


def beside_tiktoken(compare, path):
    import tiktoken

    ranks = {base64.b64decode(token): int(rank) for token, rank in map(str.split, read_lines(path))}
    specials = compare.tokenizer.special_tokens
    theirs = tiktoken.Encoding(
        "t", pat_str=LLAMA3_PATTERN, mergeable_ranks=ranks, special_tokens=specials
    )
    compare.check("plain ids", compare.ids(), theirs.encode_ordinary_batch)
    compare.check(
        "ids", compare.ids("all"), lambda t: theirs.encode_batch(t, allowed_special="all")
    )
    compare.decoding(
        lambda ids, skip: theirs.decode([i for i in ids if not (skip and i in specials.values())])
    )


def bare_file(name, folder):
    if name == "llama3":
        specials = {"<|begin_of_text|>": 128000, "<|end_of_text|>": 128001, "<|eot_id|>": 128009}
        settings = {"pat_str": "llama3", "special_tokens": specials}
        (folder / "ranks.model.json").write_text(json.dumps(settings))
        return shutil.copyfile(LLAMA3, folder / "ranks.model")
    files = {"llama2": LLAMA2, "mistral": MISTRAL, "t5": T5, "xlmr": XLMR}
    return locate(str(files.get(name) or f"{HUB[name]}/tokenizer.json"))[0]


def file_of(name, folder, trained):
    if name in BARE:
        return bare_file(name, folder)
    return trained(name) / tokgate.load(trained(name)).stored.model_file


@pytest.mark.interface
@pytest.mark.parametrize("name", [*BARE, *OURS])
def test_a_file_means_what_its_library_does(tmp_path, trained, name):
    path = file_of(name, tmp_path, trained)
    compare = Comparison(name, tokgate.load(path))
    if name == "llama3":
        beside_tiktoken(compare, path)
    else:
        (beside_tokenizers if path.suffix == ".json" else beside_sentencepiece)(compare, path)


def exported(cli, origin):
    from transformers import AutoTokenizer

    cli("export", "--tokenizer", origin, "--format", "transformers", "--output", "export")
    return AutoTokenizer.from_pretrained("./export")


def in_transformers(theirs, **options):
    return lambda texts: theirs(texts, **options)["input_ids"]


@pytest.mark.peers
@pytest.mark.parametrize("name", [*BARE, *OURS])
def test_a_files_export_has_its_ids(cli, tmp_path, trained, name):
    path = file_of(name, tmp_path, trained)
    ours, theirs = tokgate.load(path), exported(cli, path)
    compare = Comparison(f"export of {name}", ours)
    is_json = path.suffix == ".json"

    def cause(text, one, other):
        if is_json:
            return compare.text_became_a_marker(text, one, other)
        is_a_tie = sorted(one) == sorted(other)
        normalised = "normalises" in (ours.lossy_reason or "") and not text.isascii()
        return name != "llama3" and ("▁" in text or is_a_tie or normalised)

    plain = in_transformers(theirs, add_special_tokens=False, split_special_tokens=True)
    compare.check("ids", compare.ids(), plain, cause)
    if ours.lossless:
        texts = [text for text in compare.texts["hard"] if "▁" not in text]
        assert theirs.batch_decode(plain(texts)) == texts
    assert len(theirs) == len([piece for piece in ours.pieces if piece is not None])
    for role in "bos", "eos", "pad", "unk":
        assert getattr(theirs, f"{role}_token_id") == getattr(ours, f"{role}_token_id")
    if is_json and name in BARE:
        encode, _ = library(path)
        compare.check("marked ids", in_transformers(theirs), lambda t: encode(t, marked=True))


# Where transformers 5 departs from the files, and `load` warns of it.
CLASS_DIFFERENCES = {"smollm2": r"\s\s\d|\s[^\x00-\x7f]", "llama_spm": "[ ▁][ ▁]"}


@pytest.mark.peers
@pytest.mark.parametrize("name", FOLDERS)
def test_a_folder_means_what_transformers_does(cli, tmp_path, name):
    from transformers import AutoTokenizer

    folder = model_folder(name, tmp_path / "model")
    ours, theirs = tokgate.load(folder), AutoTokenizer.from_pretrained(folder)
    export, compare = exported(cli, folder), Comparison(name, ours)
    assert bool(ours.warnings) == (name in CLASS_DIFFERENCES)

    def by_class(text, one, other):
        return name in CLASS_DIFFERENCES and re.search(CLASS_DIFFERENCES[name], text)

    def cause(*row):
        return by_class(*row) or compare.text_became_a_marker(*row)

    def beside_user_defined(*row):
        return by_class(*row) or (name.startswith("mistral") and compare.text_became_a_marker(*row))

    bare = {"add_special_tokens": False}
    compare.check("ids", compare.ids("all"), in_transformers(theirs, **bare), beside_user_defined)
    plain = in_transformers(theirs, **bare, split_special_tokens=True)
    compare.check("plain ids", compare.ids(), plain, cause)
    compare.decoding(theirs.backend_tokenizer.decode)
    assert ours.vocab_size == len(theirs)
    for role in "bos", "eos", "pad", "unk":
        assert getattr(theirs, f"{role}_token_id") in (getattr(ours, f"{role}_token_id"), None)
    assert set(theirs.all_special_ids) <= {*ours.special_names, *theirs.added_tokens_decoder}

    def pairs(tokenizer):
        return lambda texts: [dict(tokenizer(text, texts[0])) for text in texts]

    def merge_order(*row):
        return name != "smollm2" and beside_user_defined(*row)

    compare.check("export", in_transformers(export), in_transformers(theirs), merge_order)
    compare.texts = {"NTREX": ntrex()[:20]}
    compare.check("pairs", pairs(export), pairs(theirs))
    for setting in "special_tokens_map", "model_max_length", "chat_template", "padding_side":
        assert getattr(export, setting) == getattr(theirs, setting)
    assert export.backend_tokenizer.truncation is None
    ids = theirs(ntrex()[:20])["input_ids"]
    for skip in True, False:
        assert export.batch_decode(ids, skip) == theirs.batch_decode(ids, skip)
    if theirs.chat_template:
        assert export.apply_chat_template(CHAT) == theirs.apply_chat_template(CHAT)
    again = tokgate.load("export")
    assert (again.roles, again.frame) == (ours.roles, ours.frame)
    assert again.encode_batch(ntrex()[:20]) == ours.encode_batch(ntrex()[:20])


@pytest.mark.peers
def test_the_classes_are_those_of_transformers():
    import inspect

    import transformers
    from transformers.models.auto.tokenization_auto import (
        MODELS_WITH_INCORRECT_HUB_TOKENIZER_CLASS as OVERRULING,
    )
    from transformers.models.auto.tokenization_auto import TOKENIZER_MAPPING_NAMES as BY_TYPE

    from tokgate.tokenizer.importing import tokenizer_classes

    for name, facts in tokenizer_classes.CLASSES.items():
        theirs = getattr(transformers, name)
        assert set(facts.model_types.split()) == {t for t in BY_TYPE if BY_TYPE[t] == name}
        assert facts.type_ids == ("token_type_ids" in theirs.model_input_names)
        if name != "DistilBertTokenizer":  # it passes all on to BERT's
            defaults = inspect.signature(theirs.__init__).parameters
            named = {k[:-6]: v.default for k, v in defaults.items() if k.endswith("_token")}
            assert facts.tokens == {role: text for role, text in named.items() if text}
    generic = {each for each in BY_TYPE if str(BY_TYPE[each]).endswith("Backend")}
    assert set(tokenizer_classes.ALWAYS_GENERIC.split()) == generic
    assert {each: BY_TYPE[each] for each in OVERRULING - generic} == tokenizer_classes.FORCED
    assert BY_TYPE.keys().isdisjoint(tokenizer_classes.GENERIC_BY_DEFAULT.split())
