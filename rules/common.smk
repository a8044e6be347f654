# Every rule runs this. Its one param is JSON that holds just that job's settings.
JOB = (
    'PYTHONPATH="$TOKGATE_PYTHONPATH" "$TOKGATE_PYTHON" -P -m tokgate job {params.job:q}'
    " --threads {threads} --memory {resources.mem_mb} --log {log:q}"
)


wildcard_constraints:
    corpus=one_of(plan.study.corpora),
    dataset=one_of(plan.study.datasets),
    source="[0-9a-f]+",
    split=one_of(plan.splits),
    table=one_of(TABLES),
    tokenizer=one_of(plan.study.tokenizers),


onsuccess:
    flow.finish()


onerror:
    flow.explain()
