"""Encoding texts with a GGUF file, by running llama.cpp's own `llama-tokenize`."""

import json
import re
import shutil
import subprocess
from functools import cached_property
from itertools import accumulate, pairwise
from mmap import ACCESS_READ, mmap
from pathlib import Path

import numpy as np

from tokgate.errors import TokgateError
from tokgate.tokenizer.base import Tokenizer
from tokgate.tokenizer.formats.spm import NORMAL

PROGRAM = "llama-tokenize"
INSTALL = (
    f"install llama.cpp so that {PROGRAM} is on PATH (`conda install -c conda-forge llama.cpp` or "
    "`brew install llama.cpp`)"
)

_TYPES_KEY = b"tokenizer.ggml.token_type\x09\0\0\0\x05\0\0\0"  # the key, "array", and "of int32"
_LARGEST_HEADER = 2**27
# Usual special tokens. The first two come first because llama.cpp never strips spaces beside them.
_SEPARATORS = ("<s>", "<|endoftext|>", "</s>", "<eos>", "<|end_of_text|>", "<|im_end|>", "[SEP]")


def is_installed() -> bool:
    """Return whether llama-tokenize is on PATH."""
    return shutil.which(PROGRAM) is not None


class LlamaCpp:
    """llama.cpp with one GGUF file.

    Starting the program takes longer than encoding thousands of texts. So they are joined with one
    of the file's special tokens, between which llama.cpp encodes each text as if it were alone.
    """

    name = "llama.cpp"

    def __init__(self, path: Path, tokenizer: Tokenizer) -> None:
        if not is_installed():
            raise TokgateError(f"to read a GGUF file, {INSTALL}")
        self._path = path
        self._candidates = [*_SEPARATORS, *list(tokenizer.special_tokens)[:8]]

    def encode(self, texts: list[str]) -> list[list[int]]:
        """Return the ids of each text, with its special tokens recognised and none added."""
        if len(texts) == 1:
            return [json.loads(self._run(texts[0], "--ids", "--no-bos"))]
        separator, separator_id = self._separator
        ids = json.loads(self._run(separator.join(texts), "--ids", "--no-bos"))
        cuts = [-1, *(at for at, index in enumerate(ids) if index == separator_id), len(ids)]
        # Where each text ends, as an index into `cuts`.
        ends = [0, *accumulate(text.count(separator) + 1 for text in texts)]
        if ends[-1] != len(cuts) - 1:  # a separator became part of a longer special token
            half = len(texts) // 2
            return self.encode(texts[:half]) + self.encode(texts[half:])
        return [ids[cuts[first] + 1 : cuts[last]] for first, last in pairwise(ends)]

    def prompt_frame(self) -> list[int]:
        """Return the ids that llama.cpp adds to a prompt."""
        return list(json.loads(self._run("", "--ids")))

    def pieces_from(self, first: int) -> int:
        """Return the number of ordinary pieces with an id of `first` or more.

        Only the tokens' types are read, since `gguf` takes ten seconds to parse a large vocabulary.
        """
        with self._path.open("rb") as file, mmap(file.fileno(), 0, access=ACCESS_READ) as data:
            if (at := data.find(_TYPES_KEY, 0, _LARGEST_HEADER)) < 0:
                return 0
            data.seek(at + len(_TYPES_KEY))
            types = np.frombuffer(data.read(4 * int.from_bytes(data.read(8), "little")), "<i4")
        return int((types[first:] == NORMAL).sum())

    @cached_property
    def _separator(self) -> tuple[str, int]:
        listing = self._run("\n".join(self._candidates), "--no-bos")
        pieces = {
            text: int(index) for index, text in re.findall(r"(?m)^ *(\d+) -> '(.*)'$", listing)
        }
        for text in self._candidates:
            if text in pieces:
                return text, pieces[text]
        raise TokgateError(
            f"{self._path} has none of the tokenizer's special tokens, so it is another one"
        )

    def _run(self, text: str, *flags: str) -> str:
        command = [PROGRAM, "--model", str(self._path.resolve()), "--stdin", "--no-escape", *flags]
        result = subprocess.run(command, input=text.encode(), capture_output=True)
        if result.returncode:
            lines = result.stderr.decode(errors="replace").splitlines()
            causes = (line for line in lines if re.search("error|what\\(\\)|ASSERT", line))
            cause = next(causes, f"its exit status was {result.returncode}")
            raise TokgateError(f"{PROGRAM} failed on {self._path}: {cause.strip()}")
        return result.stdout.decode(errors="replace")
