"""What `decontaminate` finds and drops wrongly, beside datatrove's n-gram filter.

NTREX is a folder with train/ and eval/. The eval sentences are the benchmark. Each is changed in
one way, and planted between two training sentences. A clean document is three training sentences.
`--peer` needs datatrove and its word tokenizers: spacy, jieba, sudachipy, pythainlp, kiwipiepy and
indic-nlp-library. It runs the peer alone, so it needs no tokgate.
"""

import argparse
import tempfile
import unicodedata
from collections.abc import Callable
from pathlib import Path

LANGUAGES = {
    **{"eng": "eng", "deu": "deu", "tur": "tur", "rus": "rus", "fas": "fas", "hin": "hin_Deva"},
    **{"tam": "tam_Taml", "zho-CN": "cmn", "jpn": "jpn", "tha": "tha"},
}
CHANGES: dict[str, Callable[[str], str]] = {
    "as it is": str,
    "upper case": str.upper,
    "no punctuation": lambda text: "".join(c for c in text if unicodedata.category(c)[0] != "P"),
    "NFD": lambda text: unicodedata.normalize("NFD", text),
    "last tenth cut": lambda text: text[: len(text) * 9 // 10],
    "first half": lambda text: text[: len(text) // 2],
}
Counter = Callable[[list[str]], int]  # how many of these documents are dropped


def ours(records: list[str], language: str) -> Counter:
    from tokgate.pack.writing.decontamination import Blocklist
    from tokgate.text.utf8 import Utf8Batch

    blocklist = Blocklist(records, [0] * len(records))
    return lambda documents: int((blocklist.matches(Utf8Batch.of(documents)) >= 0).sum())


def theirs(records: list[str], language: str) -> Counter:
    """Its indexer insists on lighteval, so the index is written here, by the indexer's method."""
    import numpy as np
    from datatrove.data import Document
    from datatrove.pipeline.decont import NGramsDecontFilter, NGramsDecontIndexer

    with tempfile.TemporaryDirectory() as folder:
        peer = NGramsDecontFilter(folder, language=language)
        hashes = [h for text in records for h in NGramsDecontIndexer.compute_hashes(peer, text)]
        np.array(hashes, "<u8").tofile(Path(folder, "planted.index.hashes"))
        peer.load_index_hashes()
    return lambda documents: sum(peer.filter(Document(text, "")) is not True for text in documents)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ntrex", type=Path)
    parser.add_argument("--peer", action="store_true")
    given = parser.parse_args()
    print("language", *CHANGES, "clean documents dropped", sep=" | ")
    for name, code in LANGUAGES.items():
        train, records = (
            (given.ntrex / split / f"{name}.txt").read_text().splitlines()
            for split in ("train", "eval")
        )
        dropped = (theirs if given.peer else ours)(records, code)
        shares = []
        for change in CHANGES.values():
            planted = [f"{train[n]} {change(text)} {train[-n]}" for n, text in enumerate(records)]
            shares.append(f"{dropped(planted) / len(planted):.0%}")
        clean = [" ".join(train[at : at + 3]) for at in range(0, len(train), 3)]
        print(name, *shares, f"{dropped(clean)} of {len(clean)}", sep=" | ", flush=True)


if __name__ == "__main__":
    main()
