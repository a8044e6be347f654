# Judging the results, and the targets that your own rules can wait for.


rule provenance:
    """Record the resolved config, the libraries' versions and the inputs."""
    input:
        due=flow.due("provenance"),
        records=all_records(study.gated),
        imports=[META.format(tokenizer=name) for name in study.imported],
    output:
        record=report(update("results/provenance.json"), category="Verdict"),
    params:
        study=study,
        ungated_records=ungated_records(),
    log:
        "results/logs/provenance.log",
    localrule: True
    conda:
        ENVIRONMENT
    shell:
        flow.command("provenance")


rule gate:
    """Judge the results, and choose among the tokenizers that pass."""
    input:
        due=flow.due("gate"),
        tables=TABLES,
        provenance="results/provenance.json",
        extras=blends_and_exports(study.gated),
    output:
        table=report(update("results/gate.parquet"), category="Verdict"),
        choice=report(update("results/choice.parquet"), category="Verdict"),
    params:
        study=study,
    log:
        "results/logs/gate.log",
    localrule: True
    conda:
        ENVIRONMENT
    shell:
        flow.command("gate")


rule pack:
    """Judge the shards of every dataset, gated or not, and the tokenizers that packed them."""
    input:
        due=flow.due("pack"),
        gate="results/gate.parquet",
        summary="results/summary.parquet",
        packed=each_pack(PACKED, UNGATED),
        rare=each_pack(RARE_PIECES, UNGATED),
        roundtrips=each_pack(ROUNDTRIP, datasets),
        records=all_records(datasets),
        extras=blends_and_exports(datasets),
    output:
        table=report(update("results/pack_gate.parquet"), category="Verdict"),
    params:
        study=study,
    log:
        "results/logs/pack.log",
    localrule: True
    conda:
        ENVIRONMENT
    shell:
        flow.command("pack")


rule report:
    """Draw the report from the tables."""
    input:
        due=flow.due("report"),
        gate="results/gate.parquet",
        choice="results/choice.parquet",
        tables=TABLES,
    output:
        page=report(update("results/report.html"), category="Verdict"),
    log:
        "results/logs/report.log",
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        mem_mb=2000,
    shell:
        flow.command("report")


rule passed:
    """Write a flag if a gate has passed, and fail if it has not. Let training wait for this."""
    input:
        table="results/{gate}.parquet",
    output:
        flag=touch("results/{gate}.passed"),
    log:
        "results/logs/passed/{gate}.log",
    wildcard_constraints:
        gate="gate|pack_gate",
    localrule: True
    conda:
        ENVIRONMENT
    shell:
        f"{TOKGATE} gate {{input.table:q}} > {{log:q}} 2>&1 || (cat {{log:q}}; exit 1)"


# Snakemake takes a file that no rule declares for a source, so a rule that reads a shard would not
# wait for it. This one declares the rest. It has no action, and its file is a `log` because
# Snakemake gives every output a new date, and cannot have a folder as well as the files in it.
rule undeclared_file:
    """Wait for a shard, a folder or another file whose name is known only once its job has run."""
    input:
        maker=maker_of_file,
    log:
        "results/{path}",
    wildcard_constraints:
        path=undeclared_paths(study),
