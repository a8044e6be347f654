"""Converting tiktoken ranks, tekken.json, and vocab.json with merges.txt, to a tokenizer.json."""

import base64
import binascii
import re
from typing import Any

import regex
from pydantic import Base64Bytes, Field

from tokgate.errors import TokgateError
from tokgate.settings.fields import Model, validate
from tokgate.tokenizer.formats.byte_level import (
    ALIASES,
    NAMED_PATTERNS,
    alias,
    last_merge,
    unalias,
)
from tokgate.tokenizer.formats.components import (
    added_token,
    bpe_model,
    byte_level_document,
    steps,
    template_processor,
)
from tokgate.tokenizer.importing.side_files import Lenient, SideFiles
from tokgate.tokenizer.importing.tokenizer_classes import TokenizerClass
from tokgate.tokenizer.roles import ROLE_PIECES
from tokgate.tokenizer.stored import MAX_IDS, TEKKEN, TokenId, TokenizerFiles

# One regex atom (an escape, class or character), and any possessive repeat like `{1,3}+` after it.
_ATOM = re.compile(r"(\\[pPx]\{[^}]*\}|\\.|\[\^?\]?(?:\\.|[^\]])*\]|.)(\{[\d,]+\}\+)?", re.DOTALL)
# The special tokens of the older tekken.json files, which do not list them.
_FIRST_TEKKEN_SPECIALS = (
    "<unk> <s> </s> [INST] [/INST] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS] [TOOL_RESULTS] "
    "[/TOOL_RESULTS] [TOOL_CALLS] [IMG] <pad> [IMG_BREAK] [IMG_END] [PREFIX] [MIDDLE] [SUFFIX] "
    "[SYSTEM_PROMPT] [/SYSTEM_PROMPT] [TOOL_CONTENT]"
)
_EVERY_KIND = "aB\u0301中 1² \t\r\n\n\0.€_😀\u200d\u3000\ue000 "


class _RankSettings(Model):
    pat_str: str
    special_tokens: dict[str, TokenId] = Field(default_factory=dict)
    name: str | None = None


class _TekkenConfig(Lenient):
    pattern: str
    default_vocab_size: TokenId
    default_num_special_tokens: TokenId


class _TekkenPiece(Lenient):
    rank: TokenId
    token_bytes: Base64Bytes


class _TekkenSpecial(Lenient):
    rank: TokenId
    token_str: str


class _Tekken(Lenient):
    config: _TekkenConfig
    vocab: list[_TekkenPiece]
    special_tokens: list[_TekkenSpecial] | None = None


class _Vocab(Model):
    pieces: dict[str, TokenId]


def from_ranks(stored: TokenizerFiles, side: SideFiles) -> tuple[dict[str, Any], list[str]]:
    """Convert a tiktoken rank file to a tokenizer.json, and return it with any warnings."""
    settings, where = _rank_settings(stored, side)
    pattern = NAMED_PATTERNS.get(settings.pat_str, settings.pat_str)
    try:
        matched = "".join(match[0] for match in regex.finditer(pattern, _EVERY_KIND))
    except regex.error as error:
        raise TokgateError(f"{where}: pat_str: {error}") from None
    if not matched:
        raise TokgateError(
            f"{where}: pat_str {pattern!r} matches no text; "
            f"give a pattern, or one of {', '.join(NAMED_PATTERNS)}"
        )
    vocab = _read_ranks(stored)
    document = _from_ranked_pieces(vocab, pattern, where)
    document["added_tokens"] = _keeping_ids(vocab, settings.special_tokens, side, where)
    dropping = (
        f"tiktoken drops the text that the pattern in {where} does not match; tokgate keeps it"
    )
    return document, ([dropping] if matched != _EVERY_KIND else [])


def _from_ranked_pieces(vocab: dict[str, int], pattern: str, where: str) -> dict[str, Any]:
    merges = [pair for piece in vocab if (pair := last_merge(piece, vocab))]
    # tiktoken looks a whole word up before it merges.
    model = bpe_model(vocab, merges, ignore_merges=len(merges) < len(vocab) - 256)
    return byte_level_document(model, _in_library_syntax(pattern, where))


