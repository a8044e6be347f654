# Training, extending and importing tokenizers. Each kind of model has files of its own, and so a
# rule of its own.


rule train_sentencepiece:
    """Train or extend a SentencePiece model: unigram, pa_unigram or sp_bpe."""
    input:
        due=flow.due("train_sentencepiece", step="train"),
        corpus=corpus_of,
        dev=dev_of,
        base=base_of,
        after=files_named_by,
    output:
        meta=update(META),
        model=update("results/tokenizers/{tokenizer}/sp.model"),
        vocab=update("results/tokenizers/{tokenizer}/sp.vocab"),
    params:
        settings=settings_of,
        seed=seed_of,
        languages=languages_of,
    log:
        "results/logs/train/{tokenizer}.log",
    benchmark:
        "results/logs/benchmarks/train/{tokenizer}.tsv"
    wildcard_constraints:
        tokenizer=trained("sentencepiece"),
    conda:
        ENVIRONMENT
    threads: flow.threads("train")
    resources:
        **flow.resources("train"),
    shell:
        flow.command("train")


rule train_bpe:
    """Learn a byte-level BPE tokenizer, plain or parity-aware."""
    input:
        due=flow.due("train_bpe", step="train"),
        corpus=corpus_of,
        dev=dev_of,
        base=base_of,
        after=files_named_by,
    output:
        meta=update(META),
        model=update("results/tokenizers/{tokenizer}/tokenizer.json"),
        merges=update("results/tokenizers/{tokenizer}/merges.txt"),
    params:
        settings=settings_of,
        seed=seed_of,
        languages=languages_of,
    log:
        "results/logs/train/{tokenizer}.log",
    benchmark:
        "results/logs/benchmarks/train/{tokenizer}.tsv"
    wildcard_constraints:
        tokenizer=trained("bpe"),
    conda:
        ENVIRONMENT
    threads: flow.threads("train")
    resources:
        **flow.resources("train"),
    shell:
        flow.command("train")


rule train_other:
    """Collect tags, run your own trainer, or extend a BPE or imported tokenizer."""
    input:
        due=flow.due("train_other", step="train"),
        corpus=corpus_of,
        dev=dev_of,
        base=base_of,
        after=files_named_by,
    output:
        meta=update(META),
    params:
        settings=settings_of,
        seed=seed_of,
        languages=languages_of,
    log:
        "results/logs/train/{tokenizer}.log",
    benchmark:
        "results/logs/benchmarks/train/{tokenizer}.tsv"
    wildcard_constraints:
        tokenizer=trained(None),
    conda:
        ENVIRONMENT
    threads: flow.threads("train")
    resources:
        **flow.resources("train"),
    shell:
        flow.command("train")


rule import_tokenizer:
    """Copy somebody else's tokenizer, from a folder or the Hugging Face Hub."""
    input:
        due=flow.due("import_tokenizer"),
        after=files_named_by,
    output:
        meta=update(META),
    params:
        settings=settings_of,
    log:
        "results/logs/import_tokenizer/{tokenizer}.log",
    wildcard_constraints:
        tokenizer=one_of(study.imported),
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        mem_mb=1500,
    shell:
        flow.command("import_tokenizer")
