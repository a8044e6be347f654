# tokgate's workflow. docs/rules.md lists its rules and targets, and rules/common.smk explains what
# all the rules have in common.

from snakemake.utils import min_version

min_version("9.20")


include: "rules/common.smk"
include: "rules/text.smk"
include: "rules/corpora.smk"
include: "rules/tokenizers.smk"
include: "rules/datasets.smk"
include: "rules/trials.smk"
include: "rules/measurements.smk"
include: "rules/gate.smk"


rule all:
    """Build the study's gate and its report."""
    default_target: True
    input:
        gate="results/gate.parquet",
        report="results/report.html",


onstart:
    flow.outcome.explain()


onsuccess:
    flow.outcome.finish(succeeded=True)


onerror:
    flow.outcome.finish(succeeded=False)
