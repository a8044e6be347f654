"""The `score` command, which compares pretrained models on held-out text."""

from pathlib import Path
from typing import Literal

from tokgate.cli.options import Paths, ReadingFlags
from tokgate.errors import TokgateError
from tokgate.report.terminal import print_scores
from tokgate.runtime.libraries import require_installed
from tokgate.storage.outputs import claimed
from tokgate.storage.tables import Row, write_table
from tokgate.text.documents import require_nonempty
from tokgate.tokenizer.importing.hub import locate


def score(
    *,
    model: list[str],
    eval: Paths,
    output: Path | None = None,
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
        batch_size: The number of windows to run at once. It does not affect the result.
        context: The most tokens that a model sees at once. Default: 1,024, or the model's limit.
        device: Where to run, such as cpu or cuda:1. Default: a GPU if there is one.
        dtype: The precision to run in. bfloat16 needs half the memory, but is less exact.
    """
    if batch_size < 1 or (context is not None and context < 2):
        raise TokgateError("--batch-size must be at least 1, and --context at least 2")
    if output and output.suffix != ".parquet":
        raise TokgateError(f"--output: {output} must end in .parquet")
    reading.require_used(eval)
    files = reading.files(eval)
    require_nonempty(files)
    for name in model:  # find a misspelt name before the slow work
        locate(name)
    for library in "torch", "transformers":
        require_installed(library, "`tokgate score`", "'tokgate[score]'")
    from tokgate.trial.pretrained import PretrainedModel

    def rows_of(name: str) -> list[Row]:
        loaded = PretrainedModel(name, device, dtype, context)
        return [loaded.score(file, batch_size) for file in files]

    with claimed([output], eval):
        rows = [row for name in model for row in rows_of(name)]
        if output:
            write_table(output, "scores", rows)
    print_scores(rows)
