"""Measure one tokenizer on parallel text: how many tokens each language needs, and why."""

import statistics
from collections.abc import Mapping, Sequence

import numpy as np

from tokgate.analysis.diagnostics import as_tokens, fallback_rows
from tokgate.analysis.vocabulary import PieceProperties, allocation
from tokgate.errors import TokgateError
from tokgate.numerics.statistics import gini, renyi_efficiency, renyi_terms
from tokgate.runtime.threads import ordered_map
from tokgate.storage.tables import Row, Tables
from tokgate.text.parallel import Sentences
from tokgate.text.pieces import is_aligned
from tokgate.tokenizer.base import Encoded, Tokenizer

SAMPLE_QUANTILES = (0.25, 0.4, 0.6)  # the samples shown are at these quantiles of sentence length


def fertility_tables(
    name: str,
    tokenizer: Tokenizer,
    vocabulary: PieceProperties,
    sentences: Sentences,
    study: Sequence[str],
    threads: int,
) -> Tables:
    """Tokenize the parallel sentences, and return the tables that describe the result.

    They are `fertility`, `sentences`, `fallbacks`, `summary`, `allocation` and `samples`. The
    argument `sentences` may hold more languages than the `study`, but the summary covers only the
    study's.
    """
    batches = ordered_map(tokenizer.encode_flat, sentences.values(), threads)
    encoded = dict(zip(sentences, batches, strict=True))
    tables: Tables = {"fertility": [], "sentences": [], "fallbacks": []}
    pooled = renyi_terms(*Encoded.joined([encoded[language] for language in study]))
    terms = dict(zip(study, pooled.reshape(len(study), -1).tolist(), strict=True))
    for language, (ids, lengths) in encoded.items():
        if not len(ids):
            raise TokgateError(
                f"{name} produces no tokens at all for the text of language {language}"
            )
        unknown_so_far = np.concatenate([[0], np.cumsum(ids == tokenizer.unk_token_id)])
        unks = np.diff(unknown_so_far[np.cumsum(lengths)], prepend=0)
        key = {"language": language, "study": language in study}
        counts = {
            "tokens": lengths.tolist(),
            "unks": unks.tolist(),
            "renyi_terms": terms.get(language),
        }
        words = [len(text.split()) for text in sentences[language]]
        tables["sentences"].append({**key, **counts, "words": words})
        shares = {
            "unk_rate": unks.sum() / len(ids),
            "parity": len(ids) / len(encoded[study[0]].ids),
        }
        rates = _rates(sentences[language], encoded[language], vocabulary)
        tables["fertility"].append(key | shares | rates)
        missing = fallback_rows(tokenizer, vocabulary, sentences[language], encoded[language])
        tables["fallbacks"] += [{"language": language} | row for row in missing]
    tables["summary"] = [_summary(tokenizer, [encoded[language] for language in study])]
    tables["allocation"] = allocation(vocabulary)
    tables["samples"] = _samples(tokenizer, sentences, encoded)
    return tables


def _rates(texts: list[str], encoded: Encoded, vocabulary: PieceProperties) -> Row:
    ids = encoded.ids
    characters = sum(map(len, texts))
    words = sum(len(text.split()) for text in texts)
    # Count each split character once, at the boundary after the token that holds its first byte.
    first_cuts = vocabulary.starts_inside[ids[1:]] & ~vocabulary.all_inside[ids[:-1]]
    return {
        "sentences": len(texts),
        "tokens": len(ids),
        "bytes_per_token": sum(len(text.encode()) for text in texts) / len(ids),
        "tokens_per_char": len(ids) / characters,
        "tokens_per_word": len(ids) / words,
        "tokens_per_sentence": len(ids) / len(texts),
        "byte_token_share": vocabulary.is_bytes[ids].mean(),
        "single_char_share": (vocabulary.characters[ids] == 1).mean(),
        "unique_tokens": len(np.unique(ids)),
        "split_char_share": first_cuts.sum() / characters,
        "chars_per_word": characters / words,
    }


def _summary(tokenizer: Tokenizer, encoded: list[Encoded]) -> Row:
    costs = [len(ids) / len(lengths) for ids, lengths in encoded]
    _, counts = np.unique(np.concatenate([ids for ids, _ in encoded]), return_counts=True)
    unreachable = tokenizer.unreachable_ids()
    return {
        "vocab_size": tokenizer.vocab_size,
        "lossless": tokenizer.lossless,
        "lossy_reason": tokenizer.lossy_reason,
        "gini": gini(costs),
        "renyi_efficiency": renyi_efficiency(counts.tolist(), tokenizer.vocab_size),
        "vocab_used": len(counts) / tokenizer.vocab_size,
        "worst_over_best": max(costs) / min(costs),
        "unreachable_pieces": None if unreachable is None else len(unreachable),
        "tokens_per_sentence": statistics.fmean(costs),
        "flavor": tokenizer.stored.meta.get("flavor", "import"),
        "corpus": tokenizer.stored.meta.get("corpus"),
        "whole_characters": all(map(is_aligned, filter(None, tokenizer.pieces))),
    }


def _samples(
    tokenizer: Tokenizer, sentences: Sentences, encoded: Mapping[str, Encoded]
) -> list[Row]:
    anchor = next(iter(sentences.values()))
    by_length = sorted(range(len(anchor)), key=lambda index: len(anchor[index]))
    chosen = dict.fromkeys(by_length[int(share * len(anchor))] for share in SAMPLE_QUANTILES)
    rows = []
    for language, (all_ids, lengths) in encoded.items():
        for index in chosen:
            ids = all_ids[lengths[:index].sum() :][: lengths[index]].tolist()
            source = {"language": language, "sentence": index, "text": sentences[language][index]}
            rows.append(source | as_tokens(tokenizer, ids))
    return rows
