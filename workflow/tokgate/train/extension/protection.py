"""Protected text, whose tokenization must not change: finding all of it, and checking it."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import regex
from jinja2 import Environment, TemplateSyntaxError

from tokgate.errors import TokgateError
from tokgate.settings.source import Reading
from tokgate.text.documents import no_text, read_documents
from tokgate.text.files import TextFile, local_file
from tokgate.tokenizer.base import Tokenizer
from tokgate.tokenizer.exporting.transformers import in_transformers_5
from tokgate.tokenizer.formats.tokenizer_json import JsonTokenizer
from tokgate.tokenizer.importing.side_files import SideFiles

ROLES = ("system", "user", "assistant")


@contextmanager
def files_to_protect(tokenizer: Tokenizer, protect: Sequence[TextFile]) -> Iterator[list[TextFile]]:
    """Yield the files in `protect`, plus a temporary file of other text to protect.

    That file has the chat template's literal text, and the parts of protected texts that lie
    between special tokens. transformers splits a text at each special token, so what follows one
    can start a new word.
    """
    specials = regex.compile(r"\L<names>|(?!)", names=list(tokenizer.special_tokens) or ["\0"])
    texts = set(_template_texts(tokenizer))
    found = False
    for batch in read_documents(protect, warn=False):
        found = True
        texts.update(filter(specials.search, batch))
    if protect and not found:
        raise no_text(protect)
    texts.update([part for text in texts for part in specials.split(text)])
    records = [json.dumps({"text": text}) + "\n" for text in sorted(texts) if text.strip()]
    with TemporaryDirectory() as scratch:
        path = Path(scratch, "the chat template and the text around special tokens.jsonl")
        path.write_text("".join(records))
        yield [*protect, *([local_file(path, Reading())] if records else [])]


def _template_texts(tokenizer: Tokenizer) -> Iterator[str]:
    """Yield the role names and the chat template's literal text, which every prompt contains.

    The template is only lexed, and never run.
    """
    for template in SideFiles(tokenizer.stored).chat_templates.values():
        yield from ROLES
        with suppress(TemplateSyntaxError):  # transformers could not use it either
            tokens = Environment().lexer.tokenize(template)
            yield from (token.value for token in tokens if token.type in ("data", "string"))


def require_same_ids(
    old: JsonTokenizer,
    new: JsonTokenizer,
    protect: Sequence[TextFile],
    cause: str,
    kept: Sequence[int] | None = None,
) -> None:
    """Raise `TokgateError`, naming the `cause`, if a protected text is tokenized differently.

    `kept` lists the old id of each new id after pruning. Texts are compared with special tokens'
    strings as plain text and as special tokens, and also as transformers 5 tokenizes them.
    """
    if not protect:
        return
    views = {"": (old, new)}
    if other := in_transformers_5(old):
        views[" in transformers 5"] = other, in_transformers_5(new) or new
    old_id, specials = dict(enumerate(kept or range(old.vocab_size))), frozenset(old.special_tokens)
    for file, (where, both) in product(protect, views.items()):
        for texts in read_documents([file], warn=False):
            for allowed in frozenset(), specials:
                before, after = (each.encode_batch(texts, False, allowed) for each in both)
                for text, ids, new_ids in zip(texts, before, after, strict=True):
                    if ids != [*map(old_id.get, new_ids)]:
                        raise TokgateError(
                            f"{file.path} {cause} changes the tokenization of {text[:60]!r}"
                            f"{where}; nothing was written"
                        )
