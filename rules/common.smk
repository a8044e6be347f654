# What the rules have in common.
#
# - `flow.command(STEP)` calls the function STEP of workflow/tokgate/steps/ with the named inputs,
#   outputs and params. The params are all that a job sees of the config.
# - The input `due` makes Snakemake run a job whose proof in results/proofs/ no longer matches its
#   params, its libraries' versions or the bytes of its files.
# - The input `after` has the text that your own rules make, if they make any.
# - Outputs are marked `update`, so that Snakemake does not delete them first. A job whose inputs
#   came out the same then ends at once, and leaves them alone.
# - A `localrule` is small or needs the network, and stays on a cluster's login node.

from tokgate.analysis.measuring import MEASURED
from tokgate.config.project import bundled
from tokgate.flow.launch import TOKGATE, Flow
from tokgate.flow.wildcards import one_of, undeclared_paths
from tokgate.pack.formats.megatron import BLEND_FILES

flow = Flow.of(workflow, config, rules, checkpoints)
study = flow.study  # the config, validated, with every default written out
tokenizers, datasets, trials = study.tokenizers, study.datasets, study.trials
sources = study.sources(datasets)  # the places that text is read from, each under a short hash

ENVIRONMENT = str(bundled() / "envs" / "environment.yaml")
UNGATED = [name for name in datasets if name not in study.gated]
HELD_OUT = [f"results/parallel/{split}.parquet" for split in study.splits]
DOMAINS = [f"results/domains/{domain}.parquet" for domain in study.domains]
META = "results/tokenizers/{tokenizer}/meta.json"
PACKED = "results/packed/{dataset}/{tokenizer}/packed.parquet"
ROUNDTRIP = "results/roundtrips/{dataset}/{tokenizer}.parquet"
RARE_PIECES = "results/rare_pieces/{dataset}/{tokenizer}.parquet"
BLEND = "results/packed/{dataset}/{tokenizer}/blend.parquet"
EXPORT = "results/packed/{dataset}/{tokenizer}/transformers/tokenizer_config.json"
TABLES = [
    f"results/{kind}.parquet"
    for kind in [*MEASURED, "mixtures", "packed", "roundtrip", "rare_pieces"]
    + [kind for kind, is_wanted in study.optional_tables.items() if is_wanted]
]


envvars:
    "TOKGATE_RUN",  # the folder with this run's plan, which a cluster's jobs have to find


wildcard_constraints:
    corpus=one_of(study.corpora),
    dataset=one_of(datasets),
    domain=one_of(study.domains),
    part="[0-9]{5}|[0-9a-f]{16}",
    seed="[1-9][0-9]*",
    source=one_of(sources),
    split=one_of(study.splits),
    tokenizer=one_of(tokenizers),
    trial=one_of(trials),


def records(text):
    """The files that say what these sources hold."""
    return [f"results/{flow.listings(source).record}" for source in text or []]


def records_to_read(text):
    """The records that a reader needs. A plain path can be read without one."""
    return records(source for source in text or [] if flow.listings(source).needs_record)


def all_records(names):
    """The records of the corpora's text, the held-out text and these datasets' text."""
    return list(dict.fromkeys(records(study.sources(names).values())))


def ungated_records():
    others = set(all_records(datasets)) - set(all_records(study.gated))
    return sorted(path.removeprefix("results/") for path in others)


def study_tables(*kinds):
    return [report(update(f"results/{kind}.parquet"), category="Tables") for kind in kinds]


def needs_the_login_node(text):
    """Whether these sources are fetched from a network that a cluster's nodes cannot reach."""
    return study.offline_nodes and any(source.is_url for source in text or [])


def has_random_offsets(wildcards):
    """Whether a corpus is a replicate that may start anywhere in the lines of a file:// source."""
    on_disk = (source for source in study.text if source.is_url and source.disk_path)
    is_plain = any(source.is_plain_lines(source.path) for source in on_disk)
    return study.is_replicate(wildcards.corpus) and is_plain


def trained(kind):
    """A wildcard constraint for the trained tokenizers that have this kind of model."""
    return one_of(name for name in study.trained if study.model_kind(name) == kind)


