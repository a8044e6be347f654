# Sampling the text that the tokenizers are trained on.


rule premiums:
    """Measure how many bytes each language needs for the same content."""
    input:
        due=flow.due("premiums"),
        dev="results/parallel/dev.parquet",
    output:
        table=update("results/premiums.parquet"),
    params:
        languages=study.languages,
    log:
        "results/logs/premiums.log",
    localrule: True
    conda:
        ENVIRONMENT
    shell:
        flow.command("premiums")


rule corpus:
    """Sample each language's share of a corpus, without the held-out text."""
    input:
        due=flow.due("corpus"),
        records=records_to_read(study.text),
        held_out=HELD_OUT,
        domains=DOMAINS,
        premiums=lambda w: (
            "results/premiums.parquet" if study.corpora[w.corpus].mixture == "content" else []
        ),
        after=lambda w: flow.after(study.text),
    output:
        manifest=update("results/corpora/{corpus}/manifest.parquet"),
    params:
        settings=lambda w: study.corpora[w.corpus],
        text=study.text,
        languages=lambda w: study.corpus_languages(w.corpus) or study.languages,
        studied=study.languages,
        is_replicate=lambda w: study.is_replicate(w.corpus),
        random_offsets=has_random_offsets,
    log:
        "results/logs/corpus/{corpus}.log",
    benchmark:
        "results/logs/benchmarks/corpus/{corpus}.tsv"
    localrule: needs_the_login_node(study.text)
    conda:
        ENVIRONMENT
    resources:
        **flow.resources("corpus"),
    shell:
        flow.command("corpus")
