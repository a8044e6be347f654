rule train:
    """Train or extend a tokenizer."""
    input:
        plan.tokenizer_inputs,
    output:
        meta="results/tokenizers/{tokenizer}/meta.json",
    log:
        "results/logs/tokenizer/{tokenizer}.log",
    wildcard_constraints:
        tokenizer=one_of(plan.trained),
    conda:
        flow.conda
    threads: flow.threads("tokenizer")
    resources:
        **flow.resources("tokenizer"),
    params:
        job=plan.tokenizer,
    shell:
        JOB


rule import_tokenizer:
    """Copy somebody else's tokenizer, from a folder or the hub."""
    output:
        meta="results/tokenizers/{tokenizer}/meta.json",
    log:
        "results/logs/tokenizer/{tokenizer}.log",
    wildcard_constraints:
        tokenizer=one_of(plan.imported),
    localrule: True
    conda:
        flow.conda
    resources:
        **flow.resources("tokenizer"),
    params:
        job=plan.tokenizer,
    shell:
        JOB
