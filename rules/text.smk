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
        **flow.resources(steps.text.demo),
    shell:
        flow.run(steps.text.demo)


rule list_remote:
    """List a remote source once, pinned to the revision seen."""
    output:
        listing=update("results/listings/{source}.json"),
    log:
        "results/logs/list_remote/{source}.log",
    localrule: True
    conda:
        flow.conda
    resources:
        **flow.resources(steps.text.list_remote),
    params:
        location=location,
    shell:
        flow.run(steps.text.list_remote)


rule hash_local:
    """Hash a local source's files, for the provenance."""
    output:
        hashes="results/hashes/{source}.json",
    log:
        "results/logs/hash_local/{source}.log",
    conda:
        flow.conda
    resources:
        **flow.resources(steps.text.hash_local),
    params:
        location=location,
    shell:
        flow.run(steps.text.hash_local)


rule parallel:
    """Stage the dev or eval text, and check that it aligns."""
    input:
        records=lambda w: records_to_read(study.splits[w.split]),
    output:
        table="results/parallel/{split}.parquet",
    log:
        "results/logs/parallel/{split}.log",
    localrule: True
    conda:
        flow.conda
    resources:
        **flow.resources(steps.text.parallel),
    params:
        text=lambda w: study.splits[w.split],
        languages=study.languages,
    shell:
        flow.run(steps.text.parallel)


rule domain:
    """Stage held-out text that is not parallel."""
    input:
        records=lambda w: records_to_read(study.domains[w.domain]),
    output:
        table="results/domains/{domain}.parquet",
    log:
        "results/logs/domain/{domain}.log",
    localrule: True
    conda:
        flow.conda
    resources:
        **flow.resources(steps.text.domain),
    params:
        text=lambda w: study.domains[w.domain],
    shell:
        flow.run(steps.text.domain)
