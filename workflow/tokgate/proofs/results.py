"""Reading a results folder: its proofs, and how its files compare with them."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from glob import glob
from itertools import chain
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from tokgate.config.defaults import with_former_defaults
from tokgate.proofs.hashes import Hashes
from tokgate.proofs.proof import Job, Proof, flat
from tokgate.steps import STEPS, step_named
from tokgate.steps.step import FileHashes, call
from tokgate.storage.serialization import digest
from tokgate.text.listing import Listings

GONE, NEW, CHANGED = "is gone", "is new", "has changed"
PROVENANCE_IN_META = {
    "flavor",
    "settings",
    "corpus",
    "trainer",
    "revision",
    "sha256",
    "frozen",
    "written_files",
}

Change = tuple[str, str]  # a file's name, and one of the three above


class Results:
    """One look at a results folder, in which each proof is read and each source is listed once.

    Call `hashes.save()` afterwards, so that the next look need not hash the same files.
    """

    def __init__(self, root: Path, *, deep: bool = False) -> None:
        self.root = root
        self.cache = root / ".cache"
        self.hashes = Hashes(self.cache / "hashes", deep=deep)
        self.listings = Listings(root)
        self._proofs: dict[str, Proof | None] = {}
        self._files: dict[str, dict[str, Path]] = {}
        self._fingerprints: dict[tuple[str, bool], str] = {}

    def proof_path(self, result: str) -> Path:
        """Return where a result's proof is stored."""
        return self.root / "proofs" / f"{result}.json"

    def proof(self, result: str) -> Proof | None:
        """Return a result's proof, or None if it has none or the proof is damaged."""
        if result not in self._proofs:
            self._proofs[result] = None
            with suppress(FileNotFoundError, ValidationError):
                proof = Proof.model_validate_json(self.proof_path(result).read_bytes())
                job = proof.job
                if proof.key == proof.computed_key() and job.result == result and job.step in STEPS:
                    if proof.format_version == 1:
                        job.patterns = step_named(job.step).patterns(result)
                        proof.former_key = proof.key
                        if job.step == "corpus":  # which left out its default
                            job.params["settings"].setdefault("decontaminate", False)
                        if job.step == "train":
                            job.params["settings"] = with_former_defaults(job.params["settings"])
                    self._proofs[result] = proof
        return self._proofs[result]

    def find_files(self, job: Job, others: Iterable[str]) -> dict[str, Path]:
        """Return those of a job's files that exist, by their names within the results."""
        # Unlike `Path.glob`, this skips the hidden folders that other jobs create and remove.
        found = (glob(each, root_dir=self.root, recursive=True) for each in job.patterns)  # noqa: PTH207
        paths = {name: self.root / name for name in chain(flat(job.outputs), others, *found)}
        return {name: path for name, path in paths.items() if path.is_file()}

    def files_of(self, proof: Proof) -> dict[str, Path]:
        """Return the files that a finished job's result has now."""
        if proof.job.result not in self._files:
            self._files[proof.job.result] = self.find_files(proof.job, proof.files)
        return self._files[proof.job.result]

    def sources_of(self, job: Job) -> dict[str, Path]:
        """Return the files outside the results that a job would read now."""
        find = step_named(job.step).sources
        return call(find, self.listings, job.arguments(self.root)) if find else {}

    def describe(self, files: Mapping[str, Path]) -> FileHashes:
        """Return the size and the hash of each file, as a proof records them."""
        return {name: self._describe(name, path) for name, path in files.items()}

    def _describe(self, name: str, path: Path) -> dict[str, int | str]:
        status = path.stat()
        if name.startswith("file://"):  # such a source may be too large to hash
            return {"size": status.st_size, "version": f"{status.st_mtime_ns} {status.st_ctime_ns}"}
        return {"size": status.st_size, "sha256": self.hashes.sha256(path)}

    def compare(self, recorded: FileHashes, present: Mapping[str, Path]) -> Iterator[Change]:
        """Yield each file that is not as it was recorded. Those that need hashing come last."""
        yield from ((name, GONE) for name in recorded if name not in present)
        yield from ((name, NEW) for name in present if name not in recorded)
        both = [name for name in present if name in recorded]
        resized = {name for name in both if present[name].stat().st_size != recorded[name]["size"]}
        yield from ((name, CHANGED) for name in both if name in resized)
        for name in both:
            if name not in resized and self._describe(name, present[name]) != recorded[name]:
                yield name, CHANGED

    def alterations(self, proof: Proof) -> Iterator[Change]:
        """Yield each of a result's files that is not as its job wrote it."""
        return self.compare(proof.files, self.files_of(proof))

    def fingerprint(self, proof: Proof, reader: Job) -> str:
        """Hash the bytes of a result that matter to a later job. How they were made does not."""
        key = proof.job.result, step_named(reader.step).ignores_provenance
        if key not in self._fingerprints:
            files: dict[str, Any] = self.describe(self.files_of(proof))
            self._fingerprints[key] = digest(self._without_provenance(files) if key[1] else files)
        return self._fingerprints[key]

    def has_fingerprint(self, proof: Proof, reader: Job, recorded: str) -> bool:
        """Return whether a result is as a later job found it, by a proof of either format."""
        return recorded == self.fingerprint(proof, reader) or (
            recorded == digest([proof.former_key, self.describe(self.files_of(proof))])
        )

    def _without_provenance(self, files: dict[str, Any]) -> dict[str, Any]:
        """Leave out a corpus's manifest, a trainer's records, and how a tokenizer was made."""
        for name in list(files):
            kind = name.partition("/")[0]
            if kind in ("corpora", "tokenizers") and name.endswith(".parquet"):
                del files[name]
            elif kind == "tokenizers" and name.endswith("/meta.json"):
                with suppress(ValueError, TypeError):  # it is damaged, so its bytes count
                    meta = dict(json.loads((self.root / name).read_bytes()))
                    files[name] = {key: meta[key] for key in meta.keys() - PROVENANCE_IN_META}
        return files
