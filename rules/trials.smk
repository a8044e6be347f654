# Training small models on each tokenizer's shards, to compare their losses.


rule trial:
    """Train a small decoder on one tokenizer's shards, and score it on held-out text."""
    input:
        packed=shards_of_trial,
        meta=META,
        eval="results/parallel/eval.parquet",
        domains=DOMAINS,
        due=flow.due("trial"),
    output:
        table=update("results/trials/{trial}/{tokenizer}/{seed}.parquet"),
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
    params:
        languages=study.languages,
        scored=lambda w: study.scored_in(trials[w.trial]),
        training=lambda w: trials[w.trial].training,
        study_seed=study.seed,
    shell:
        flow.command("trial")


rule bigram:
    """Count a bigram model on one tokenizer's shards, and score it on held-out text."""
    input:
        packed=shards_of_trial,
        meta=META,
        eval="results/parallel/eval.parquet",
        domains=DOMAINS,
        due=flow.due("bigram"),
    output:
        table=update("results/trials/{trial}/{tokenizer}/bigram.parquet"),
    log:
        "results/logs/bigram/{trial}/{tokenizer}.log",
    conda:
        ENVIRONMENT
    resources:
        **flow.resources("bigram"),
    params:
        languages=study.languages,
        scored=lambda w: study.scored_in(trials[w.trial]),
    shell:
        flow.command("bigram")


rule join_trials:
    """Join the scores of all trials."""
    input:
        parts=trial_runs(),
        due=flow.due("join_trials", step="join"),
    output:
        tables=study_tables("trials"),
    log:
        "results/logs/join_trials.log",
    localrule: True
    conda:
        ENVIRONMENT
    shell:
        flow.command("join")
