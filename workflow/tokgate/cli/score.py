"""The `score` command, which compares pretrained models on held-out text."""

from pathlib import Path
from typing import Any, Literal

from tokgate.cli.options import Paths, ReadingFlags
from tokgate.errors import TokgateError
from tokgate.report.terminal import print_scores
from tokgate.runtime.libraries import require_installed
from tokgate.runtime.progress import log
from tokgate.settings.fields import parse_size
from tokgate.settings.stages import DEFAULT_SEED
from tokgate.storage.outputs import claimed
from tokgate.storage.tables import Row, write_table
from tokgate.text.documents import require_nonempty
from tokgate.text.sampling import sampled_documents
from tokgate.tokenizer.importing.hub import locate


def score(
    *,
    model: list[str],
    eval: Paths,
    output: Path | None = None,
    sample: str = "1MB",
    seed: int = DEFAULT_SEED,
    batch_size: int = 4,
    context: int | None = None,
    device: str | None = None,
    dtype: Literal["float32", "bfloat16"] = "float32",
    reading: ReadingFlags = ReadingFlags(),
) -> None:
    """Measure the bits per byte of causal language models on held-out text.

    Args:
        model: Model folders, or owner/name on the Hugging Face Hub. The first is the baseline.
        eval: The text files. Each document is scored on its own, after a BOS token.
        output: A Parquet file to write the results to.
        sample: How much of each file to score. Of a larger one, random documents are taken.
        seed: The seed for that sample, and for the confidence intervals.
        batch_size: The number of windows to run at once. It does not affect the result.
        context: The most tokens that a model sees at once. Default: 1,024, or the model's limit.
        device: Where to run, such as cpu or cuda:1. Default: a GPU if there is one.
        dtype: The precision to run in. bfloat16 needs half the memory, but is less exact.
    """
    if batch_size < 1 or (context is not None and context < 2):
        raise TokgateError("--batch-size must be at least 1, and --context at least 2")
    if output and output.suffix != ".parquet":
        raise TokgateError(f"--output: {output} must end in .parquet")
    try:
        size = parse_size(sample)
    except ValueError as error:
        raise TokgateError(f"--sample: {error}") from None
    reading.require_used(eval)
    files = reading.files(eval)
    require_nonempty(files)
    for name in model:  # find a misspelt name before the slow work
        locate(name)
    for library in "torch", "transformers":
        require_installed(library, "`tokgate score`", "'tokgate[score]'")
    from tokgate.trial.pretrained import PretrainedModel, compared

    texts = [sampled_documents(file, size, seed) for file in files]
    for file, own in zip(files, texts, strict=True):
        if (taken := sum(len(text.encode()) for text in own)) >= size:
            amount = f"{len(own):,} whole document(s), or {taken:,} bytes"
            log.info("%s: scoring a sample of %s; see --sample", file.path, amount)

    def scores_of(name: str) -> list[tuple[Row, Any]]:
        loaded = PretrainedModel(name, device, dtype, context)
        loaded.batch_size = batch_size
        return [loaded.score(file.path, own) for file, own in zip(files, texts, strict=True)]

    with claimed([output], eval):
        by_text = [compared(each, seed) for each in zip(*map(scores_of, model), strict=True)]
        rows = [row for of_model in zip(*by_text, strict=True) for row in of_model]
        if output:
            write_table(output, "scores", rows)
    print_scores(rows)
