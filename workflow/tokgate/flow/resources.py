"""Estimating the memory, run time and threads of the jobs whose needs grow with their input."""

import glob
import json
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import psutil

from tokgate.config.study import Study
from tokgate.errors import TokgateError
from tokgate.pack.datasets.division import stored_bytes
from tokgate.runtime.costs import DISTINCT_WORDS, ResourceModel, ResourceRequest
from tokgate.settings.source import Source
from tokgate.settings.stages import Dataset
from tokgate.steps.planning import Entry, from_entries
from tokgate.storage.tables import read_table
from tokgate.text.listing import Listings

USABLE_MEMORY = 0.9
FETCHED_BYTES_GUESS = 10**11  # a remote dataset that has no budget, before it is staged
PER_DOCUMENT_MB = 150  # MB of memory: a document is encoded and decoded whole
BLOCKLIST_MB = 500
PER_BLOCKLIST_MB = 40  # MB of memory, to index each MB of the blocklist as it is stored
CPU_FLOPS, GPU_FLOPS = 1e10, 1e12  # a second, on a slow core and on a GPU that a small model idles
BYTES_PER_PARAMETER = 32  # with its gradient, AdamW's moments and a checkpoint of them


class Estimates:
    """Has a method for each such step, which takes Snakemake's `wildcards` and `input`.

    Snakemake asks again once the inputs exist, so until then an estimate may be rough.
    """

    def __init__(self, study: Study, files_of: Callable[[Any], list[Entry]]) -> None:
        self._study, self._files_of, self._listings = study, files_of, Listings()

    def hash_local(self, wildcards: Any, input: Any) -> ResourceRequest:
        source = self._study.sources(self._study.datasets)[wildcards.source]
        return ResourceModel(1000, seconds_per_mb=0.02).of(self._bytes_on_disk([source]))

    def corpus(self, wildcards: Any, input: Any) -> ResourceRequest:
        study, name = self._study, wildcards.corpus
        local = self._bytes_on_disk(study.text or [], study.corpus_languages(name))
        return ResourceModel(1500, seconds_per_mb=0.5).of(local + study.corpora[name].bytes)

    def train(self, wildcards: Any, input: Any) -> ResourceRequest:
        settings, read = self._study.tokenizers[wildcards.tokenizer], 0
        if corpus := settings.requirements.corpus:  # which may be far smaller than its budget
            read = _folder_bytes(input.corpus) or self._study.corpora[corpus].bytes
        return settings.training_cost().of(read, held=read)

    def stage(self, wildcards: Any, input: Any) -> ResourceRequest:
        size = self._text_bytes(self._study.datasets[wildcards.dataset])
        return ResourceModel(1000, 0, 0.2).of(size)

    def part(self, wildcards: Any, input: Any) -> ResourceRequest:
        """One part of many gets one thread, as parts scale better."""
        dataset, size = self._study.datasets[wildcards.dataset], 0
        if not dataset.divided_by:
            request = self._whole_dataset(dataset, input.staged)
        else:
            with suppress(OSError, ValueError, KeyError):  # the plan is about to be written
                if dataset.parts:
                    size = _largest_part(str(input.plan), Path(input.plan).stat().st_mtime)
                else:
                    size = stored_bytes(from_entries(self._files_of(wildcards)))
            held = min(4 * size, dataset.shard_bytes)  # a stored MB may be four of text
            request = ResourceModel(1000, 10, 4).of(size, held)._replace(threads=1)
        more = 0.0 if dataset.decontaminate is None else BLOCKLIST_MB
        with suppress(OSError):  # the blocklist is about to be written
            more += more and PER_BLOCKLIST_MB * Path(input.blocklist).stat().st_size / 1e6
        return request._replace(memory_mb=request.memory_mb + more)

    def measure_tokenizer(self, wildcards: Any, input: Any) -> ResourceRequest:
        return ResourceModel(2000).of(0)

    def trial(self, wildcards: Any, input: Any) -> ResourceRequest:
        trial = self._study.trials[wildcards.trial]
        pieces = self._study.size_of(wildcards.tokenizer) or 2**17
        parameters, tokens = (
            trial.parameters + trial.width * pieces,
            _folder_bytes(input.packed) / 2,
        )
        if trial.documents_per_step:
            tokens = min(tokens, trial.steps * trial.documents_per_step * 2000)
        speed = GPU_FLOPS if trial.gpu else CPU_FLOPS * trial.threads
        minutes = min(10 + 6 * parameters * tokens / speed / 60, 1440)
        return ResourceRequest(
            2000 + BYTES_PER_PARAMETER * parameters / 1e6, minutes, trial.threads
        )

    def bigram(self, wildcards: Any, input: Any) -> ResourceRequest:
        size = _folder_bytes(input.packed)
        return ResourceModel(1000, 20, 0.3, memory_power=DISTINCT_WORDS).of(size, held=size)

    def _whole_dataset(self, dataset: Dataset, staged: str) -> ResourceRequest:
        size, longest = 2 * _folder_bytes(staged) or self._text_bytes(dataset), 0
        with suppress(OSError, TokgateError):  # it is missing or damaged, and about to be rebuilt
            longest = max(row.get("longest") or 0 for row in read_table(Path(staged)))
        request = ResourceModel(1000, 10, 1.3).of(size, min(size, dataset.shard_bytes))
        return request._replace(memory_mb=request.memory_mb + PER_DOCUMENT_MB * longest / 1e6)

    def _text_bytes(self, dataset: Dataset) -> int:
        size = self._bytes_on_disk(dataset.all_text, dataset.languages)
        if any(source.is_url for source in dataset.all_text):
            budget = (dataset.bytes_per_language or 0) * len(dataset.languages or [])
            size += budget or FETCHED_BYTES_GUESS
        return size

    def _bytes_on_disk(
        self, text: Sequence[Source], languages: Collection[str] | None = None
    ) -> int:
        files = (file for source in text for file in self._listings(source).on_disk_if_any())
        return sum(file.size for file in files if not languages or file.language in languages)


def _folder_bytes(output: str) -> int:
    """Return the size of the folder that holds an output, or 0 before it has been written."""
    folder = Path(output).parent
    names = glob.iglob("**/*.*", root_dir=folder, recursive=True)  # noqa: PTH207
    with suppress(FileNotFoundError):  # a job is replacing its files
        return sum((folder / name).stat().st_size for name in names) if Path(output).exists() else 0
    return 0


@cache
def _largest_part(plan: str, changed: float) -> int:
    return int(json.loads(Path(plan).read_bytes())["largest"])


def usable_memory_mb() -> int:
    """Return the memory that jobs may use on this machine. By default, Snakemake sets no limit."""
    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # a container's limit, if there is one
        free = min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return int(USABLE_MEMORY * free / 1e6)
