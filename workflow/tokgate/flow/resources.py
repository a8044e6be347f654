"""Memory and run time from a job's input size. docs/cluster.md has the measurements."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from tokgate.config.tokenizers import Extend
from tokgate.flow import layout
from tokgate.flow.plan import Plan

MB_A_THREAD = 10
FETCHED_BYTES_GUESS = 10**11  # a remote dataset that has no budget, before it is staged
SENTENCES_KEPT_MB = 4000  # about what SentencePiece's 10 million lines come to


class Cost(NamedTuple):
    """Fixed, and for each MB of input. Measured values, with room to spare."""

    memory_mb: float
    memory_per_mb: float = 0.0
    seconds_per_mb: float = 0.0


COSTS = {
    "small": Cost(600),
    "source": Cost(1000, 0, 0.02),
    "corpus": Cost(1500, 0, 0.5),
    "unigram": Cost(500, 24, 8),
    "sp_bpe": Cost(500, 18, 1),
    "bpe": Cost(700, 5, 0.2),
    "pa": Cost(700, 5, 0.2),
    "extend": Cost(1000, 25, 6),
    "tags": Cost(600, 0, 0.2),
    "import": Cost(1500),
    "stage": Cost(1000, 0, 0.2),
    "pack": Cost(1000, 10, 0.3),
    "roundtrip": Cost(1000, 6, 1),
    "measure": Cost(2000),
}


class Resources:
    def __init__(self, plan: Plan, most_threads: int) -> None:
        self._most_threads = most_threads
        self._plan = plan
        self._study = plan.study

    def __call__(self, step: str) -> dict[str, Callable[..., int]]:
        """Snakemake's `mem_mb` and `runtime` for a rule. Each retry doubles both."""

        def mem_mb(wildcards: Any, attempt: int) -> int:
            cost, held, _ = self._estimate(step, wildcards)
            return math.ceil(cost.memory_mb + cost.memory_per_mb * held) << (attempt - 1)

        def runtime(wildcards: Any, attempt: int) -> int:
            cost, _, read = self._estimate(step, wildcards)
            return math.ceil(10 + cost.seconds_per_mb * read / 60) << (attempt - 1)

        return {"mem_mb": mem_mb, "runtime": runtime}

    def threads(self, step: str) -> Callable[[Any], int]:
        def threads(wildcards: Any) -> int:
            _, _, read = self._estimate(step, wildcards)
            return min(1 + int(read / MB_A_THREAD), self._most_threads)

        return threads

    def _estimate(self, step: str, wildcards: Any) -> tuple[Cost, float, float]:
        """The cost, the MB that memory follows, and the MB that time follows."""
        index = self._plan.index
        held = read = 0.0
        if step == "tokenizer":
            settings = self._study.tokenizers[wildcards.tokenizer]
            step = settings.flavor
            if corpus := self._study.corpus_of(wildcards.tokenizer):
                held = read = self._corpus_bytes(corpus)
            if step in ("unigram", "sp_bpe") or isinstance(settings, Extend):
                held = min(held, SENTENCES_KEPT_MB * 1e6)
        elif step == "corpus":
            local = index.files(self._plan.text, self._study.corpus_languages(wildcards.corpus))
            read = self._study.corpora[wildcards.corpus].bytes + sum(file.size for file in local)
        elif step == "source":
            source = self._plan.sources(self._study.datasets)[wildcards.source]
            read = sum(file.size for file in index.files([source]))
        elif step in ("stage", "pack", "roundtrip"):
            read = self._dataset_bytes(wildcards.dataset, staged=step != "stage")
            held = min(read, self._study.datasets[wildcards.dataset].shard_bytes)
        return COSTS[step], held / 1e6, read / 1e6

    def _corpus_bytes(self, name: str) -> int:
        """What was written, which may be far less than was asked for."""
        folder, budget = layout.corpus(name), self._study.corpora[name].bytes
        return _folder_bytes(folder) if (folder / "manifest.parquet").exists() else budget

    def _dataset_bytes(self, name: str, staged: bool) -> int:
        if staged and (layout.staged(name) / "staged.parquet").exists():
            return 2 * _folder_bytes(layout.staged(name))  # it is compressed
        dataset, sources = self._study.datasets[name], self._plan.dataset_text(name)
        size = sum(file.size for file in self._plan.index.files(sources, dataset.languages))
        if any(source.remote for source in sources):
            budget = (dataset.bytes_per_language or 0) * len(dataset.languages or [])
            size += budget or FETCHED_BYTES_GUESS
        return size


def _folder_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*.*"))
