# Packing the datasets into shards. Each is packed by `part` jobs, which `gather` joins. A part gets
# its text from `stage` if the dataset is not divided, from `plan` if it has `parts`, and as the
# param `files` if it has `part_bytes`.


rule stage:
    """Sample a dataset's documents once, for all its tokenizers."""
    input:
        due=flow.due("stage"),
        records=lambda w: records_to_read(datasets[w.dataset].all_text),
        after=lambda w: flow.after(datasets[w.dataset].all_text),
    output:
        table=update("results/staged/{dataset}/staged.parquet"),
    params:
        text=lambda w: datasets[w.dataset].all_text,
        languages=lambda w: datasets[w.dataset].languages,
        selections=lambda w: datasets[w.dataset].selections,
        bytes_per_language=lambda w: datasets[w.dataset].bytes_per_language,
        seed=study.seed,
    log:
        "results/logs/stage/{dataset}.log",
    benchmark:
        "results/logs/benchmarks/stage/{dataset}.tsv"
    localrule: any(needs_the_login_node(each.all_text) for each in datasets.values())
    conda:
        ENVIRONMENT
    resources:
        **flow.resources("stage"),
    shell:
        flow.command("stage")


rule plan:
    """Divide a dataset's files among a given number of parts."""
    input:
        due=flow.due("plan"),
        records=lambda w: records(datasets[w.dataset].all_text),
    output:
        plan=update("results/plans/{dataset}.json"),
    params:
        text=lambda w: datasets[w.dataset].all_text,
        languages=lambda w: datasets[w.dataset].languages,
        selections=lambda w: datasets[w.dataset].selections,
        parts=lambda w: datasets[w.dataset].parts,
        min_shard_tokens=lambda w: datasets[w.dataset].min_shard_tokens,
    log:
        "results/logs/plan/{dataset}.log",
    wildcard_constraints:
        dataset=one_of(name for name, each in datasets.items() if each.parts),
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        mem_mb=1500,
    shell:
        flow.command("plan")


checkpoint list_dataset:
    """Wait until a dataset's files are made or listed, so that `part_bytes` can divide them."""
    input:
        due=lambda w: flow.due_unless_present(
            flow.after(datasets[w.dataset].all_text) + [f"{flow.results}/plans/{w.dataset}.listed"]
        ),
        records=lambda w: records_to_read(datasets[w.dataset].all_text),
        after=lambda w: flow.after(datasets[w.dataset].all_text),
    output:
        flag=touch("results/plans/{dataset}.listed"),


rule blocklist:
    """Collect the held-out and benchmark text that a dataset must not contain."""
    input:
        due=flow.due("blocklist"),
        records=lambda w: records_to_read(datasets[w.dataset].decontaminate),
        held_out=HELD_OUT,
        after=lambda w: flow.after(datasets[w.dataset].decontaminate),
    output:
        table=update("results/blocklists/{dataset}.parquet"),
    params:
        text=lambda w: datasets[w.dataset].decontaminate or [],
    log:
        "results/logs/blocklist/{dataset}.log",
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        mem_mb=2000,
    shell:
        flow.command("blocklist")


rule part:
    """Pack one part of a dataset into shards, and check that they decode back."""
    input:
        unpack(text_of_part),
        due=flow.due("part"),
        meta=META,
    output:
        receipt=update("results/parts/{dataset}/{tokenizer}/{part}.json"),
    params:
        packing=lambda w: datasets[w.dataset].packing,
        seed=study.seed,
        files=flow.files_of_part,
        urls=flow.urls_of_part,
        tokenizer_name=name_for_nanotron,
        patterns=lambda w: [source.path or "" for source in datasets[w.dataset].all_text],
        removal_list=lambda w: datasets[w.dataset].remove or "",
    log:
        "results/logs/part/{dataset}/{tokenizer}/{part}.log",
    benchmark:
        "results/logs/benchmarks/part/{dataset}/{tokenizer}/{part}.tsv"
    conda:
        ENVIRONMENT
    threads: flow.threads("part")
    resources:
        **flow.resources("part"),
    shell:
        flow.command("part")


rule gather:
    """Join the parts' receipts into a manifest for each language, and list what they dropped."""
    input:
        due=flow.due("gather"),
        receipts=receipts,
        meta=META,
    output:
        table=update(PACKED),
        roundtrip=update(ROUNDTRIP),
        rare=update(RARE_PIECES),
    params:
        packing=lambda w: datasets[w.dataset].packing,
        is_blend=lambda w: datasets[w.dataset].is_blend,
        removal_list=lambda w: datasets[w.dataset].remove,
    log:
        "results/logs/gather/{dataset}/{tokenizer}.log",
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        mem_mb=2000,
    shell:
        flow.command("gather")


rule blend:
    """Weigh the languages' shards for Megatron, and count each language's epochs."""
    input:
        due=flow.due("blend"),
        packed=PACKED,
    output:
        table=update(BLEND),
    params:
        weights=lambda w: datasets[w.dataset].weights_by_folder,
        tokens=lambda w: datasets[w.dataset].tokens,
        data_root=lambda w: datasets[w.dataset].data_root,
        has_export=lambda w: datasets[w.dataset].export,
    log:
        "results/logs/blend/{dataset}/{tokenizer}.log",
    wildcard_constraints:
        dataset=one_of(name for name, each in datasets.items() if each.is_blend),
    localrule: True
    conda:
        ENVIRONMENT
    shell:
        flow.command("blend")


rule export:
    """Put the tokenizer beside its shards, in the format of transformers."""
    input:
        due=flow.due("export"),
        packed=PACKED,
        meta=META,
    output:
        config=update(EXPORT),
    log:
        "results/logs/export/{dataset}/{tokenizer}.log",
    wildcard_constraints:
        dataset=one_of(name for name, each in datasets.items() if each.export),
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        mem_mb=2000,
    shell:
        flow.command("export")