def from_tekken(stored: TokenizerFiles, side: SideFiles) -> tuple[dict[str, Any], list[str]]:
    """Convert Mistral's tekken.json, whose ranks follow a block of special tokens."""
    where = stored.where(TEKKEN)
    file = validate(_Tekken, stored.json(TEKKEN), where)
    first, size = file.config.default_num_special_tokens, file.config.default_vocab_size
    ranked = file.vocab[: size - first]
    vocab = {alias(each.token_bytes): each.rank + first for each in ranked}
    if list(vocab.values()) != list(range(first, size)):
        raise TokgateError(f"{where}: vocab must list {size - first} distinct tokens, by rank")
    listed = {each.rank: each.token_str for each in file.special_tokens or ()}
    names = listed or dict(enumerate(_FIRST_TEKKEN_SPECIALS.split()))
    specials = {names.get(index, f"<SPECIAL_{index}>"): index for index in range(first)}
    document = _from_ranked_pieces(vocab, file.config.pattern, where)
    document["added_tokens"] = _keeping_ids(vocab, specials, side, where)
    if "<s>" in specials:
        bos = {"bos": ("<s>", specials["<s>"])}
        document["post_processor"] = template_processor("bos A", "bos A bos B", bos)
    return document, []


def tiktoken_arguments(stored: TokenizerFiles) -> dict[str, Any]:
    """Return the arguments with which `tiktoken.Encoding` runs a rank file."""
    settings, _ = _rank_settings(stored, SideFiles(stored))
    return {
        "pat_str": NAMED_PATTERNS.get(settings.pat_str, settings.pat_str),
        "mergeable_ranks": {unalias(text): rank for text, rank in _read_ranks(stored).items()},
        "special_tokens": settings.special_tokens,
    }


def _rank_settings(stored: TokenizerFiles, side: SideFiles) -> tuple[_RankSettings, str]:
    name = f"{stored.model_file}.json"
    where = f"{stored.origin}/{name}" if stored.is_folder else f"{stored.origin}.json"
    if name in stored.files:
        return validate(_RankSettings, stored.json(name, where), where), where
    if side.settings and "auto_map" not in side.settings:
        return _RankSettings(pat_str="llama3"), stored.origin  # as transformers assumes
    raise TokgateError(
        f"{stored.origin} is a tiktoken rank file, which does not include the pre-tokenizer "
        f'pattern; write {{"pat_str": PATTERN, "special_tokens": {{TOKEN: ID}}}} in {where}, '
        f"where PATTERN is a regular expression or one of {', '.join(NAMED_PATTERNS)}"
    )


def _read_ranks(stored: TokenizerFiles) -> dict[str, int]:
    """Return a map from each token, written in byte aliases, to its rank, lowest rank first."""
    pieces: dict[int, str] = {}
    for number, line in enumerate(stored.text(stored.model_file).splitlines(), 1):
        if not line.strip():
            continue
        try:
            encoded, rank = line.split()
            if int(rank) in pieces or not 0 <= int(rank) < MAX_IDS:
                raise ValueError
            pieces[int(rank)] = alias(base64.b64decode(encoded, validate=True))
        except (ValueError, binascii.Error):
            raise TokgateError(
                f"{stored.origin}, line {number}: expected a base64 token followed by a unique rank"
            ) from None
    vocab = {pieces[rank]: rank for rank in sorted(pieces)}
    if len(vocab) < len(pieces) or not vocab.keys() >= set(ALIASES):
        raise TokgateError(
            f"{stored.origin}: the rank file lists a token twice, or lacks one of the 256 single "
            "bytes"
        )
    return vocab


