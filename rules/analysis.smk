rule measure:
    """Measure one tokenizer on the eval text."""
    input:
        tokenizer="results/tokenizers/{tokenizer}/meta.json",
        eval="results/parallel/eval.parquet",
    output:
        tables=expand("results/measures/{{tokenizer}}/{kind}.parquet", kind=MEASURED),
    log:
        "results/logs/measure/{tokenizer}.log",
    conda:
        flow.conda
    resources:
        **flow.resources("measure"),
    params:
        job=plan.measure,
    shell:
        JOB


rule table:
    """Join one kind of result over all tokenizers, corpora or datasets."""
    input:
        plan.table_inputs,
    output:
        table="results/{table}.parquet",
    log:
        "results/logs/table/{table}.log",
    localrule: True
    conda:
        flow.conda
    resources:
        **flow.resources("small"),
    params:
        job=plan.table,
    shell:
        JOB


rule provenance:
    """Record the resolved config, the versions and the inputs."""
    input:
        plan.provenance_inputs,
    output:
        record="results/provenance.json",
    log:
        "results/logs/provenance.log",
    localrule: True
    conda:
        flow.conda
    resources:
        **flow.resources("small"),
    params:
        job=plan.provenance,
    shell:
        JOB


rule gate:
    """Judge the results. A failed check is a row, not an error."""
    input:
        tables=plan.gate_inputs,
        provenance=rules.provenance.output.record,
    output:
        table="results/gate.parquet",
    log:
        "results/logs/gate.log",
    localrule: True
    conda:
        flow.conda
    resources:
        **flow.resources("small"),
    params:
        job=plan.gate,
    shell:
        JOB
