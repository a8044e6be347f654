import base64
import json

import pytest

import tokgate
from sampletext import AWKWARD, read_lines, write_lines
from test_tokenizer import CONVERSATION
from tokgate.tokenizer.formats.components import added_token, bpe_document
from trainers import NTREX, NTREX_STUDY, regex_bpe_file, train_flavor

pytestmark = pytest.mark.interface

EXPORTED = ["unigram", "sp_bpe", "extend", "extend_bpe", "bpe", "pa", "whitespace", "nfkc"]
EXPORTED += ["native", "pa_unigram", "extend_native", "native_nfkc"]


@pytest.fixture(scope="module")
def texts(text):
    lines = [line for path in sorted(text.glob("eval/*")) for line in read_lines(path)]
    return [
        *lines,
        "",
        " a  b\n\tc ",
        *(f"a{atom} b" for atom in AWKWARD if "<" not in atom and atom != "▁"),
    ]


def tiktoken_encoding(path):
    import tiktoken

    ranks = {base64.b64decode(token): int(rank) for token, rank in map(str.split, read_lines(path))}
    return tiktoken.Encoding(
        "t", mergeable_ranks=ranks, **json.loads(path.with_name(path.name + ".json").read_text())
    )


@pytest.mark.parametrize("name", ["bpe", "pa", "none", "regex"])
def test_tiktoken(cli, tmp_path, trained, texts, name):
    cli("export", "--tokenizer", trained(name), "--format", "tiktoken", "--output", "t.tiktoken")
    theirs = tiktoken_encoding(tmp_path / "t.tiktoken")
    assert theirs.encode_ordinary_batch(texts) == tokgate.load(trained(name)).encode_batch(texts)
    assert theirs.encode("<user>", allowed_special="all") == [4]


@pytest.mark.parametrize("name", ["bpe", "pa", "none", "regex"])
def test_regex_bpe(cli, refused, tmp_path, trained, texts, name):
    command = ["export", "--format", "regex-bpe", "--tokenizer"]
    assert "--renumber" in refused(*command, trained(name), "--output", "t.json")
    cli(*command, trained(name), "--output", "t.json", "--renumber")
    new_id = json.loads((tmp_path / "t.ids.json").read_text())
    old = tokgate.load(trained(name)).encode_batch(texts, add_special_tokens=True)
    new = tokgate.load("t.json").encode_batch(texts, add_special_tokens=True)
    assert new == [[new_id[str(i)] for i in ids] for ids in old]
    cli(*command, "t.json", "--output", "again.json")
    assert (tmp_path / "again.json").read_bytes() == (tmp_path / "t.json").read_bytes()


def test_what_cannot_be_exported(refused, trained):
    for name, target in (
        ("unigram", "tiktoken"),
        ("whitespace", "regex-bpe"),
        ("tags", "transformers"),
    ):
        assert "only" in refused(
            "export", "--tokenizer", trained(name), "--format", target, "--output", "t"
        )
    own = trained("bpe")
    assert "overwrite" in refused(
        "export", "--tokenizer", own, "--format", "transformers", "--output", own
    )


def write_bpe(path, split="none", **changes):
    path.write_text(json.dumps(bpe_document([], [("a", "b")], split) | changes))
    return path


def test_a_pattern_that_skips_whitespace_exports_without_loss(cli, tmp_path):
    ours = tokgate.load(write_bpe(tmp_path / "own.json", r"regex:\w+|[^\w\s]+"))
    command, text = ["export", "--tokenizer", "own.json", "--format"], "ab,  b\n"
    cli(*command, "tiktoken", "--output", "t.tiktoken")
    assert tiktoken_encoding(tmp_path / "t.tiktoken").encode(text) == ours.encode(text)
    cli(*command, "regex-bpe", "--output", "t.json", "--renumber")
    exported = tokgate.load("t.json")
    assert exported.decode(exported.encode(text)) == text


@pytest.mark.parametrize("target", ["tiktoken", "regex-bpe"])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"split": r"regex:\w*"}, "can match the empty string"),
        ({"added_tokens": [added_token("<w>", 257, special=False)]}, "id 257, b'<w>', is not"),
        ({"added_tokens": [added_token("!", 0)]}, "token '!' is also a byte"),
    ],
)
def test_an_export_that_would_change_ids_is_refused(refused, tmp_path, target, change, message):
    path = write_bpe(tmp_path / "own.json", **change)
    assert message in refused("export", "--tokenizer", path, "--format", target, "--output", "t")


