rule stage:
    """Sample a dataset's documents once, for all its tokenizers."""
    input:
        plan.stage_inputs,
    output:
        table="results/staged/{dataset}/staged.parquet",
    log:
        "results/logs/stage/{dataset}.log",
    localrule: flow.stays_on_login_node(*map(plan.dataset_text, plan.study.datasets))
    conda:
        flow.conda
    resources:
        **flow.resources("stage"),
    params:
        job=plan.stage,
    shell:
        JOB


rule shards:
    """Pack a dataset with one tokenizer, a folder a language."""
    input:
        staged=rules.stage.output.table,
        tokenizer="results/tokenizers/{tokenizer}/meta.json",
    output:
        table="results/packed/{dataset}/{tokenizer}/packed.parquet",
    log:
        "results/logs/shards/{dataset}/{tokenizer}.log",
    conda:
        flow.conda
    threads: flow.threads("pack")
    resources:
        **flow.resources("pack"),
    params:
        job=plan.pack,
    shell:
        JOB


rule roundtrip:
    """Read the shards back from disk and compare them with the documents."""
    input:
        staged=rules.stage.output.table,
        packed=rules.shards.output.table,
        tokenizer="results/tokenizers/{tokenizer}/meta.json",
    output:
        table="results/roundtrips/{dataset}/{tokenizer}.parquet",
    log:
        "results/logs/roundtrip/{dataset}/{tokenizer}.log",
    conda:
        flow.conda
    threads: flow.threads("roundtrip")
    resources:
        **flow.resources("roundtrip"),
    params:
        job=plan.roundtrip,
    shell:
        JOB


rule pack:
    """The `pack` target: build and verify every dataset, gated or not."""
    input:
        plan.pack_gate_inputs,
    output:
        table="results/pack_gate.parquet",
    log:
        "results/logs/pack.log",
    localrule: True
    conda:
        flow.conda
    resources:
        **flow.resources("small"),
    params:
        job=plan.pack_gate,
    shell:
        JOB
