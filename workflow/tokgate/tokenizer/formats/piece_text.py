"""Tokenizers stored in the text format of the `piece-tokenizer` package."""

import re
import tempfile
from pathlib import Path

from tokgate.errors import TokgateError
from tokgate.tokenizer.base import Encoded, Tokenizer
from tokgate.tokenizer.stored import TokenizerFiles

SIGNATURE = b"[CounterSpec]"
_SPECIAL_ROW = re.compile(rb"^(\d+)\t[^\t\n]*\t[^\t\n]*\t[23]\t", re.MULTILINE)
_BYTE_PIECE = re.compile(rb"<0x([0-9A-F]{2})>")


class PieceTextTokenizer(Tokenizer):
    """A wrapper around the optional `piece-tokenizer` package, which encodes and decodes."""

    lossy_reason = "it collapses whitespace"

    def __init__(self, stored: TokenizerFiles) -> None:
        try:
            import piece_tokenizer
        except ImportError:
            raise TokgateError(
                f"{stored.origin} is a piece-tokenizer model: run `pip install piece-tokenizer`"
            ) from None
        self._tokenizer = tokenizer = piece_tokenizer.Tokenizer()
        with tempfile.TemporaryDirectory() as folder:  # the package loads only from paths
            model, words = Path(folder, "model"), Path(folder, "dict")
            model.write_bytes(stored.model.replace(b"\r\n", b"\n"))
            words.write_bytes(stored.files.get("dict.txt", b"").replace(b"\r\n", b"\n"))
            loaded = tokenizer.load(model, dict=words if "dict.txt" in stored.files else "")
        if not loaded or not tokenizer.vocab_size():
            raise TokgateError(f"{stored.origin}: piece-tokenizer cannot read this model")
        raw = [tokenizer.id_to_piece_bytes(index) for index in range(tokenizer.vocab_size())]
        pieces = [piece.replace("▁".encode(), b" ") for piece in raw]
        self._fallback = set()
        for index, piece in enumerate(raw):
            if byte := _BYTE_PIECE.fullmatch(piece):
                pieces[index] = bytes.fromhex(byte[1].decode())
                self._fallback.add(index)
        specials = {raw[int(i)].decode(): int(i) for i in _SPECIAL_ROW.findall(stored.model)}
        super().__init__(stored, pieces, specials)

    def _encode_plain(self, texts: list[str]) -> Encoded:
        return Encoded.of([self._tokenizer.encode_as_ids(text) for text in texts])

    def _decode_plain(self, ids: list[int]) -> str:
        try:
            return str(self._tokenizer.decode(ids))
        except UnicodeDecodeError as error:
            return bytes(error.object).decode(errors="replace")

    def _normalized(self, text: str) -> str:
        return text.replace("▁", " ")

    def views(self, source: str, decoded: str, allowed: frozenset[str]) -> tuple[str, str]:
        """Return the two texts without whitespace, which this tokenizer does not preserve."""
        source, decoded = super().views(source, decoded, allowed)
        return "".join(source.split()), "".join(decoded.split())  # the package collapses spaces

    def is_fallback_byte(self, index: int) -> bool:
        return index in self._fallback
