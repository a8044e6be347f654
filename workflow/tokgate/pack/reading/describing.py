"""Describing shards and their documents in lines of text, for `tokgate inspect`."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from pathlib import Path

import numpy as np
import regex

from tokgate.errors import TokgateError
from tokgate.pack.formats.manifest import Manifest
from tokgate.pack.formats.shard_files import document_lengths
from tokgate.pack.reading.finding import Found, Splits
from tokgate.pack.reading.shards import Shards
from tokgate.settings.stages import EXPORT_FOLDER
from tokgate.tokenizer.base import Tokenizer
from tokgate.tokenizer.loading import load
from tokgate.tokenizer.stored import META

# The control characters, and those that reorder or break a line.
_UNSAFE = regex.compile(r"[\p{Cc}\p{Cs}\u2028-\u202e\u2066-\u2069]")
MOST_LENGTHS = 2**20  # the lengths of more documents are summarised from an even sample


def printable(text: str, keep: str = "") -> str:
    """Write as escapes the characters that a terminal would act on, apart from those to `keep`."""
    return _UNSAFE.sub(lambda char: char[0] if char[0] in keep else ascii(char[0])[1:-1], text)


def tokenizer_of(folder: Path, manifest: Manifest) -> Tokenizer | None:
    """Return the tokenizer that packed some shards, if it is in their study or beside them."""
    places = [folder.resolve(), *folder.resolve().parents[:6]]
    names = [place.name for place in places]
    candidates = [place / "tokenizers" / name for place in places for name in names]
    candidates += [each.parent for place in places for each in place.glob(f"replaced/*/{META}")]
    candidates += [Path(manifest.tokenizer_name)] if manifest.tokenizer_name else []
    for path in filter(Path.is_dir, candidates):
        with suppress(TokgateError):
            if (tokenizer := load(path)).fingerprint == manifest.tokenizer_sha256:
                return tokenizer
    for place in places[:4]:  # a dataset's export has other files, and so another fingerprint
        if (place / "packed.parquet").is_file() and (place / EXPORT_FOLDER).is_dir():
            return load(place / EXPORT_FOLDER)
    return None


def summary_lines(splits: Splits, tokenizer: Tokenizer | None) -> Iterator[str]:
    """Yield what all the folders have in common."""
    manifests = [*splits.manifests.values()]
    first, shards = manifests[0], [shard for each in manifests for shard in each.shards]
    name = tokenizer.stored.origin if tokenizer else "not found"
    yield f"tokenizer: {name} ({first.vocab_size:,} pieces, sha256 {first.tokenizer_sha256[:16]})"
    tokens, kind = sum(each.tokens for each in manifests), "documents"
    yield (
        f"{splits.documents:,} {'conversations' if first.chat else kind} and {tokens:,} tokens in "
        f"{len(shards):,} shard(s), as {first.dtype} in the format {first.format}"
    )
    if not first.chat:
        yield f"BOS id: {first.bos_id}, EOS id: {first.eos_id}".replace("None", "none")
    elif tokens:
        trained = sum(shard.trained_tokens or 0 for shard in shards)
        yield f"{trained / tokens:.1%} of the tokens are trained on"
    if without := sum(not shard.origins_sha256 for shard in shards):
        yield f"{without:,} shard(s) were packed without origins"


def summary_table(splits: Splits) -> list[list[str]]:
    """Return a header, and a row for each folder: its counts, lengths and place in the blend."""
    drawn = {name: epochs * splits.manifests[name].tokens for name, epochs in splits.epochs.items()}
    header = ["folder", "documents", "tokens", "median", "95%", "longest", "dropped"]
    rows = [header + ["weight", "epochs"] * bool(drawn)]
    for name, manifest in splits.manifests.items():
        step, sample, longest = manifest.documents // MOST_LENGTHS + 1, [], 0
        for shard in manifest.shards:
            lengths = document_lengths(splits.folder / name, manifest, shard)
            longest = max(longest, int(lengths.max(initial=0)))
            sample.append(lengths[::step].copy())
        usual = np.quantile(
            np.concatenate(sample or [np.zeros(1, np.int64)]), [0.5, 0.95], method="inverted_cdf"
        )
        counts = manifest.documents, manifest.tokens, *usual, longest, manifest.dropped or 0
        rows.append([name, *(f"{int(count):,}" for count in counts)])
        if name in drawn:
            rows[-1] += [f"{drawn[name] / sum(drawn.values()):.1%}", f"{splits.epochs[name]:.2f}"]
    return rows


def document_lines(splits: Splits, found: Found, tokenizer: Tokenizer | None) -> Iterator[str]:
    """Yield a document's place and origin, and its text if there is a tokenizer to decode it."""
    place, manifest = splits.folder / found.folder, splits.manifests[found.folder]
    shards, number = Shards(place, manifest), splits.firsts[found.folder] + found.document
    ids, origin = shards[found.document], shards.origin(found.document)
    own = f" (document {found.document} in {place})" if found.folder != "." else ""
    yield printable(f"document {number}{own}, {len(ids):,} tokens")
    if found.run:
        start, stop = found.run
        yield f"match: your ids {start} to {stop - 1} begin at its token {found.at}"
    if origin:
        named = f", id {origin['id']}" if origin["id"] else ""
        yield printable(f"origin: {origin['file']}, record {origin['record']}{named}")
    else:
        yield "origin: unknown, because the shard was packed without origins"
    if tokenizer:
        pairs = zip(ids.tolist(), shards.mask(found.document).tolist(), strict=True)
        for is_trained, own_pairs in groupby(pairs, lambda pair: pair[1]):
            label = f"mask {int(is_trained)}" if manifest.chat else "text"
            data = b"".join(tokenizer.piece_bytes(token) for token, _ in own_pairs)
            text = printable(data.decode(errors="backslashreplace"), keep="\n\t")
            yield f"{label}: " + text.replace("\n", "\n" + " " * (len(label) + 2))
