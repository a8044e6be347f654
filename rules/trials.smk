# Training small models on each tokenizer's shards, to compare their losses.


rule trial:
    """Train a small decoder on one tokenizer's shards, and score it on held-out text."""
    input:
        due=flow.due("trial"),
        packed=shards_of_trial,
        meta=META,
        eval="results/parallel/eval.parquet",
        domains=DOMAINS,
    output:
        table=update("results/trials/{trial}/{tokenizer}/{seed}.parquet"),
    params:
        languages=study.languages,
        scored=lambda w: study.scored_in(trials[w.trial]),
        training=lambda w: trials[w.trial].training,
        study_seed=study.seed,
    log:
        "results/logs/trial/{trial}/{tokenizer}/{seed}.log",
    benchmark:
        "results/logs/benchmarks/trial/{trial}/{tokenizer}/{seed}.tsv"
    conda:
        ENVIRONMENT
    threads: lambda w: trials[w.trial].threads
    resources:
        **flow.resources("trial"),
        gpu=lambda w: int(trials[w.trial].gpu),
    shell:
        flow.command("trial")


rule bigram:
    """Count a bigram model on one tokenizer's shards, and score it on held-out text."""
    input:
        due=flow.due("bigram"),
        packed=shards_of_trial,
        meta=META,
        eval="results/parallel/eval.parquet",
        domains=DOMAINS,
    output:
        table=update("results/trials/{trial}/{tokenizer}/bigram.parquet"),
    params:
        languages=study.languages,
        scored=lambda w: study.scored_in(trials[w.trial]),
    log:
        "results/logs/bigram/{trial}/{tokenizer}.log",
    conda:
        ENVIRONMENT
    resources:
        **flow.resources("bigram"),
    shell:
        flow.command("bigram")


rule join_trials:
    """Join the scores of all trials."""
    input:
        due=flow.due("join_trials", step="join"),
        parts=trial_runs(),
    output:
        tables=study_tables("trials"),
    log:
        "results/logs/join_trials.log",
    localrule: True
    conda:
        ENVIRONMENT
    shell:
        flow.command("join")
