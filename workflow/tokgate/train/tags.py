"""The `tags` flavor: a given vocabulary, or a corpus's commonest characters."""

from collections import Counter
from collections.abc import Sequence

from tokgate.config.tokenizers import BASE_SPECIALS, Tags
from tokgate.errors import TokgateError
from tokgate.text.documents import training_blocks
from tokgate.text.files import TextFile
from tokgate.tokenizer.loading import load
from tokgate.tokenizer.stored import Stored
from tokgate.tokenizer.tag_vocab import WHITESPACE_TAGS, vocab_files
from tokgate.tokenizer.tags import TagTokenizer
from tokgate.version import __version__


def train_tags(settings: Tags, texts: Sequence[TextFile]) -> dict[str, bytes]:
    if settings.vocab is None:
        tokens = _commonest(settings, texts)
    elif isinstance(given := load(settings.vocab), TagTokenizer):
        tokens = given.tokens
    else:
        raise TokgateError(f"vocab: {settings.vocab} is not a vocab.txt or vocab.bin")
    files = vocab_files(tokens)
    if any("\n" in token or token.endswith("\r") for token in tokens):
        del files["vocab.txt"]  # a line cannot hold these
    tokenizer = TagTokenizer(Stored(files, next(iter(files)), "the tag vocabulary"))
    return files | tokenizer.describing_files(
        flavor="tags",
        corpus=settings.corpus,
        settings=settings.model_dump(mode="json"),
        trainer={"name": "tokgate", "version": __version__},
    )


def _commonest(settings: Tags, texts: Sequence[TextFile]) -> list[str]:
    tags = list(
        dict.fromkeys([*BASE_SPECIALS, *settings.special_tokens, "<msk>", *WHITESPACE_TAGS])
    )
    counts: Counter[str] = Counter()
    for file in texts:
        for block in training_blocks(file):
            counts.update(block)
    characters = sorted(counts.keys() - WHITESPACE_TAGS.values(), key=lambda c: (-counts[c], c))
    most = len(tags) + len(characters)
    size = settings.vocab_size or min(most, 256)
    if not len(tags) < size <= most:
        raise TokgateError(f"vocab_size {size}: sizes from {len(tags) + 1} to {most} work here")
    return [*tags, *characters][:size]
