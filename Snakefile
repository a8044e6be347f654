# This file makes a rule of each step, and says where and how its jobs run. What each rule reads and
# writes, and the settings that it depends on, are in workflow/tokgate/steps/graph.py. They are kept
# there so that `tokgate gate` can check the results against them without Snakemake.

from snakemake.utils import min_version

from tokgate.flow.launch import Launch, one_of
from tokgate.steps import STEPS
from tokgate.steps.graph import joined_tables

min_version("9.27")

flow = Launch.of(workflow, config)
study = flow.study  # the config, validated, with every default written out


wildcard_constraints:
    corpus=one_of(study.corpora),
    dataset=one_of(study.datasets),
    domain=one_of(study.domains),
    part="[0-9]{5}|[0-9a-f]{16}",
    seed="[1-9][0-9]*",
    source=one_of(study.sources(study.datasets)),
    split=one_of(study.splits),
    table=one_of(joined_tables(study)),
    tokenizer=one_of(study.tokenizers),
    trial=one_of(study.trials),


# Some rules apply to only some of the tokenizers or datasets.
CONSTRAINTS = {
    "train": {"tokenizer": one_of(study.trained)},
    "import_tokenizer": {"tokenizer": one_of(study.imported)},
    "plan": {"dataset": one_of(name for name, each in study.datasets.items() if each.parts)},
}

# These rules are sent to a cluster's nodes. The others are small or need the network, and stay on
# the login node.
ON_NODES = ["hash_local", "train", "part", "trial", "bigram", "measure"]
dataset_text = [source for dataset in study.datasets.values() for source in dataset.all_text]
for name, sources in {"corpus": study.text or [], "stage": dataset_text}.items():
    if not (study.offline_nodes and any(source.remote for source in sources)):
        ON_NODES.append(name)

# Snakemake deletes a job's outputs before it starts. These have to stay, because they hold a pinned
# revision, or because a training run may be reading them.
UPDATED = ["list_remote", "import_tokenizer", "export"]

for step in STEPS.values():

    rule:
        name:
            step.name
        input:
            unpack(flow.inputs(step)),
        output:
            **flow.outputs(step, update if step.name in UPDATED else str),
        log:
            flow.log(step),
        wildcard_constraints:
            **CONSTRAINTS.get(step.name, {}),
        localrule: step.name not in ON_NODES
        conda:
            flow.conda
        threads: flow.threads(step)
        resources:
            **flow.resources(step),
        shell:
            flow.run(step)


rule all:
    default_target: True
    input:
        rules.gate.output.table,
        rules.report.output.page,


onsuccess:
    flow.finish(succeeded=True)


onerror:
    flow.finish(succeeded=False)
