rule premiums:
    """Measure each language's bytes against the anchor's."""
    input:
        dev=path(rules.parallel.output.table, split="dev"),
    output:
        table="results/premiums.parquet",
    log:
        "results/logs/premiums.log",
    localrule: True
    conda:
        flow.conda
    resources:
        **flow.resources(steps.corpus.premiums),
    params:
        languages=study.languages,
    shell:
        flow.run(steps.corpus.premiums)


rule corpus:
    """Sample each language's share, without the held-out text."""
    input:
        records=records_to_read(study.text or []),
        held_out=expand(rules.parallel.output.table, split=study.splits),
        domains=expand(rules.domain.output.table, domain=study.domains),
        premiums=premiums_if_needed,
    output:
        manifest="results/corpora/{corpus}/manifest.parquet",
    log:
        "results/logs/corpus/{corpus}.log",
    localrule: flow.stays_on_login_node(study.text)
    conda:
        flow.conda
    resources:
        **flow.resources(steps.corpus.corpus),
    params:
        settings=lambda w: study.corpora[w.corpus],
        text=study.text,
        languages=lambda w: study.corpus_languages(w.corpus) or study.languages,
        studied=study.languages,
        is_replicate=lambda w: study.is_replicate(w.corpus),
    shell:
        flow.run(steps.corpus.corpus)
