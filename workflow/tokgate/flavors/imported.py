"""The `import` flavor, which brings an existing tokenizer into a study."""

import re
from pathlib import Path
from typing import Literal

from tokgate.flavors.flavor import (
    Context,
    Files,
    Flavor,
    LanguagesIn,
    Requirements,
    TrainingInputs,
    check_origin,
)
from tokgate.runtime.costs import ResourceModel
from tokgate.storage.outputs import FROZEN
from tokgate.tokenizer.loading import files_read, load
from tokgate.tokenizer.stored import RECORD_FILES

_HUB_REPOSITORY = re.compile(r"\A(hf://[^/]+/[^/@]+)(?:@[^/]*)?")


class Import(Flavor):
    """An existing tokenizer, copied unchanged from a local path or the Hugging Face Hub."""

    version = 2
    training_libraries = ()
    encoding_libraries = ("sentencepiece", "tokenizers", "regex", "piece-tokenizer")
    cost = ResourceModel(1500)
    extendable = True  # if it turns out to be BPE or Unigram
    imported = True

    flavor: Literal["import"]
    path: str

    @property
    def requirements(self) -> Requirements:
        return Requirements()

    def named_files(self) -> dict[str, Path]:
        return {str(path): path for path in files_read(self.path)}

    def is_reference(self) -> bool:
        return not (Path(self.path).expanduser() / FROZEN).exists()

    def unwatched(self) -> str | None:
        return f"new commits of {self.path}" if self.path.startswith("hf://") else None

    def check_files(self, context: Context, languages_in: LanguagesIn, folder: Path | None) -> None:
        check_origin(f"{context.key}.path", self.path, folder)

    def train(self, inputs: TrainingInputs, threads: int) -> Files:
        path = self.path
        if inputs.revision:
            path = _HUB_REPOSITORY.sub(lambda match: f"{match[1]}@{inputs.revision}", path)
        tokenizer = load(path)
        stored = tokenizer.stored
        files = {name: data for name, data in stored.files.items() if name not in RECORD_FILES}
        evidence = {"frozen": stored.frozen.model_dump()} if stored.frozen else {}
        return files | tokenizer.import_metadata_files(
            revision=stored.revision, sha256=tokenizer.fingerprint, **self.record(), **evidence
        )