def maker_of_file(wildcards):
    """The outputs whose jobs also write an undeclared folder or file."""
    kind, *names = wildcards.path.split("/")
    flow.expect(wildcards.path)
    if kind == "tokenizers":
        return META.format(tokenizer=names[0])
    if kind == "corpora":
        return f"results/corpora/{names[0]}/manifest.parquet"
    dataset, tokenizer, *inside = names
    if datasets[dataset].export and inside[:1] == ["transformers"]:
        return EXPORT.format(dataset=dataset, tokenizer=tokenizer)
    is_blend_file = len(inside) == 1 and inside[0] in BLEND_FILES
    if is_blend_file or not inside:
        return each_pack(PACKED, [dataset], tokenizer) + blends_and_exports([dataset], tokenizer)
    return PACKED.format(dataset=dataset, tokenizer=tokenizer)


def requirements_of(wildcards):
    """What a tokenizer's flavor reads in training."""
    return tokenizers[wildcards.tokenizer].requirements


def corpus_of(wildcards):
    name = requirements_of(wildcards).corpus
    return f"results/corpora/{name}/manifest.parquet" if name else []


def dev_of(wildcards):
    is_read = requirements_of(wildcards).dev and "dev" in study.splits
    return "results/parallel/dev.parquet" if is_read else []


def base_of(wildcards):
    name = requirements_of(wildcards).base
    return META.format(tokenizer=name) if name else []


def settings_of(wildcards):
    return tokenizers[wildcards.tokenizer]


def seed_of(wildcards):
    return study.seed if requirements_of(wildcards).seed else None


def languages_of(wildcards):
    return study.languages if requirements_of(wildcards).language_order else None


def files_named_by(wildcards):
    """A tokenizer's own script, template or protected text, if your rules make any of them."""
    settings = settings_of(wildcards)
    files = settings.named_files() | settings.template_files()
    return flow.after([], *files.values())


def text_of_part(wildcards):
    """The inputs that depend on a part's dataset. With one function for them, planning is faster."""
    name, dataset = wildcards.dataset, datasets[wildcards.dataset]
    found = {} if dataset.divided_by else dict(staged=f"results/staged/{name}/staged.parquet")
    if dataset.parts:
        found.update(plan=f"results/plans/{name}.json")
    if dataset.decontaminate is not None:
        found.update(blocklist=f"results/blocklists/{name}.parquet")
    return found


def name_for_nanotron(wildcards):
    """Where training will find the tokenizer's export, which nanotron's shards have to name."""
    dataset = datasets[wildcards.dataset]
    if dataset.format != "nanotron":
        return None
    is_local = dataset.data_root and "://" not in dataset.data_root
    root = dataset.data_root if is_local else f"{flow.results}/packed/{wildcards.dataset}"
    return f"{root.rstrip('/')}/{wildcards.tokenizer}/transformers"


def receipts(wildcards):
    folder = f"results/parts/{wildcards.dataset}/{wildcards.tokenizer}"
    return [f"{folder}/{part}.json" for part in flow.parts(wildcards.dataset)]


def each_pack(pattern, names, only=None):
    """A file for each tokenizer of each of these datasets, or `only` for one."""
    packs = (pack for pack in study.packs(names) if only in (None, pack[1]))
    return [pattern.format(dataset=dataset, tokenizer=tokenizer) for dataset, tokenizer in packs]


def blends_and_exports(names, only=None):
    """What these datasets ask for beside their shards."""
    blends = each_pack(BLEND, [name for name in names if datasets[name].is_blend], only)
    return blends + each_pack(EXPORT, [name for name in names if datasets[name].export], only)


def trial_runs():
    """The table of each model that the trials make."""
    return [
        f"results/trials/{name}/{tokenizer}/{run}.parquet"
        for name, trial in trials.items()
        for tokenizer in trial.tokenizers
        for run in (["bigram"] if trial.model == "bigram" else range(1, trial.seeds + 1))
    ]


def shards_of_trial(wildcards):
    return PACKED.format(dataset=trials[wildcards.trial].dataset, tokenizer=wildcards.tokenizer)
