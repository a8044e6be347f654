"""The `adapt` command, which changes a pretrained model's tokenizer and embeddings together."""

from itertools import chain
from pathlib import Path
from typing import Any

from tokgate.adapt.folder import adapt as adapt_model
from tokgate.adapt.probing import probes
from tokgate.analysis.extension import audit_files
from tokgate.cli.dev_files import dev_blocks, warn_if_uneven
from tokgate.cli.options import OptionalPaths, ReadingFlags, Threads, thread_count
from tokgate.cli.settings_flags import given, settings_flags
from tokgate.errors import TokgateError
from tokgate.report.terminal import print_audit, print_fit
from tokgate.runtime.libraries import require_installed
from tokgate.runtime.progress import log
from tokgate.settings.extension import Adaptation
from tokgate.settings.fields import from_flags
from tokgate.storage.outputs import claimed
from tokgate.text.documents import require_nonempty
from tokgate.tokenizer.loading import files_read
from tokgate.train.extension.new_text import NewText

Flags: Any = settings_flags({"adapt": Adaptation})


def adapt(
    *,
    model: str,
    output: Path,
    input: OptionalPaths = None,
    dev: OptionalPaths = None,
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
        dev: Parallel text, with one file for each --input file in the same order. The new pieces
            then go to whichever language is most expensive, and not to the largest input.
        output: The folder to write the adapted model to, for `from_pretrained`.
        protect: Text whose tokenization must not change, such as a sample of English. --fit
            also keeps the model from getting worse at it.
        eval: Held-out text on which to compare the old and new tokenizers. Default: the input.
            A fit that makes the model worse at a file given here is rejected.
    """
    settings, threads = from_flags(Adaptation, **given(flags)), thread_count(threads)
    if settings.fit and not (input and protect):
        raise TokgateError(
            "--fit needs --input and --protect: without text in a language that the model knows, "
            "it would learn to predict the new pieces everywhere"
        )
    if not settings.fit and bool(input) == bool(settings.tokenizer):
        raise TokgateError("give either --input or --tokenizer")
    if dev and not settings.add:
        raise TokgateError("--dev divides the new pieces among the languages, so it needs --add")
    paths = [each or [] for each in (input, dev, protect, eval)]
    reading.require_used(*paths)
    texts, parallel, protected, held_out = map(reading.files, paths)
    text = NewText([[file] for file in texts], dev_blocks(texts, parallel))
    seen = {Path(file.path).resolve() for file in texts + parallel + protected}
    for file in held_out:
        if Path(file.path).resolve() in seen:
            log.warning("%s is not held out: it is also --input, --dev or --protect", file.path)
    require_nonempty(held_out)  # before the slow work, not after it
    extension = files_read(settings.tokenizer) if settings.tokenizer else []
    fit = None
    if settings.fit:
        for library in "torch", "transformers":
            require_installed(library, "--fit", "'tokgate[score]'")
        from tokgate.fitting.fit import Fit

        fit = Fit(model, texts, protected, held_out, settings.seed, threads)
    with claimed([output], [*chain(*paths), *extension, *Path(model).glob("*")]):
        change = adapt_model(model, settings, text, protected, output, threads, fit)
    old, new, kept = change.old, change.new, change.kept
    warn_if_uneven(new, parallel)
    print(
        f"{output}: {old.vocab_size} pieces before, {len(kept)} of them kept, {new.vocab_size} now"
    )
    also = ", and the protected text is tokenized as before" if protected else ""
    if protected and change.reference is not old:
        also = ", and no new piece changes the protected text (the new pre-tokenizer may)"
    print(f"Verified: the kept embeddings and all other weights are unchanged{also}.")
    print_audit(audit_files(old, new, held_out or texts, protected, threads, kept, probes()))
    if texts and not held_out:
        print(
            "The audit was measured on the input. Text that chose the pieces overstates the "
            "savings, and understates the damage on other text. Give held-out text as --eval."
        )
    if fit:
        print_fit(fit.table(), fit.method, fit.added_parameters, fit.worse_than_original())
    elif change.new_pieces:
        print(
            "Without --fit, the new embeddings are only averages. Until it is trained, the model "
            "is usually worse than the original on text that has new pieces."
        )
