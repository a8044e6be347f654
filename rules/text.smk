rule demo:
    """Extract the demo data from the gettext catalogues."""
    output:
        credits="results/demo/credits.json",
    log:
        "results/logs/demo.log",
    localrule: True
    conda:
        flow.conda
    resources:
        **flow.resources("small"),
    params:
        job=plan.demo,
    shell:
        JOB


rule list_remote:
    """List a remote source once, pinned to the revision seen."""
    output:
        listing="results/listings/{source}.json",
    log:
        "results/logs/list/{source}.log",
    localrule: True
    conda:
        flow.conda
    resources:
        **flow.resources("source"),
    params:
        job=plan.source,
    shell:
        JOB


rule hash_local:
    """Hash a local source's files, for the provenance."""
    output:
        hashes="results/hashes/{source}.json",
    log:
        "results/logs/hash/{source}.log",
    conda:
        flow.conda
    resources:
        **flow.resources("source"),
    params:
        job=plan.source,
    shell:
        JOB


rule parallel:
    """Stage the dev or eval text, and check that it aligns."""
    input:
        plan.parallel_inputs,
    output:
        table="results/parallel/{split}.parquet",
    log:
        "results/logs/parallel/{split}.log",
    localrule: True
    conda:
        flow.conda
    resources:
        **flow.resources("small"),
    params:
        job=plan.parallel,
    shell:
        JOB
