"""Run tokgate and its peers side by side on a folder of <lang>.txt files."""

import argparse
import string
import tempfile
from itertools import islice
from pathlib import Path

from growing import grow
from held_out import hold_out, show_costs
from timing import PEER, PEER_ON_1X, TOKGATE, TOKGATE_ON_023, Command, compare, run, show


def megabytes(files: list[Path]) -> float:
    return sum(path.stat().st_size for path in files) / 1e6


def training(flavor: str, files: list[Path], size: int, output: Path, *more: object) -> Command:
    return [
        *TOKGATE,
        "train",
        flavor,
        "--input",
        *files,
        "--vocab-size",
        size,
        "--output",
        output,
        *more,
    ]


def train(given: argparse.Namespace, files: list[Path], scratch: Path) -> None:
    size, folder, peer_file = given.vocab_size, scratch / "ours", scratch / "peer.json"
    steering = ["--dev", *given.dev] if given.dev else ["--ratio", *[1] * len(files)]
    as_peers = "--split", "gpt2", "--no-whole-characters"
    commands = {
        "tokgate bpe, gpt2": training("bpe", files, size, folder, *as_peers),
        "tokgate bpe": training("bpe", files, size, folder),
        "tokgate bpe, unconstrained": training("bpe", files, size, folder, "--no-whole-characters"),
        "tokgate pa, gpt2": training("pa", files, size, folder, *as_peers, *steering),
    }
    for name in "tokgate bpe, gpt2", "tokgate pa, gpt2":
        commands[f"{name}, superwords"] = [*commands[name], "--superwords", 0.1]
    first = run(
        commands["tokgate bpe, gpt2"], max(given.cores), NUMBA_CACHE_DIR=str(scratch / "cold")
    )
    run(commands["tokgate pa, gpt2, superwords"], max(given.cores))  # fills the usual cache
    if not given.no_peers:
        commands["gigabpe"] = [*PEER, "gigabpe", peer_file, size, *files]
        commands["tokenizers BpeTrainer"] = [*PEER, "bpe", peer_file, size, *files]
        if given.dev:
            commands["tokenizers ParityBpeTrainer"] = [
                *PEER,
                "parity",
                peer_file,
                size,
                *files,
                *given.dev,
            ]
    compare(commands, megabytes(files), given.cores, given.repeats)
    show("tokgate bpe, first run (compiling)", first, megabytes(files))


def unigram(given: argparse.Namespace, files: list[Path], scratch: Path) -> None:
    """SentencePiece takes minutes, so it runs once, on all the cores."""
    text, held = hold_out(files, scratch)
    size, size_mb, cores = given.vocab_size, megabytes(text), max(given.cores)
    models = {name: scratch / name for name in ("native", "sentencepiece")}
    native = training("unigram", text, size, models["native"], "--engine", "native")
    first = run(native, cores, NUMBA_CACHE_DIR=str(scratch / "cold"))
    run(native, cores)  # fills the usual cache
    compare({"native": native}, size_mb, given.cores, given.repeats)
    show("native, first run (compiling)", first, size_mb)
    if given.dev:
        fair = training("pa_unigram", text, size, scratch / "fair", "--dev", *given.dev)
        show("pa_unigram", run(fair, cores), size_mb)
    if given.no_peers:
        del models["sentencepiece"]
    else:
        library = training("unigram", text, size, models["sentencepiece"])
        show("SentencePiece", run(library, cores), size_mb)
    show_costs(models, text, held)


def sample(files: list[Path], scratch: Path) -> list[Path]:
    """About 10 MB, to train the tokenizers that a benchmark starts from."""
    step = int(megabytes(files) / 10) + 1
    with (scratch / "sample.txt").open("wb") as taken:
        for path in files:
            with path.open("rb") as lines:
                taken.writelines(line for number, line in enumerate(lines) if number % step == 0)
    return [scratch / "sample.txt"]


def pack(given: argparse.Namespace, files: list[Path], scratch: Path) -> None:
    text, bpe, unigram = sample(files, scratch), scratch / "bpe", scratch / "unigram"
    run(training("bpe", text, given.vocab_size, bpe), max(given.cores))
    run(
        training("unigram", text, given.vocab_size, unigram, "--engine", "native"), max(given.cores)
    )
    ours = [*TOKGATE, "pack", "--input", *files, "--output", scratch / "shards", "--tokenizer"]
    model, ids = bpe / "tokenizer.json", scratch / "ids"
    commands: dict[str, Command] = {
        "tokgate pack, BPE": [*ours, bpe],
        "tokgate pack, Unigram": [*ours, unigram],
        "SentencePiece, encoding only": [
            *PEER,
            "sentencepiece",
            ids,
            unigram / "sp.model",
            *files,
        ],
    }
    if not given.no_peers:
        commands["gigatoken, BPE encoding only"] = [*PEER, "gigatoken", ids, model, *files]
    compare(commands, megabytes(files), given.cores, given.repeats)
    if not given.no_peers and given.grow == 1:  # on a grown corpus these take an hour
        # The version of `tokenizers` matters more than the program, so both run on both versions.
        script = ["usual_script", ids, model, *files]
        peers = {
            "usual script, tokenizers 1.x": [*PEER_ON_1X, *script],
            "tokgate, tokenizers 0.23": [*TOKGATE_ON_023, *ours[len(TOKGATE) :], bpe],
            "usual script, tokenizers 0.23": [*PEER, *script],
            "datatrove, tokenizers 0.23": [*PEER, "datatrove", scratch / "trove", model, *files],
        }
        compare(peers, megabytes(files), [max(given.cores)], 1)


