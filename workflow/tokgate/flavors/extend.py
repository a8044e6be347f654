"""The `extend` flavor, which adds tokens to another tokenizer of the study."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, model_validator

from tokgate.errors import TokgateError
from tokgate.flavors.flavor import Context, Files, Flavor, LanguagesIn, Requirements, TrainingInputs
from tokgate.flavors.sentencepiece import KEPT_BYTES
from tokgate.runtime.costs import ResourceModel
from tokgate.settings.extension import Extension
from tokgate.settings.fields import Name, NameSet, listed, omit_if_default, require_known
from tokgate.settings.source import Reading
from tokgate.text.files import TextFile, local_file, require_found
from tokgate.train.extension.new_text import NewText
from tokgate.train.external import matching_files


class Extend(Extension, Flavor):
    """Another tokenizer of the study, extended with new pieces that are learnt from a corpus."""

    version = 2
    training_libraries = ("sentencepiece", "tokenizers", "fonttools")
    encoding_libraries = ("sentencepiece", "tokenizers")
    cost = ResourceModel(1000, 25, 6, KEPT_BYTES)
    extendable = True

    flavor: Literal["extend"]
    base: Name
    corpus: Name
    languages: NameSet | None = None
    parity: Annotated[bool, omit_if_default(False)] = False
    protect: (
        Annotated[list[str], BeforeValidator(listed, json_schema_input_type=str | list[str])] | None
    ) = None

    @model_validator(mode="after")
    def _harvest_protects_nothing(self) -> Self:
        if self.protect and self.method == "harvest":
            raise ValueError("`protect` goes with `method: continue`, not `harvest`")
        if self.parity and self.method == "harvest":
            raise ValueError("`parity` (--dev) goes with `method: continue`, not `harvest`")
        return self

    @property
    def requirements(self) -> Requirements:
        """The inputs, which include the anchor language's text since it may be protected."""
        usual = Requirements(self.corpus, self.base, dev="anchor", seed=True, language_order=True)
        return (
            usual._replace(dev="all", dev_languages=tuple(self.languages or ()))
            if self.parity
            else usual
        )

    def size(self, base_size: int | None) -> int | None:
        return base_size + self.add if base_size and self.add else self.vocab_size

    def named_files(self) -> dict[str, Path]:
        return {str(path): path for path in self._protected_paths()}

    def resolve(self, context: Context) -> None:
        key = context.key
        if known := context.corpus_languages:
            self.languages = self.languages or sorted(known)
            require_known(self.languages, known, f"{key}.languages", "corpus's languages")
        if context.base and not context.base.extendable:
            raise ValueError(f"{key}.base: {self.base!r} is not BPE or Unigram")
        if self.parity and not context.has_dev:
            raise ValueError(f"{key}.parity: it needs `parallel.dev`")
        if self.parity and context.base and "unigram" in context.base.flavor:
            raise ValueError(f"{key}.parity: it needs a BPE base, but {self.base!r} is Unigram")
        if self.vocab_size and context.base_size and self.vocab_size <= context.base_size:
            raise ValueError(
                f"{key}.vocab_size: must be above the base's {context.base_size} pieces"
            )

    def check_files(self, context: Context, languages_in: LanguagesIn, folder: Path | None) -> None:
        for pattern in self.protect or []:
            if not matching_files(pattern):
                raise TokgateError(f"{context.key}.protect: no local file matches {pattern}")
        if self.parity and self.languages:
            require_found(
                self.languages, languages_in("dev"), f"{context.key}.parity: the dev text"
            )
        others = sorted(set(self.languages or ()) - set(context.languages))
        if others and context.corpus_languages is None:
            require_found(others, languages_in("train"), f"{context.key}.languages: the text")

    def train(self, inputs: TrainingInputs, threads: int) -> Files:
        from tokgate.train.extension.extending import extend

        assert inputs.base is not None
        languages = self.languages or list(inputs.texts)
        if missing := [language for language in languages if language not in inputs.texts]:
            raise TokgateError(f"languages: corpus {self.corpus!r} has no {missing[0]!r}")
        dev = [list(inputs.dev[language]) for language in languages] if self.parity else []
        text = NewText([inputs.texts[language] for language in languages], dev)
        with tempfile.TemporaryDirectory() as scratch:
            return extend(
                inputs.base,
                self,
                text,
                protect=self._protected(inputs, languages, Path(scratch)),
                name=inputs.name,
                meta=self.record(),
                seed=inputs.seed,
                threads=threads,
            )

    def _protected_paths(self) -> list[Path]:
        return [path for pattern in self.protect or [] for path in matching_files(pattern)]

    def _protected(
        self, inputs: TrainingInputs, added: list[str], scratch: Path
    ) -> Sequence[TextFile]:
        """Return the files whose tokenization the new tokens must not change.

        By default these are the anchor language's corpus and dev text, unless the anchor is one of
        the languages being added.
        """
        if inputs.protected is not None:
            return inputs.protected
        if self.protect is not None or inputs.anchor is None or inputs.anchor in added:
            return [local_file(path, Reading()) for path in self._protected_paths()]
        files = list(inputs.texts.get(inputs.anchor, []))
        if inputs.anchor in inputs.dev:
            (scratch / "dev.txt").write_bytes("".join(inputs.dev[inputs.anchor]).encode())
            files.append(local_file(scratch / "dev.txt", Reading()))
        return files
