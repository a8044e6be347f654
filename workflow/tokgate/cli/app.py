"""The table of commands, and the code that runs one and reports its error in a single line.

The exit status is 0 on success, 1 for a failed check or bad input, and 2 for a usage error.
"""

from collections.abc import Sequence
from itertools import groupby

from cyclopts import App, CycloptsError, Parameter

from tokgate.errors import EXPECTED, describe
from tokgate.runtime.progress import log, show_messages
from tokgate.version import __version__

COMMANDS = {
    "init": (
        "workflow",
        "Start a project: write the demo's config, example configs and cluster profiles.",
    ),
    "run": ("workflow", "Run the workflow in the working directory, and print its verdict."),
    "gate": ("workflow", "Print the verdict on existing results, without building anything."),
    "freeze": ("workflow", "Copy a tokenizer that passed the gate to a folder that cannot change."),
    "train": ("train", "Train one tokenizer on text files."),
    "adapt": (
        "adapt",
        "Extend or prune a pretrained model's vocabulary, along with its embeddings.",
    ),
    "score": ("score", "Measure the bits per byte of causal language models on held-out text."),
    "extend": ("extend", "Extend a tokenizer's vocabulary, without touching a model."),
    "pack": ("pack", "Tokenize documents or conversations into binary shards."),
    "roundtrip": ("pack", "Check that shards decode back to their source text."),
    "inspect": ("inspect", "Summarise shards, or find a document and say where it came from."),
    "encode": ("encode", "Encode one text as token ids."),
    "decode": ("encode", "Decode token ids to text."),
    "compare": ("compare", "Compare existing tokenizers on your text, without a config."),
    "tables": ("tables", "Write a study's tables and figures for a paper."),
    "export": ("export", "Convert a tokenizer for transformers, llama.cpp or tiktoken."),
    "verify": ("export", "Check that llama.cpp, transformers or tiktoken gives a tokenizer's ids."),
}
_TAKE_LISTS = ("train", "adapt", "score", "extend", "pack", "roundtrip", "verify")
_PATH_LISTS = ("--input", "--manifests", "--protect", "--eval", "--dev")
PATH_JOINER = "\0"  # no command-line argument can contain a NUL


def build_app(chosen: Sequence[str] = ()) -> App:
    """Return the cyclopts app, which imports each command's module only when it is needed.

    The `chosen` commands are described by their whole docstrings, and the others by a summary.
    """
    app = App(
        name="tokgate",
        help="Choose a multilingual tokenizer, and check the packed data before you train.",
        version=__version__,
        default_parameter=Parameter(negative=(), consume_multiple=True),
        help_format="restructuredtext",
        result_action="return_value",
    )
    for order, (name, (module, summary)) in enumerate(COMMANDS.items()):
        text = None if name in chosen else summary
        app.command(f"tokgate.cli.{module}:{name}", name=name, help=text, sort_key=order)
    return app


def with_paths_joined(arguments: Sequence[str]) -> list[str]:
    """Return the arguments with each flag's list of paths joined into one by `PATH_JOINER`.

    cyclopts takes time quadratic in the number of a flag's values. The `Paths` type splits them
    again.
    """
    words: list[str] = []
    for is_flag, group in groupby(arguments, lambda word: word.startswith("-")):
        run = list(group)
        lists_paths = not is_flag and words and words[-1] in _PATH_LISTS
        words += [PATH_JOINER.join(run)] if lists_paths and arguments[0] in _TAKE_LISTS else run
    return words


def run(arguments: Sequence[str]) -> int:
    """Run the command that the arguments name, and return its exit status."""
    show_messages()
    try:
        if arguments[:1] == ["run"] and arguments[1:] not in (["--help"], ["-h"]):
            from tokgate.cli import workflow

            return workflow.run(*arguments[1:])  # pass Snakemake's flags on unparsed
        app = build_app(arguments[:1])
        return int(app(with_paths_joined(arguments), exit_on_error=False, print_error=False) or 0)
    except CycloptsError as error:
        error.verbose = False
        log.error("%s See --help.", describe(error))
        return 2
    except BrokenPipeError:
        raise
    except EXPECTED as error:
        log.error("%s", describe(error))
        return 1
    except KeyboardInterrupt:
        return 130