def _keeping_ids(
    vocab: dict[str, int], specials: dict[str, int], side: SideFiles, where: str
) -> list[dict[str, Any]]:
    """Return the added tokens, inserting them into `vocab` if they would otherwise change ids.

    `tokenizers` numbers added tokens from the vocabulary's size, unless they are in the vocabulary.
    """
    tokens = side.added_tokens([added_token(text, index) for text, index in specials.items()])
    taken = set(vocab.values())
    for token in (token for token in tokens if token["id"] is not None):
        if token["id"] in taken or token["content"] in vocab or not token["content"]:
            raise TokgateError(
                f"{where}: the special token {token['content']!r} (id {token['id']}) is empty, or "
                "its text or id is already in use"
            )
        taken.add(token["id"])
    numbered = {token["content"]: token["id"] for token in tokens if token["id"] is not None}
    if list(numbered.values()) != list(range(len(vocab), len(taken))):
        vocab |= numbered
    return tokens


def _in_library_syntax(pattern: str, where: str) -> str:
    """Translate a tiktoken pattern into the regex dialect of `tokenizers`.

    In that dialect `{1,3}+` is a repeated repeat and not a possessive one, and `^` and `$` match at
    the start and end of every line.
    """

    def translate(match: re.Match[str]) -> str:
        atom, possessive = match.groups()
        if possessive and atom == ")":
            raise TokgateError(f"{where}: write `(…){possessive}` in pat_str as an atomic group")
        if possessive:
            return f"(?>{atom}{possessive[:-1]})"
        return {"^": r"\A", "$": r"\z"}.get(atom, atom)

    return _ATOM.sub(translate, pattern)


def with_class_steps(document: dict[str, Any], own: TokenizerClass) -> dict[str, Any]:
    """Return a byte-level tokenizer.json with the steps that a class of transformers 5 builds."""
    pattern = None if own.split == "gpt2" else NAMED_PATTERNS[own.split]
    built = byte_level_document({}, pattern)["pre_tokenizer"]
    if any(step.get("add_prefix_space") for step in steps(document["pre_tokenizer"])):
        [*steps(built)][-1]["add_prefix_space"] = True
    normalizer = {"type": "NFC"} if "NFC" in own.steps else None
    return document | {"normalizer": normalizer, "pre_tokenizer": built}


def from_merges(stored: TokenizerFiles, side: SideFiles) -> tuple[dict[str, Any], list[str]]:
    """Convert vocab.json and merges.txt to a tokenizer.json, and return it with any warnings."""
    where = stored.where("vocab.json")
    vocab = validate(_Vocab, {"pieces": stored.json("vocab.json")}, where).pieces
    if "merges.txt" not in stored.files:
        raise TokgateError(f"{where} needs its merges.txt beside it")
    if "Ġ" not in vocab or any(piece.endswith("</w>") for piece in vocab if len(piece) == 5):
        raise TokgateError(
            f"{where} is not a GPT-2-style byte-level BPE vocabulary; give the model's "
            "tokenizer.json instead"
        )
    merges = []
    for number, line in enumerate(stored.text("merges.txt").splitlines(), 1):
        if not line.strip() or (number == 1 and line.startswith("#version")):
            continue
        pair = line.split()
        if len(pair) != 2 or not vocab.keys() >= {*pair, "".join(pair)}:
            raise TokgateError(
                f"{stored.origin}: merges.txt, line {number}: expected two pieces of vocab.json "
                "that join to form a third"
            )
        merges.append(pair)
    document = byte_level_document(bpe_model(vocab, merges), None)
    if side.model_class:
        document = with_class_steps(document, side.model_class)
    else:
        usual = {piece for pieces in ROLE_PIECES.values() for piece in pieces} & vocab.keys()
        unmerged = sorted(usual - {"".join(pair) for pair in merges}, key=vocab.__getitem__)
        document["added_tokens"] = [added_token(piece, vocab[piece]) for piece in unmerged]
    unmade = len(vocab) - len(merges) - len(ALIASES)
    cut = (
        f"{stored.origin}: merges.txt lacks the merges of {unmade:,} pieces, so it may be truncated"
    )
    return document, ([cut] if unmade > len(merges) // 10 else [])
