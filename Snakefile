from snakemake.utils import min_version

from tokgate.flow.launch import Launch, one_of
from tokgate.flow.plan import MEASURED, TABLES

min_version("9.27")

flow = Launch(workflow)
plan = flow.plan


include: "rules/common.smk"
include: "rules/text.smk"
include: "rules/corpus.smk"
include: "rules/train.smk"
include: "rules/pack.smk"
include: "rules/analysis.smk"
include: "rules/report.smk"


rule all:
    default_target: True
    input:
        rules.gate.output.table,
        rules.report.output.page,
