# Measuring each tokenizer on the eval text, and joining the tables of the whole study.


rule measure_tokenizer:
    """Count one tokenizer's tokens in each language, and look for its faults."""
    input:
        due=flow.due("measure_tokenizer"),
        meta=META,
        corpus=corpus_of,
        base=base_of,
        dev=lambda w: dev_of(w) if requirements_of(w).dev == "all" else [],
        eval="results/parallel/eval.parquet",
        domains=DOMAINS,
        held_out=lambda w: HELD_OUT if settings_of(w).imported else [],
    output:
        tables=[update(f"results/measures/{{tokenizer}}/{kind}.parquet") for kind in MEASURED],
    params:
        member=lambda w: study.members[w.tokenizer],
        languages=study.languages,
        all_languages=study.parallel.all_languages,
    log:
        "results/logs/measure_tokenizer/{tokenizer}.log",
    conda:
        ENVIRONMENT
    resources:
        **flow.resources("measure_tokenizer"),
    shell:
        flow.command("measure_tokenizer")


rule join_measurements:
    """Join the tokenizers' measurements into fertility.parquet and the other tables."""
    input:
        due=flow.due("join_measurements", step="join"),
        parts=[
            f"results/measures/{name}/{kind}.parquet" for kind in MEASURED for name in tokenizers
        ],
    output:
        tables=study_tables(*MEASURED),
    log:
        "results/logs/join_measurements.log",
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        mem_mb=2000,
    shell:
        flow.command("join")


rule join_mixtures:
    """Join the corpora's manifests."""
    input:
        due=flow.due("join_mixtures", step="join"),
        parts=[f"results/corpora/{name}/manifest.parquet" for name in study.corpora],
    output:
        tables=study_tables("mixtures"),
    log:
        "results/logs/join_mixtures.log",
    localrule: True
    conda:
        ENVIRONMENT
    shell:
        flow.command("join")


rule join_packs:
    """Join the sizes, roundtrips and rare pieces of the datasets that the gate judges."""
    input:
        due=flow.due("join_packs", step="join"),
        parts=[
            path
            for kind in (PACKED, ROUNDTRIP, RARE_PIECES)
            for path in each_pack(kind, study.gated)
        ],
    output:
        tables=study_tables("packed", "roundtrip", "rare_pieces"),
    log:
        "results/logs/join_packs.log",
    localrule: True
    conda:
        ENVIRONMENT
    shell:
        flow.command("join")


rule join_blends:
    """Join the blends of the datasets that the gate judges."""
    input:
        due=flow.due("join_blends", step="join"),
        parts=each_pack(BLEND, [name for name in study.gated if datasets[name].is_blend]),
    output:
        tables=study_tables("blend"),
    log:
        "results/logs/join_blends.log",
    localrule: True
    conda:
        ENVIRONMENT
    shell:
        flow.command("join")
