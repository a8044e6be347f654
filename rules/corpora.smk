# Sampling the text that the tokenizers are trained on.


rule premiums:
    """Measure how many bytes each language needs for the same content."""
    input:
        dev="results/parallel/dev.parquet",
        due=flow.due("premiums"),
    output:
        table=update("results/premiums.parquet"),
    log:
        "results/logs/premiums.log",
    localrule: True
    conda:
        ENVIRONMENT
    params:
        languages=study.languages,
    shell:
        flow.command("premiums")


rule corpus:
    """Sample each language's share of a corpus, without the held-out text."""
    input:
        records=listings(study.text),
        held_out=HELD_OUT,
        domains=DOMAINS,
        premiums=lambda w: (
            "results/premiums.parquet" if study.corpora[w.corpus].mixture == "content" else []
        ),
        after=lambda w: flow.after(study.text),
        due=flow.due("corpus"),
    output:
        manifest=update("results/corpora/{corpus}/manifest.parquet"),
    log:
        "results/logs/corpus/{corpus}.log",
    benchmark:
        "results/logs/benchmarks/corpus/{corpus}.tsv"
    localrule: needs_the_login_node(study.text)
    conda:
        ENVIRONMENT
    resources:
        **flow.resources("corpus"),
    params:
        settings=lambda w: study.corpora[w.corpus],
        text=study.text,
        languages=lambda w: study.corpus_languages(w.corpus) or study.languages,
        studied=study.languages,
        is_replicate=lambda w: study.is_replicate(w.corpus),
        random_offsets=has_random_offsets,
    shell:
        flow.command("corpus")
