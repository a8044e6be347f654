rule trial:
    """Train a small model on one tokenizer's shards, and score it on held-out text."""
    input:
        packed=lambda w: path(PACKED, dataset=trial(w).dataset, tokenizer=w.tokenizer),
        verified=lambda w: path(ROUNDTRIP, dataset=trial(w).dataset, tokenizer=w.tokenizer),
        meta=TOKENIZER,
        eval=path(rules.parallel.output.table, split="eval"),
        domains=expand(rules.domain.output.table, domain=study.domains),
    output:
        table="results/trials/{trial}/{tokenizer}/{seed}.parquet",
    log:
        "results/logs/trial/{trial}/{tokenizer}/{seed}.log",
    conda:
        flow.conda
    threads: lambda w: trial(w).threads
    resources:
        **flow.resources(steps.trial.trial),
        gpu=lambda w: int(trial(w).gpu),
    params:
        training=lambda w: trial(w).training,
        study_seed=study.seed,
        languages=study.languages,
        scored=lambda w: study.scored_in(trial(w)),
    shell:
        flow.run(steps.trial.trial)
