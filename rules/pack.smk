rule stage:
    """Sample a dataset's documents once, for all its tokenizers."""
    input:
        records=lambda w: records_to_read(dataset(w).text),
    output:
        table="results/staged/{dataset}/staged.parquet",
    log:
        "results/logs/stage/{dataset}.log",
    localrule: flow.stays_on_login_node(*[each.text for each in study.datasets.values()])
    conda:
        flow.conda
    resources:
        **flow.resources(steps.pack.stage),
    params:
        text=lambda w: dataset(w).text,
        languages=lambda w: dataset(w).languages,
        bytes_per_language=lambda w: dataset(w).bytes_per_language,
        seed=study.seed,
    shell:
        flow.run(steps.pack.stage)


rule shards:
    """Pack a dataset with one tokenizer, a folder for each language."""
    input:
        staged=rules.stage.output.table,
        meta=TOKENIZER,
    output:
        table=PACKED,
    log:
        "results/logs/shards/{dataset}/{tokenizer}.log",
    wildcard_constraints:
        dataset=IN_ONE_JOB,
    conda:
        flow.conda
    threads: flow.threads(steps.pack.shards)
    resources:
        **flow.resources(steps.pack.shards),
    params:
        packing=lambda w: dataset(w).packing,
        seed=study.seed,
    shell:
        flow.run(steps.pack.shards)


rule roundtrip:
    """Read the shards back, compare them with the documents, and find the pieces that they lack."""
    input:
        staged=rules.stage.output.table,
        packed=PACKED,
        meta=TOKENIZER,
    output:
        table=ROUNDTRIP,
        rare=RARE,
    log:
        "results/logs/roundtrip/{dataset}/{tokenizer}.log",
    wildcard_constraints:
        dataset=IN_ONE_JOB,
    conda:
        flow.conda
    threads: flow.threads(steps.pack.roundtrip)
    resources:
        **flow.resources(steps.pack.roundtrip),
    shell:
        flow.run(steps.pack.roundtrip)


rule blend:
    """Weigh the languages' shards for Megatron, and count each language's epochs."""
    input:
        packed=PACKED,
    output:
        table="results/packed/{dataset}/{tokenizer}/blend.parquet",
    log:
        "results/logs/blend/{dataset}/{tokenizer}.log",
    localrule: True
    conda:
        flow.conda
    resources:
        **flow.resources(steps.pack.blend),
    params:
        weights=lambda w: dataset(w).weights,
        tokens=lambda w: dataset(w).tokens,
        data_root=lambda w: dataset(w).data_root,
    shell:
        flow.run(steps.pack.blend)


rule export:
    """Put the tokenizer beside its shards, for transformers."""
    input:
        packed=PACKED,
        meta=TOKENIZER,
    output:
        config="results/packed/{dataset}/{tokenizer}/transformers/tokenizer_config.json",
    log:
        "results/logs/export/{dataset}/{tokenizer}.log",
    localrule: True
    conda:
        flow.conda
    resources:
        **flow.resources(steps.pack.export),
    shell:
        flow.run(steps.pack.export)


rule pack:
    """The `pack` target: build and verify every dataset, gated or not."""
    input:
        roundtrips=each_pack(ROUNDTRIP, study.datasets),
        records=records_of(study.datasets),
        extras=extras(study.datasets),
    output:
        table="results/pack_gate.parquet",
    log:
        "results/logs/pack.log",
    localrule: True
    conda:
        flow.conda
    resources:
        **flow.resources(steps.pack.pack),
    params:
        study=study.model_dump(mode="json", exclude={"gate"}),
    shell:
        flow.run(steps.pack.pack)
