# A dataset with `parts` is packed by these rules, in place of stage, shards and roundtrip.


rule plan:
    """Divide a dataset's files among its parts."""
    input:
        records=lambda w: [record(source) for source in dataset(w).text],
    output:
        plan="results/plans/{dataset}.json",
    log:
        "results/logs/plan/{dataset}.log",
    wildcard_constraints:
        dataset=IN_PARTS,
    localrule: True
    conda:
        flow.conda
    resources:
        **flow.resources(steps.parts.plan),
    params:
        text=lambda w: dataset(w).text,
        languages=lambda w: dataset(w).languages,
        parts=lambda w: dataset(w).parts,
        min_shard_tokens=lambda w: dataset(w).min_shard_tokens,
    shell:
        flow.run(steps.parts.plan)


rule part:
    """Pack one part straight from its source, and read it back."""
    input:
        plan=rules.plan.output.plan,
        meta=TOKENIZER,
    output:
        receipt="results/parts/{dataset}/{tokenizer}/{part}.json",
    log:
        "results/logs/part/{dataset}/{tokenizer}/{part}.log",
    wildcard_constraints:
        dataset=IN_PARTS,
    conda:
        flow.conda
    resources:
        **flow.resources(steps.parts.part),
    params:
        packing=lambda w: dataset(w).packing,
        seed=study.seed,
    shell:
        flow.run(steps.parts.part)


rule gather:
    """Join the parts' receipts into a manifest for each language."""
    input:
        receipts=receipts,
        meta=TOKENIZER,
    output:
        table=PACKED,
        roundtrip=ROUNDTRIP,
        rare=RARE,
    log:
        "results/logs/gather/{dataset}/{tokenizer}.log",
    wildcard_constraints:
        dataset=IN_PARTS,
    localrule: True
    conda:
        flow.conda
    resources:
        **flow.resources(steps.parts.gather),
    params:
        packing=lambda w: dataset(w).packing,
    shell:
        flow.run(steps.parts.gather)