def test_a_special_of_one_byte_does_not_replace_that_byte(cli, tmp_path):
    regex_bpe_file(tmp_path / "own.json", specials={"\0": 256})
    cli("export", "--tokenizer", "own.json", "--format", "tiktoken", "--output", "t.tiktoken")
    assert tiktoken_encoding(tmp_path / "t.tiktoken").encode_ordinary("\0") == [0]


def test_another_tokenizers_template_cannot_overrule_ours(refused, tmp_path, trained):
    write_lines(tmp_path / "checkpoint/chat_template.jinja", ["theirs"])
    assert "chat_template.jinja would override" in refused(
        "export",
        "--tokenizer",
        trained("bpe"),
        "--format",
        "transformers",
        "--output",
        "checkpoint",
    )


@pytest.mark.parametrize("name", EXPORTED)
def test_an_exported_folder_loads_here_too(cli, trained, text, name):
    cli("export", "--tokenizer", trained(name), "--format", "transformers", "--output", "hf")
    ours, exported = tokgate.load(trained(name)), tokgate.load("hf")
    lines = read_lines(text / "eval/ar.txt")
    assert exported.encode_batch(lines, True) == ours.encode_batch(lines, True)
    assert not {2, 4} & set(exported.encode("<eos><user>"))


def in_transformers(cli, folder):
    from transformers import AutoTokenizer

    cli("export", "--tokenizer", folder, "--format", "transformers", "--output", "hf")
    return tokgate.load(folder), AutoTokenizer.from_pretrained("./hf")


@pytest.mark.peers
@pytest.mark.parametrize("name", EXPORTED)
def test_transformers(cli, trained, texts, name):
    ours, theirs = in_transformers(cli, trained(name))
    assert (len(theirs), theirs.bos_token_id, theirs.pad_token_id) == (ours.vocab_size, 1, 3)
    if ours.lossless:
        ids = [[1, *each] for each in ours.encode_batch(texts)]
        assert theirs(texts)["input_ids"] == ids
        assert theirs.batch_decode(ids, skip_special_tokens=True) == texts
    chat = [CONVERSATION[0], {"role": "user", "content": "the ask"}, CONVERSATION[2]]
    found = theirs.apply_chat_template(chat, return_dict=True, return_assistant_tokens_mask=True)
    expected = ours.apply_chat_template(chat, return_assistant_mask=True)
    assert (found["input_ids"], found["assistant_masks"]) == expected
    with pytest.raises(Exception, match="holds the special token"):
        theirs.apply_chat_template(CONVERSATION)


@pytest.mark.peers
@pytest.mark.shared
@pytest.mark.parametrize("name", ["unigram", "native", "sp_bpe", "extend", "bpe", "pa"])
@pytest.mark.long
def test_all_of_ntrex(cli, tmp_path, name):
    """Unigram cuts with equal scores may come in another order; see docs/other-tokenizers.md."""
    folder = train_flavor(name, NTREX, tmp_path, NTREX_STUDY, 8192)
    ours, theirs = in_transformers(cli, folder)
    lines = [line for path in sorted(NTREX.glob("eval/*")) for line in read_lines(path)]
    expected = ours.encode_batch(lines)
    pairs = zip(expected, theirs(lines, add_special_tokens=False)["input_ids"], strict=True)
    differing = [(one, other) for one, other in pairs if one != other]
    print(f"{name}: {len(differing)} of {len(lines)} differ")
    assert len(differing) <= (len(lines) / 1000 if name in ("unigram", "native", "extend") else 0)
    assert all(sorted(one) == sorted(other) for one, other in differing)
    if name in ("bpe", "pa"):
        cli("export", "--tokenizer", folder, "--format", "tiktoken", "--output", "t.tiktoken")
        assert (
            list(map(tiktoken_encoding(tmp_path / "t.tiktoken").encode_ordinary, lines)) == expected
        )


@pytest.mark.peers
def test_a_special_token_outside_ascii_decodes_whole(cli, tmp_path):
    (tmp_path / "own.json").write_text(json.dumps(bpe_document(["<français>"], [], "gpt2")))
    ours, theirs = in_transformers(cli, "own.json")
    assert theirs.decode([0, *ours.encode("ç")]) == "<français>ç"
    assert tokgate.load("hf").lossless


@pytest.mark.peers
def test_text_never_becomes_a_control_or_byte_piece(cli, trained):
    ours, theirs = in_transformers(cli, trained("unigram"))
    assert b"<" not in [p for i, p in enumerate(ours.pieces) if not ours.is_fallback_byte(i)]
    for text in "byte <0x41> here", "a<eos>b", "<<unk><0xE4>":
        found = theirs(text, add_special_tokens=False, split_special_tokens=True)
        assert found["input_ids"] == ours.encode(text)
