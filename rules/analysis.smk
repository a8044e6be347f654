rule measure:
    """Measure one tokenizer on the eval text."""
    input:
        meta=TOKENIZER,
        base=base_of,
        corpus=corpus_of,
        eval=path(rules.parallel.output.table, split="eval"),
        dev=dev_if_steering,
        domains=expand(rules.domain.output.table, domain=study.domains),
    output:
        tables=expand("results/measures/{{tokenizer}}/{kind}.parquet", kind=MEASURED),
    log:
        "results/logs/measure/{tokenizer}.log",
    conda:
        flow.conda
    resources:
        **flow.resources(steps.analysis.measure),
    params:
        member=lambda w: study.members[w.tokenizer],
        languages=study.languages,
        all_languages=study.parallel.all_languages,
    shell:
        flow.run(steps.analysis.measure)


rule measures:
    """Join the tokenizers' measures, a table for each kind."""
    input:
        parts=expand(rules.measure.output.tables, tokenizer=study.tokenizers),
    output:
        tables=expand("results/{kind}.parquet", kind=MEASURED),
    log:
        "results/logs/measures.log",
    localrule: True
    conda:
        flow.conda
    resources:
        **flow.resources(steps.analysis.measures),
    shell:
        flow.run(steps.analysis.measures)


rule table:
    """Join one kind of result over all corpora or datasets."""
    input:
        parts=parts_of_table,
    output:
        table="results/{table}.parquet",
    log:
        "results/logs/table/{table}.log",
    localrule: True
    conda:
        flow.conda
    resources:
        **flow.resources(steps.analysis.table),
    shell:
        flow.run(steps.analysis.table)


rule provenance:
    """Record the resolved config, the versions and the inputs."""
    input:
        records=records_of(study.gated),
        imports=expand(TOKENIZER, tokenizer=study.imported),
    output:
        record="results/provenance.json",
    log:
        "results/logs/provenance.log",
    localrule: True
    conda:
        flow.conda
    resources:
        **flow.resources(steps.analysis.provenance),
    params:
        study=study,
        ungated_records=ungated_records,
    shell:
        flow.run(steps.analysis.provenance)


rule gate:
    """Judge the results, and choose among those that pass. A failed check is a row, not an error."""
    input:
        tables=all_tables,
        provenance=rules.provenance.output.record,
        extras=extras(study.gated),
    output:
        table="results/gate.parquet",
        choice="results/choice.parquet",
    log:
        "results/logs/gate.log",
    localrule: True
    conda:
        flow.conda
    resources:
        **flow.resources(steps.analysis.gate),
    params:
        study=study,
    shell:
        flow.run(steps.analysis.gate)
