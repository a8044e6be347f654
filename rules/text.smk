# Finding the study's text, and copying the part of it that is held out for measuring.


rule demo:
    """Extract the demo's text from the translations of Django and Plone."""
    input:
        due=flow.due("demo"),
    output:
        credits=update("results/demo/credits.json"),
    log:
        "results/logs/demo.log",
    localrule: True
    conda:
        ENVIRONMENT
    shell:
        flow.command("demo")


rule list_remote:
    """List the files at a URL, pinned to the revision that they have now."""
    input:
        due=flow.due("list_remote"),
        after=lambda w: flow.after([sources[w.source]]),
    output:
        listing=update("results/listings/{source}.json"),
    params:
        location=lambda w: sources[w.source],
    log:
        "results/logs/list_remote/{source}.log",
    localrule: True
    conda:
        ENVIRONMENT
    shell:
        flow.command("list_remote")


rule hash_local:
    """List and hash the files at a plain path."""
    input:
        due=flow.due("hash_local"),
        after=lambda w: flow.after([sources[w.source]]),
    output:
        hashes=update("results/hashes/{source}.json"),
    params:
        location=lambda w: sources[w.source],
    log:
        "results/logs/hash_local/{source}.log",
    conda:
        ENVIRONMENT
    resources:
        **flow.resources("hash_local"),
    shell:
        flow.command("hash_local")


rule parallel:
    """Copy the dev or eval text, and check that its languages align."""
    input:
        due=flow.due("parallel"),
        records=lambda w: records_to_read(study.splits[w.split]),
        eval=lambda w: (
            "results/parallel/eval.parquet"
            if w.split == "dev" and study.parallel.decontaminate
            else []
        ),
        after=lambda w: flow.after(study.splits[w.split]),
    output:
        table=update("results/parallel/{split}.parquet"),
    params:
        text=lambda w: study.splits[w.split],
        languages=study.languages,
    log:
        "results/logs/parallel/{split}.log",
    localrule: True
    conda:
        ENVIRONMENT
    shell:
        flow.command("parallel")


rule articles:
    """Copy the article of each eval sentence."""
    input:
        due=flow.due("articles"),
        eval="results/parallel/eval.parquet",
        after=lambda w: flow.after([], study.parallel.articles),
    output:
        table=update("results/articles.parquet"),
    params:
        path=lambda w: study.parallel.articles,
        anchor=study.languages[0],
    log:
        "results/logs/articles.log",
    localrule: True
    conda:
        ENVIRONMENT
    shell:
        flow.command("articles")


rule domain:
    """Copy held-out text that is not parallel."""
    input:
        due=flow.due("domain"),
        records=lambda w: records_to_read(study.domains[w.domain]),
        after=lambda w: flow.after(study.domains[w.domain]),
    output:
        table=update("results/domains/{domain}.parquet"),
    params:
        text=lambda w: study.domains[w.domain],
    log:
        "results/logs/domain/{domain}.log",
    localrule: True
    conda:
        ENVIRONMENT
    shell:
        flow.command("domain")
