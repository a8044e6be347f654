"""The Arrow schema of each kind of Parquet table that tokgate writes."""

from collections.abc import Iterable

import pyarrow as pa

TEXT, INT, FLOAT, BOOL = pa.string(), pa.int64(), pa.float64(), pa.bool_()


def _schema(**columns: pa.DataType) -> pa.Schema:
    return pa.schema(columns)


_MANIFEST = _schema(
    language=TEXT,
    budget=INT,
    bytes=INT,
    lines=INT,
    dropped=INT,
    skipped=INT,
    source_bytes=INT,
    dev_sentences=INT,
    dev_leaked=INT,
    eval_sentences=INT,
    eval_leaked=INT,
)
_TOKENS = {"ids": pa.list_(INT), "pieces": pa.list_(pa.binary()), "tokens": pa.list_(TEXT)}

SCHEMAS = {
    "parallel": _schema(
        language=TEXT, file=TEXT, lines=pa.list_(INT), ids=pa.list_(TEXT), texts=pa.list_(TEXT)
    ),
    "articles": _schema(sentence=INT, article=TEXT),
    "premiums": _schema(language=TEXT, premium=FLOAT),
    "manifest": _MANIFEST,
    "mixtures": _MANIFEST.insert(0, pa.field("corpus", TEXT)),
    "staged": _schema(
        language=TEXT, documents=INT, bytes=INT, skipped=INT, sha256=TEXT, longest=INT
    ),
    "convergence": _schema(tokenizer=TEXT, merge=INT, language=TEXT, length=INT),
    "rounds": _schema(
        tokenizer=TEXT, round=INT, language=TEXT, weight=FLOAT, length=INT, gini=FLOAT, kept=BOOL
    ),
    "new_pieces": _schema(tokenizer=TEXT, id=INT, piece=TEXT, score=FLOAT, base_ids=pa.list_(INT)),
    "scores": _schema(model=TEXT, text=TEXT, bytes=INT, tokens=INT, bits_per_byte=FLOAT),
    "id_map": _schema(old_id=INT, new_id=INT),
    "sentences": _schema(
        tokenizer=TEXT,
        language=TEXT,
        study=BOOL,
        tokens=pa.list_(INT),
        unks=pa.list_(INT),
        words=pa.list_(INT),
        renyi_terms=pa.list_(FLOAT),
    ),
    "fertility": _schema(
        tokenizer=TEXT,
        language=TEXT,
        sentences=INT,
        tokens=INT,
        bytes_per_token=FLOAT,
        tokens_per_char=FLOAT,
        tokens_per_word=FLOAT,
        tokens_per_sentence=FLOAT,
        parity=FLOAT,
        byte_token_share=FLOAT,
        single_char_share=FLOAT,
        unk_rate=FLOAT,
        unique_tokens=INT,
        split_char_share=FLOAT,
        chars_per_word=FLOAT,
        study=BOOL,
    ),
    "summary": _schema(
        tokenizer=TEXT,
        vocab_size=INT,
        lossless=BOOL,
        gini=FLOAT,
        renyi_efficiency=FLOAT,
        vocab_used=FLOAT,
        worst_over_best=FLOAT,
        unreachable_pieces=INT,
        tokens_per_sentence=FLOAT,
        flavor=TEXT,
        corpus=TEXT,
        corpus_bytes=INT,
        lossy_reason=TEXT,
        family=TEXT,
        replicate=INT,
        frozen=BOOL,
        leaks_unchecked=pa.list_(TEXT),
    ),
    "allocation": _schema(tokenizer=TEXT, script=TEXT, pieces=INT, multi_char_pieces=INT),
    "samples": _schema(tokenizer=TEXT, language=TEXT, sentence=INT, text=TEXT, **_TOKENS),
    "cuts": _schema(tokenizer=TEXT, kind=TEXT, text=TEXT, **_TOKENS, exact=BOOL),
    "fallbacks": _schema(tokenizer=TEXT, language=TEXT, character=TEXT, falls_to=TEXT, count=INT),
    "domains": _schema(
        tokenizer=TEXT,
        domain=TEXT,
        documents=INT,
        bytes=INT,
        tokens=INT,
        bytes_per_token=FLOAT,
        unk_rate=FLOAT,
    ),
    "leaks": _schema(
        tokenizer=TEXT, language=TEXT, split=TEXT, found_in=TEXT, sentences=INT, leaked=INT
    ),
    "runtimes": _schema(tokenizer=TEXT, runtime=TEXT, exact=BOOL, route=TEXT, note=TEXT),
    "blend": _schema(
        dataset=TEXT,
        tokenizer=TEXT,
        language=TEXT,
        weight=FLOAT,
        tokens_available=INT,
        tokens_drawn=INT,
        epochs=FLOAT,
        source=TEXT,
    ),
    "trials": _schema(
        trial=TEXT,
        tokenizer=TEXT,
        seed=INT,
        language=TEXT,
        bits_per_byte=FLOAT,
        bits_per_sentence=FLOAT,
        tokens_seen=INT,
        flops=FLOAT,
        text=TEXT,
        parameters=INT,
        embedding_parameters=INT,
        lossless=BOOL,
        skipped_documents=INT,
        device=TEXT,
        model=TEXT,
        sentence_bits=pa.list_(FLOAT),
        sentence_bytes=pa.list_(INT),
    ),
    "rare_pieces": _schema(dataset=TEXT, tokenizer=TEXT, id=INT, piece=TEXT, count=INT),
    "choice": _schema(
        family=TEXT,
        vocab_size=INT,
        tokens_per_sentence=FLOAT,
        ci_low=FLOAT,
        ci_high=FLOAT,
        gini=FLOAT,
        worst_language=TEXT,
        embedding_parameters=INT,
        flops_per_sentence=FLOAT,
        recommended=BOOL,
        tokenizer=TEXT,
        replicates=INT,
        gini_low=FLOAT,
        gini_high=FLOAT,
        passed_over=TEXT,
        against=TEXT,
        cost_ratio=FLOAT,
        cost_ratio_low=FLOAT,
        cost_ratio_high=FLOAT,
        confounds=TEXT,
        loss_ratio=FLOAT,
        loss_ratio_low=FLOAT,
        loss_ratio_high=FLOAT,
        loss_against=TEXT,
        loss_trial=TEXT,
        loss_model=TEXT,
        seed=INT,
    ),
    "extension": _schema(
        tokenizer=TEXT,
        base=TEXT,
        language=TEXT,
        tokens_before=INT,
        tokens_after=INT,
        unk_before=INT,
        unk_after=INT,
        new_pieces=INT,
        new_pieces_used=INT,
        unreachable_pieces=INT,
        drift=FLOAT,
        anchor_drift=FLOAT,
    ),
    "packed": _schema(
        dataset=TEXT,
        tokenizer=TEXT,
        language=TEXT,
        documents=INT,
        tokens=INT,
        bytes_per_token=FLOAT,
        source=TEXT,
        dropped=INT,
        trained_share=FLOAT,
        median_tokens=INT,
        p95_tokens=INT,
        max_tokens=INT,
        examples=pa.list_(pa.list_(TEXT)),
    ),
    "roundtrip": _schema(
        dataset=TEXT,
        tokenizer=TEXT,
        language=TEXT,
        documents=INT,
        tokens=INT,
        exact=INT,
        view_equal=INT,
        ids_stable=INT,
        first_difference=TEXT,
        lossless=BOOL,
        fault=TEXT,
        source=TEXT,
        dropped=INT,
        reencoded=INT,
        wrong_ids=INT,
    ),
    "gate": _schema(
        check=TEXT,
        tokenizer=TEXT,
        baseline=TEXT,
        dataset=TEXT,
        language=TEXT,
        value=FLOAT,
        ci_low=FLOAT,
        ci_high=FLOAT,
        threshold=FLOAT,
        passed=BOOL,
        note=TEXT,
        source=TEXT,
    ),
    "documents": _schema(text=pa.large_string()),
}

# Stored tables from before these columns were added are read as if they had nulls in them.
LATER_COLUMNS = {
    "gate": ["source"],
    "choice": SCHEMAS["choice"].names[SCHEMAS["choice"].names.index("loss_ratio") :],
    "sentences": ["words", "renyi_terms"],
    "trials": ["model", "sentence_bits", "sentence_bytes"],
}


def trace_schema(languages: Iterable[str]) -> pa.Schema:
    """Return the schema of a `pa` tokenizer's merge trace, with a length column per language."""
    lengths = {f"length_{language}": INT for language in languages}
    return _schema(merge=INT, language=TEXT, left=TEXT, right=TEXT, count=INT, **lengths)
