rule report:
    """Draw the page from the Parquet results."""
    input:
        gate=rules.gate.output.table,
        choice=rules.gate.output.choice,
        tables=all_tables,
    output:
        page="results/report.html",
    log:
        "results/logs/report.log",
    localrule: True
    conda:
        flow.conda
    resources:
        **flow.resources(steps.report.report),
    shell:
        flow.run(steps.report.report)
