"""What each constraint on pieces costs in tokens, for docs/measurements.md."""

import argparse
import subprocess
import sysconfig
import tempfile
from pathlib import Path

import snakemake

import tokgate
from timing import TOKGATE
from tokgate.numerics.statistics import gini

LANGUAGES = ["eng", "deu", "fra", "spa", "rus", "arb", "hin", "ben"]
LANGUAGES += ["tam", "tha", "lao", "mya", "khm", "zho-CN", "jpn", "kor"]
FREE = ["--no-whole-characters"]
SETTINGS = {
    "default": [],
    "whole_characters: false": FREE,
    "and split: o200k": [*FREE, "--split", "o200k"],
    "split: o200k": ["--split", "o200k"],
    "split: gpt2": ["--split", "gpt2"],
    "keep_apart: newlines": ["--keep-apart", "newlines"],
    "keep_apart: punctuation": ["--keep-apart", "punctuation"],
    "max_piece_length: 16": ["--max-piece-length", "16"],
    "max_piece_length: 8": ["--max-piece-length", "8"],
}


def trained(folder: Path, *words: object) -> tokgate.Tokenizer:
    command = [*TOKGATE, "train", *words, "--vocab-size", 32768, "--output", folder]
    subprocess.run([*map(str, command)], check=True, capture_output=True)
    return tokgate.load(folder)


def tokens(tokenizer: tokgate.Tokenizer, texts: list[str]) -> int:
    return sum(map(len, tokenizer.encode_batch(texts)))


def news(ntrex: Path, scratch: Path) -> None:
    def files(split: str) -> list[Path]:
        return [ntrex / split / f"{language}.txt" for language in LANGUAGES]

    sentences = [path.read_text().splitlines() for path in files("eval")]
    for flavor, dev in ("bpe", []), ("pa", ["--dev", *files("dev")]):
        for name, flags in list(SETTINGS.items())[: 3 if dev else None]:
            tokenizer = trained(scratch / "t", flavor, "--input", *files("train"), *dev, *flags)
            counts = [tokens(tokenizer, texts) for texts in sentences]
            broken = sum(p.decode(errors="ignore").encode() != p for p in tokenizer.pieces if p)
            by_language = " ".join(f"{n} {c}" for n, c in zip(LANGUAGES, counts, strict=True))
            print(f"{flavor}, {name}: {sum(counts):,} tokens, Gini {gini(counts):.3f}, ", end="")
            print(f"{broken:,} pieces that are not UTF-8\n    {by_language}", flush=True)


def code(scratch: Path) -> None:
    """Train on Python's standard library as whole files, and measure on Snakemake's source."""
    library = Path(sysconfig.get_path("stdlib"))
    sources = [*sorted(library.glob("*.py")), *sorted(library.glob("[a-r]*/*.py"))]
    (scratch / "code.txt").write_text("\f\f".join(path.read_text() for path in sources))
    files = [path.read_text() for path in sorted(Path(snakemake.__file__).parent.rglob("*.py"))]
    reading = ["--input", scratch / "code.txt", "--documents", "--separator", "\f\f"]
    for name, flags in SETTINGS.items():
        tokenizer = trained(scratch / "t", "bpe", *reading, *flags)
        print(f"code, {name}: {tokens(tokenizer, files):,} tokens", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ntrex", type=Path, help="a folder with train/, dev/ and eval/")
    with tempfile.TemporaryDirectory() as folder:
        news(parser.parse_args().ntrex, Path(folder))
        code(Path(folder))
