"""Copying a tokenizer that has passed its gate out of the results, with the evidence for that."""

import json
from contextlib import suppress
from pathlib import Path

from tokgate.analysis.evidence import Evidence
from tokgate.analysis.gate import failures
from tokgate.errors import TokgateError, abbreviated
from tokgate.freezing.leaks import held_out_hashes
from tokgate.freezing.model_card import model_card
from tokgate.freezing.record import MODEL_CARD, Frozen, file_hashes
from tokgate.freezing.replacing import PASSES, Files
from tokgate.report.wording import failure_line
from tokgate.storage.atomic import atomic_folder
from tokgate.storage.outputs import FROZEN, require_folder
from tokgate.storage.serialization import readable_json
from tokgate.storage.tables import read_table
from tokgate.tokenizer.loading import read_folder

KEEP_LINE_ENDINGS = {".gitattributes": b"* -text\n"}  # or Git on Windows would change the hashes


def require_new_folder(output: Path, root: Path) -> None:
    """Raise `TokgateError` unless `output` is empty, and outside the results in `root`."""
    require_folder(output)
    if output.exists() and any(output.iterdir()):
        raise TokgateError(f"{output} is not empty; give a new folder")
    if output.resolve().is_relative_to(root.resolve()):
        raise TokgateError(f"a run may overwrite anything in {root}; give a folder outside it")


def write_frozen(output: Path, files: Files) -> None:
    """Write a frozen tokenizer's folder."""
    with atomic_folder(output, FROZEN) as scratch:
        for file, data in (files | KEEP_LINE_ENDINGS).items():
            (scratch / file).write_bytes(data)


def replaced_files(folder: Path) -> Files:
    """Return the files to freeze of a tokenizer that a run has kept under `replaced/`."""
    stored = read_folder(folder, str(folder))
    if not stored.frozen:
        raise TokgateError(
            f"{folder} had not passed a gate in the last run before it was replaced, so it cannot "
            "be frozen; copy it, and use the copy with `flavor: import`"
        )
    names = [*stored.files, FROZEN, MODEL_CARD]
    return {name: (folder / name).read_bytes() for name in names if (folder / name).exists()}


class JudgedStudy:
    """A study's tables and gates. The caller must have checked that they are up to date."""

    def __init__(self, root: Path) -> None:
        kinds = ("summary", "fertility", "leaks", "extension", "mixtures")
        self._root = root
        self._tables = {kind: read_table(root / f"{kind}.parquet") for kind in kinds}
        self._evidence = Evidence(self._tables, imported=set())
        gates = (root / "gate.parquet", root / "pack_gate.parquet")
        rows = (row for path in gates if path.exists() for row in read_table(path, "gate"))
        self._gate = [*{repr(row): row for row in rows}.values()]
        config = json.loads((root / "provenance.json").read_bytes())["config"]
        splits = [split for split in ("dev", "eval") if config["parallel"][split]]
        tables = {split: read_table(root / f"parallel/{split}.parquet") for split in splits}
        self._held_out = held_out_hashes(tables, config["languages"])

    def record_passes(self) -> None:
        """Store the evidence for each tokenizer that passed, in case a later run replaces it."""
        with atomic_folder(self._root / PASSES, FROZEN) as scratch:
            for name in self._evidence.summary:
                with suppress(TokgateError):  # it failed, or is only a reference
                    files = self.frozen_files(name)
                    (scratch / name).mkdir()
                    for file in FROZEN, MODEL_CARD:
                        (scratch / name / file).write_bytes(files[file])

    def frozen_files(self, name: str) -> Files:
        """Return the files of a tokenizer's frozen folder, or raise an error if it did not pass."""
        evidence, tables = self._evidence, self._tables
        if name not in evidence.summary:
            known = abbreviated(list(evidence.replicates), 20)
            raise TokgateError(f"{name!r} is not among the study's tokenizers ({known})")
        summary, folder = evidence.summary[name], self._root / "tokenizers" / name
        if summary.get("frozen"):
            raise TokgateError(f"{name} is imported from a folder that is already frozen")
        judged = [row for row in tables["summary"] if row["flavor"] != "import" or row["frozen"]]
        if judged and summary not in judged:
            raise TokgateError(f"{name} is imported, and the gate used it only as a reference")
        replicates = next(own for own in evidence.replicates.values() if name in own)
        gate = [row for row in self._gate if row["tokenizer"] in replicates]
        if failed := failures(gate):
            raise TokgateError(f"{name} failed the gate: {failure_line(failed[0])}")

        stored = read_folder(folder, str(folder))
        unchecked = evidence.leaks_unchecked(name)
        searched = self._held_out if summary["corpus"] else {}
        frozen = Frozen(
            name=name,
            files=file_hashes(stored.files),
            corpus=[row for row in tables["mixtures"] if row["corpus"] == summary["corpus"]],
            leaks=evidence.leaks(name),
            held_out={
                split: {each: own for each, own in hashes.items() if each not in unchecked}
                for split, hashes in searched.items()
            },
            gate=gate,
        )
        fertility = [row for row in tables["fertility"] if row["tokenizer"] == name]
        card = model_card(frozen, stored.meta, summary, fertility).encode()
        return {**stored.files, MODEL_CARD: card, FROZEN: readable_json(frozen.model_dump())}
