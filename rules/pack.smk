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
        table="results/packed/{dataset}/{tokenizer}/packed.parquet",
    log:
        "results/logs/shards/{dataset}/{tokenizer}.log",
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
        packed=rules.shards.output.table,
        meta=TOKENIZER,
    output:
        table="results/roundtrips/{dataset}/{tokenizer}.parquet",
        rare="results/rare_pieces/{dataset}/{tokenizer}.parquet",
    log:
        "results/logs/roundtrip/{dataset}/{tokenizer}.log",
    conda:
        flow.conda
    threads: flow.threads(steps.pack.roundtrip)
    resources:
        **flow.resources(steps.pack.roundtrip),
    shell:
        flow.run(steps.pack.roundtrip)


rule pack:
    """The `pack` target: build and verify every dataset, gated or not."""
    input:
        roundtrips=each_pack(rules.roundtrip.output.table, study.datasets),
        records=records_of(study.datasets),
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
