rule premiums:
    """Measure each language's bytes against the anchor's."""
    input:
        dev="results/parallel/dev.parquet",
    output:
        table="results/premiums.parquet",
    log:
        "results/logs/premiums.log",
    localrule: True
    conda:
        flow.conda
    resources:
        **flow.resources("small"),
    params:
        job=plan.premiums,
    shell:
        JOB


rule corpus:
    """Sample each language's share, without the dev and eval sentences."""
    input:
        plan.corpus_inputs,
    output:
        manifest="results/corpora/{corpus}/manifest.parquet",
    log:
        "results/logs/corpus/{corpus}.log",
    localrule: flow.stays_on_login_node(plan.text)
    conda:
        flow.conda
    resources:
        **flow.resources("corpus"),
    params:
        job=plan.corpus,
    shell:
        JOB