def extend(given: argparse.Namespace, files: list[Path], scratch: Path) -> None:
    ours = [*TOKGATE, "extend", "--manifests", *files, "--add", 8192]
    ours += ["--output-model", scratch / "extended.model", "--base-model"]
    run(training("sp_bpe", sample(files, scratch), 16384, scratch / "bpe"), max(given.cores))
    commands = {
        "extend by 8,192, Unigram base": [*ours, given.base],
        "extend by 8,192, BPE base": [*ours, scratch / "bpe"],
    }
    compare(commands, megabytes(files), given.cores, given.repeats)


def adapt(given: argparse.Namespace, files: list[Path], scratch: Path) -> None:
    """`adapt` audits a little held-out text, and `extend` all of its input."""
    held = scratch / "held.txt"
    with files[0].open("rb") as lines:
        held.write_bytes(b"".join(islice(lines, 2000)))
    adding = ["--input", *files, "--add", 8192]
    ours = [*TOKGATE, "adapt", "--model", given.model, *adding, "--eval", held]
    commands = {
        "tokgate train bpe": training("bpe", files, given.vocab_size, scratch / "bpe"),
        "tokgate adapt": [*ours, "--output", scratch / "adapted"],
        "tokgate extend": [
            *(*TOKGATE, "extend", "--tokenizer", given.model, *adding),
            *("--output", scratch / "extended"),
        ],
    }
    run(commands["tokgate adapt"], max(given.cores))  # downloads the model, and compiles
    compare(commands, megabytes(files), given.cores, given.repeats)
    if not given.no_peers:  # it is not on PyPI, so install it in .venv-bench yourself
        peer = [*PEER, "tokenizer_extension", scratch / "peer", given.model, 8192, *files]
        show("tokenizer-extension", run(peer, max(given.cores)), megabytes(files))


def tags(given: argparse.Namespace, files: list[Path], scratch: Path) -> None:
    """On the corpus's ASCII characters, plain and tagged, repeated to at least 1 GB."""
    characters = (string.ascii_letters + string.digits + string.punctuation).replace("<", "")
    tokens = ["<unk>", "<bos>", "<eos>", "<pad>", "<msk>", "<nwl>", "<spc>", "<tab>", *characters]
    vocab, ids, back = scratch / "vocab.txt", scratch / "ids", scratch / "back"
    vocab.write_text("".join(token + "\n" for token in tokens))
    others = bytes(set(range(256)) - set(f"{characters} \n".encode()))
    for kind in "plain", "tagged":
        source = scratch / f"{kind}.txt"
        with source.open("wb") as file:
            while file.tell() < 1e9:
                for path in files:
                    text = path.read_bytes().translate(None, others)
                    if kind == "tagged":
                        text = text.replace(b" ", b"<spc>").replace(b"\n", b"<nwl>")
                    file.write(text)
        encode = [*TOKGATE, "encode", "--tokenizer", vocab, "--input", source, "--output", ids]
        decode = [*TOKGATE, "decode", "--tokenizer", vocab, "--input", ids, "--output", back]
        commands: dict[str, Command] = {
            "tokgate encode, plain": encode,
            "tokgate decode, plain": decode,
            "copying the file": ["dd", f"if={source}", f"of={back}", "bs=1M"],
        }
        if kind == "tagged":
            baseline = [*PEER, "replace_and_translate", back]
            commands = {
                "tokgate encode, tagged": [*encode, "--allowed-special", "all"],
                "tokgate decode, tagged": [*decode, "--verbatim"],
                "replace and translate, encode": [*baseline, "encode", vocab, source],
                "replace and translate, decode": [*baseline, "decode", vocab, ids],
            }
        compare(commands, megabytes([source]), given.cores, given.repeats)


def main() -> None:
    benchmarks = {each.__name__: each for each in (train, unigram, pack, extend, adapt, tags)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--languages", nargs="+", help="default: all in the folder")
    parser.add_argument("--dev", nargs="+", help="a file for each language; default: equal ratios")
    parser.add_argument("--vocab-size", type=int, default=32768)
    parser.add_argument(
        "--base", default="hf://FacebookAI/xlm-roberta-base/sentencepiece.bpe.model"
    )
    parser.add_argument("--model", default="openai-community/gpt2")
    parser.add_argument(
        "--grow", type=int, default=1, help="times to repeat the corpus, with noise"
    )
    parser.add_argument("--cores", type=int, nargs="+", default=[2])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--no-peers", action="store_true")
    given = parser.parse_args()
    files = [given.corpus / f"{name}.txt" for name in given.languages or []]
    files = files or sorted(given.corpus.glob("*.txt"))
    if not files or not all(path.is_file() for path in files):
        parser.error(f"{given.corpus} lacks the <lang>.txt files")
    with tempfile.TemporaryDirectory() as scratch:
        if given.grow > 1:
            files = grow(files, given.grow, Path(scratch, "grown"))
        benchmarks[given.benchmark](given, files, Path(scratch))


if __name__ == "__main__":
    main()
