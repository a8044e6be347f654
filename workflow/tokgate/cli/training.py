"""train."""

from pathlib import Path
from typing import Any, Literal

from tokgate.atomic import require_folder
from tokgate.cli.options import DEFAULT_READING, ReadingFlags, Threads, thread_count
from tokgate.config.fields import from_flags
from tokgate.config.stages import DEFAULT_SEED
from tokgate.config.tokenizers import Bpe, ParityBpe, SentencePiece
from tokgate.errors import TokgateError
from tokgate.text.documents import training_blocks
from tokgate.tokenizer.stored import write_folder

_MODELS: dict[str, type[SentencePiece | Bpe | ParityBpe]] = {
    "unigram": SentencePiece,
    "sp_bpe": SentencePiece,
    "bpe": Bpe,
    "pa": ParityBpe,
}


def train(
    flavor: Literal["unigram", "sp_bpe", "bpe", "pa"],
    /,
    *,
    input: list[Path],
    vocab_size: int,
    output: Path,
    dev: list[Path] | None = None,
    special_tokens: list[str] | None = None,
    split: str | None = None,
    newlines: Literal["drop", "keep"] | None = None,
    min_frequency: int | None = None,
    variant: Literal["window", "base"] | None = None,
    window_size: int | None = None,
    alpha: float | None = None,
    global_merges: int | None = None,
    ratio: list[float] | None = None,
    trainer: str | None = None,
    normalization: Literal["identity", "nmt_nfkc"] | None = None,
    threads: Threads = None,
    reading: ReadingFlags = DEFAULT_READING,
) -> None:
    """Train a tokenizer on text files.

    Args:
        flavor: The algorithm.
        input: Training text. For pa, one file a language.
        vocab_size: The exact number of pieces, special tokens included.
        output: The tokenizer's folder.
        dev: pa: parallel text, one file a language, in the order of --input.
        special_tokens: Markers that follow <unk> <bos> <eos> <pad>.
        split: bpe, pa: o200k (default), gpt2, whitespace, none or regex:PATTERN.
        newlines: bpe, pa: whether a line is counted with its newline. Default: drop.
        min_frequency: bpe, pa: the rarest pair to merge. Default: 1 for bpe, 2 for pa.
        variant: pa: default window.
        window_size: pa: default 100.
        alpha: pa: default 2.
        global_merges: pa: merges to take from all languages' counts first.
        ratio: pa: a compression target for each input, in place of --dev.
        trainer: pa: an external command to run in place of the engine.
        normalization: unigram, sp_bpe: default identity, which is lossless.
    """
    model = _MODELS[flavor]
    flags: dict[str, Any] = {
        **{"split": split, "newlines": newlines, "min_frequency": min_frequency},
        **{"variant": variant, "window_size": window_size, "alpha": alpha, "ratio": ratio},
        **{"global_merges": global_merges, "trainer": trainer, "normalization": normalization},
        **{"vocab_size": vocab_size, "special_tokens": special_tokens},
    }
    for key, value in flags.items():
        if value is not None and key not in model.model_fields:
            raise TokgateError(f"--{key.replace('_', '-')} does not apply to {flavor}")
    if len(dev or []) != (len(input) if flavor == "pa" and not ratio else 0):
        raise TokgateError(
            "pa takes one --dev file for each --input file, or else --ratio; other flavors neither"
        )
    settings = from_flags(model, flavor=flavor, corpus="input", **flags)
    require_folder(output)
    files = reading.files(input)
    if isinstance(settings, SentencePiece):
        from tokgate.train.spm import train_sentencepiece

        trained = train_sentencepiece(settings, files, DEFAULT_SEED)
    else:
        from tokgate.train.bpe import train_bpe

        names = [file.language for file in files]
        names = [f"{n}-{i + 1}" if names.count(n) > 1 else n for i, n in enumerate(names)]
        texts = {name: [file] for name, file in zip(names, files, strict=True)}
        blocks = dict(zip(names, map(training_blocks, reading.files(dev or [])), strict=False))
        trained = train_bpe(settings, texts, blocks, thread_count(threads))
    write_folder(output, trained)
    print(f"{output}: {flavor}, {vocab_size} pieces")
