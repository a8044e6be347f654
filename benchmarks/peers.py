"""What people run today, one function per peer: peers.py NAME OUTPUT ARG... FILE..."""

import json
import os
import sys
import time
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

SPECIALS = ["<unk>", "<bos>", "<eos>", "<pad>"]


def lines(*paths: str) -> Iterator[str]:
    for path in paths:
        with Path(path).open(encoding="utf-8", newline="\n") as file:
            for line in file:
                yield line.removesuffix("\n").removesuffix("\r")


def batches(paths: Sequence[str]) -> Iterator[list[str]]:
    source = lines(*paths)
    while batch := list(islice(source, 10_000)):
        yield batch


def _byte_level() -> Any:
    from tokenizers import Tokenizer, models, pre_tokenizers

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    return tokenizer


def bpe(output: str, size: str, *paths: str) -> None:
    from tokenizers import pre_tokenizers, trainers

    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=int(size),
        special_tokens=SPECIALS,
        initial_alphabet=alphabet,
        show_progress=False,
    )
    tokenizer = _byte_level()
    tokenizer.train_from_iterator(batches(paths), trainer)
    tokenizer.save(output)


def tokenizer_extension(output: str, model: str, add: str, *paths: str) -> None:
    """taidopurason/tokenizer-extension: the tokenizer alone, without weights or an audit."""
    from tokenizer_extension.extension import extend_tokenizer
    from tokenizer_extension.train_vocab_extension import train_vocab_extension
    from transformers import AutoTokenizer

    base = AutoTokenizer.from_pretrained(model)
    found = train_vocab_extension(base, lines(*paths), int(add))
    extend_tokenizer(base, found["vocab"], found["merges"], int(add)).save_pretrained(output)


def parity(output: str, size: str, *paths: str) -> None:
    """The first half of `paths` is training text, and the second dev text."""
    from tokenizers import trainers

    trainer = trainers.ParityBpeTrainer(
        num_merges=int(size) - 260, variant="window", min_frequency=2
    )
    texts = [batches([path]) for path in paths]
    tokenizer = _byte_level()
    half = len(paths) // 2
    trainer.train_from_iterator(tokenizer, texts[:half], dev_iterators=texts[half:])
    tokenizer.save(output)


def gigabpe(output: str, size: str, *paths: str) -> None:
    import gigabpe

    gigabpe.train_tokenizer(
        list(paths), int(size), output=output, pretokenizer="bytelevel", special_tokens=SPECIALS
    )


def usual_script(output: str, model: str, *paths: str) -> None:
    """`encode_batch`, then a numpy array for each document."""
    import numpy as np
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(model)
    if hasattr(tokenizer, "compile"):  # in 1.x, only a compiled tokenizer encodes
        tokenizer = tokenizer.compile()
    with Path(output).open("wb") as file:
        for batch in batches(paths):
            for encoding in tokenizer.encode_batch(batch):
                file.write(np.array([1, *encoding.ids, 2], np.uint16).tobytes())


def datatrove(output: str, model: str, *paths: str) -> None:
    from datatrove.data import Document
    from datatrove.pipeline.tokens import DocumentTokenizer

    step = DocumentTokenizer(output, tokenizer_name_or_path=model, eos_token="<eos>")
    step.run(Document(text, str(number)) for number, text in enumerate(lines(*paths)))


def gigatoken(output: str, model: str, *paths: str) -> None:
    import gigatoken

    source = gigatoken.TextFileSource(list(paths), separator=b"\n")
    gigatoken.Tokenizer(model).encode_files(source)


def _documents(paths: Sequence[str]) -> list[str]:
    is_json = paths[0].endswith(".jsonl")
    return [json.loads(line)["text"] if is_json else line for line in lines(*paths) if line.strip()]


def gigatoken_timed(model: str, *paths: str) -> None:
    """Print the CPU seconds after loading, and the tokens. Mapping plain text is its quickest."""
    import awkward
    import gigatoken

    source = gigatoken.TextFileSource(list(paths), separator=b"\n")
    if paths[0].endswith(".jsonl"):
        source = [text.encode() for text in _documents(paths)]
    tokenizer = gigatoken.Tokenizer(model)
    encode = tokenizer.encode_batch if isinstance(source, list) else tokenizer.encode_files
    started = time.process_time()
    ids = encode(source)
    print(time.process_time() - started, awkward.count(ids))


def fastokens_timed(model: str, *paths: str) -> None:
    """The same for fastokens, with the call that it recommends for a corpus."""
    from fastokens._native import Tokenizer

    texts, tokenizer = _documents(paths), Tokenizer.from_file(model)
    started = time.process_time()
    ids, _ = tokenizer.encode_batch_flat(texts, split_special_tokens=True)
    print(time.process_time() - started, len(ids) // 4)


def tokgate_timed(model: str, *paths: str) -> None:
    """The same for tokgate, which starts with an empty cache of words."""
    import tokgate
    from tokgate.settings.source import Reading
    from tokgate.text.buffers import read_traced
    from tokgate.text.files import local_file
    from tokgate.text.tracing import Tracer
    from tokgate.text.utf8 import Utf8Batch

    batches = list(read_traced((local_file(Path(path), Reading()) for path in paths), Tracer()))
    tokenizer = tokgate.load(Path(model).parent)
    tokenizer.compiled_encoder.encode(Utf8Batch.of(["this loads the compiled code"]))
    started = time.process_time()
    tokens = sum(len(tokenizer.encode_utf8(batch).ids) for batch in batches)
    print(time.process_time() - started, tokens)


def chat_loop(output: str, model: str, path: str) -> None:
    """It writes only ids, since transformers gives no mask for most templates."""
    import numpy as np
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(model)
    with Path(path).open("rb") as lines, Path(output).open("wb") as file:
        for line in lines:
            ids = tokenizer.apply_chat_template(json.loads(line)["messages"], return_dict=False)
            file.write(np.array(ids, np.uint16).data)


def sentencepiece(output: str, model: str, *paths: str) -> None:
    from sentencepiece import SentencePieceProcessor

    processor = SentencePieceProcessor(model_file=model, num_threads=len(os.sched_getaffinity(0)))
    for batch in batches(paths):
        processor.encode(batch, return_type="numpy")


def replace_and_translate(output: str, direction: str, vocab: str, path: str) -> None:
    """Handles only one-byte tokens and the whitespace tags, in a tagged stream."""
    tokens = Path(vocab).read_bytes().split(b"\n")[:-1]
    tags = {token: bytes([128 + i]) for i, token in enumerate(tokens) if len(token) > 1}
    spelt = b"".join(tags.get(token, token) for token in tokens)
    ids = bytes(range(len(tokens)))
    with Path(path).open("rb") as source, Path(output).open("wb") as file:
        while block := source.read(2**20):
            if direction == "encode":
                while b"<" in block[-4:] and (more := source.read(1)):
                    block += more
                for tag, byte in tags.items():
                    block = block.replace(tag, byte)
                file.write(block.translate(bytes.maketrans(spelt, ids)))
            else:
                block = block.translate(bytes.maketrans(ids, spelt))
                for tag, byte in tags.items():
                    block = block.replace(byte, tag)
                file.write(block)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
