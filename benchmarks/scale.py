"""The steps of slurm_scale.sh that need Python. Each runs in the study's folder."""

import json
import re
import sys
import warnings
from collections import Counter
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import yaml

import tokgate
from encoder import as_documents

FOLDER = Path("results/packed/big/t")
POOLS = ["a", "b", "c", "d"]  # the corpus's languages are dealt out to these, which are blended
CONTEXT = 4096


def write(corpus: str, tokenizer: str, copies: str) -> None:
    """Write the text and the config. Each copy's documents begin with its number."""
    files = as_documents(sorted(Path(corpus).glob("*.txt")), Path("once"))
    for number, pool in enumerate(POOLS):
        data = b"".join(map(Path.read_bytes, files[number :: len(POOLS)]))
        Path("text", pool).mkdir(parents=True)
        Path(f"{pool}.eval").write_text("a\n")
        for copy in range(int(copies)):
            numbered = data.replace(b'{"text": "', b'{"text": "%d ' % copy)
            Path("text", pool, f"{copy:03d}.jsonl").write_bytes(numbered)
    size = sum(path.stat().st_size for path in files) * int(copies)
    big = {"part_bytes": size // 20, "dtype": "auto", "tokens": 10**9, "export": True}
    config = {
        "languages": POOLS,
        "text": {"path": "text/{lang}/*.jsonl"},
        "parallel": {"eval": {"path": "{lang}.eval"}},
        "tokenizers": {"t": {"flavor": "import", "path": tokenizer}},
        "datasets": {"big": big},
    }
    Path("config/config.yaml").write_text(yaml.safe_dump(config))


def summarise(seconds: str) -> None:
    size = sum(path.stat().st_size for path in Path("text").rglob("*.jsonl"))
    manifests = [json.loads(path.read_bytes()) for path in FOLDER.glob("*/manifest.json")]
    shards = sum(path.stat().st_size for path in FOLDER.rglob("shard_*"))
    logs = "".join(path.read_text() for path in Path("results/logs").rglob("*.log"))
    tables = [
        path.read_text().split() for path in Path("results/logs/benchmarks/part").rglob("*.tsv")
    ]
    cpu = sum(float(words[words.index("cpu_time") + len(words) // 2]) for words in tables)
    peak = max(map(int, re.findall(r"a peak of (\d+) MB", logs)))
    print(
        f"{size / 1e9:.1f} GB in {seconds} s ({size / 1e6 / int(seconds):.0f} MB/s), as "
        f"{len(tables)} parts with {cpu:.0f} CPU s; {sum(m['tokens'] for m in manifests):,} tokens "
        f"in {sum(len(m['shards']) for m in manifests)} shards of {shards / 1e9:.1f} GB; "
        f"the largest job took {peak} MB"
    )


def read() -> None:
    """Draw samples from the blend with megatron-core, and find their documents in the source."""
    warnings.simplefilter("ignore")
    from megatron.core.datasets.blended_megatron_dataset_builder import (
        BlendedMegatronDatasetBuilder,
    )
    from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig
    from megatron.core.datasets.utils import get_blend_from_list

    tokenizer = tokgate.load("results/tokenizers/t")
    end = tokenizer.eos_token_id
    config = GPTDatasetConfig(
        blend=get_blend_from_list((FOLDER / "data_path.txt").read_text().split()),
        split="100,0,0",
        mid_level_dataset_surplus=0.5,
        random_seed=1,
        sequence_length=CONTEXT,
        tokenizer=SimpleNamespace(eod=end, vocab_size=tokenizer.vocab_size, unique_identifiers={}),
        **dict.fromkeys(["reset_position_ids", "reset_attention_mask", "eod_mask_loss"], False),
        create_attention_mask=False,
    )
    sizes = [10**9 // CONTEXT, 0, 0]
    blend = BlendedMegatronDatasetBuilder(GPTDataset, sizes, lambda: True, config).build()[0]
    lines = (line for path in Path("once").iterdir() for line in path.read_bytes().splitlines())
    source = {json.loads(line)["text"] for line in lines}
    found: Counter[bool] = Counter()
    for index in range(0, sizes[0], sizes[0] // 2000):
        ids = blend[index]["tokens"].tolist()
        ends = [at for at, token in enumerate(ids) if token == end]
        for start, stop in pairwise(ends):
            found[tokenizer.decode(ids[start + 1 : stop]).partition(" ")[2] in source] += 1
    print(f"megatron-core blends {len(blend.datasets)} shards into {len(blend):,} samples")
    print(f"{found[True]:,} of {found.total():,} whole documents in 2,000 of them are the source's")
    sys.exit(found[False] > 0 or not found[True])


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
