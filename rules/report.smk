rule report:
    """Draw the page from the Parquet results."""
    input:
        gate=rules.gate.output.table,
        tables=plan.gate_inputs,
    output:
        page="results/report.html",
    log:
        "results/logs/report.log",
    localrule: True
    conda:
        flow.conda
    resources:
        **flow.resources("measure"),
    params:
        job=plan.report,
    shell:
        JOB
