"""The `adapt` command, which changes a pretrained model's tokenizer and embeddings together."""

from pathlib import Path
from typing import Any

from tokgate.adapt.folder import adapt as adapt_model
from tokgate.analysis.extension import audit_files
from tokgate.cli.options import OptionalPaths, Paths, ReadingFlags, Threads, thread_count
from tokgate.cli.settings_flags import given, settings_flags
from tokgate.report.terminal import print_audit
from tokgate.settings.extension import Adaptation
from tokgate.settings.fields import from_flags
from tokgate.storage.outputs import claimed
from tokgate.text.documents import no_text, read_documents

Flags: Any = settings_flags({"adapt": Adaptation})


def adapt(
    *,
    model: str,
    input: Paths,
    output: Path,
    flags: Flags = Flags(),
    protect: OptionalPaths = None,
    eval: OptionalPaths = None,
    threads: Threads = None,
    reading: ReadingFlags = ReadingFlags(),
) -> None:
    """Extend or prune a pretrained model's vocabulary, along with its embeddings.

    Args:
        model: A model folder with safetensors weights, or owner/name on the Hugging Face Hub.
        input: Text to learn new pieces from. Pruning keeps the pieces that this text uses most.
        output: The folder to write the adapted model to, for `from_pretrained`.
        protect: Text whose tokenization must not change, such as a sample of English.
        eval: Held-out text on which to compare the old and new tokenizers. Default: the input.
    """
    settings, threads = from_flags(Adaptation, **given(flags)), thread_count(threads)
    reading.require_used(input, protect, eval)
    texts, protected, held_out = (reading.files(paths or []) for paths in (input, protect, eval))
    for file in held_out:  # find bad --eval text before the slow work, not after it
        if not sum(map(len, read_documents([file]))):
            raise no_text([file])
    with claimed([output], [*input, *(protect or []), *(eval or []), *Path(model).glob("*")]):
        old, new, kept, *_ = adapt_model(model, settings, texts, protected, output, threads)
    print(
        f"{output}: {old.vocab_size} pieces before, {len(kept)} of them kept, {new.vocab_size} now"
    )
    also = ", and the protected text is tokenized as before" if protected else ""
    if protected and settings.split == "qwen35":
        also = ", and no new piece changes the protected text (the new pre-tokenizer may)"
    print(f"Verified: the kept embeddings and all other weights are unchanged{also}.")
    print_audit(audit_files(old, new, held_out or texts, protected, threads, kept))
