"""`adapt --fit`, on small models that transformers loads and runs."""

import json
import math
import re

import pytest

import tokgate
from sampletext import read_lines, write_lines
from small_models import build, logits, write_tokenizer
from tokgate.storage.tables import read_table
from trainers import STUDY, plain

pytestmark = pytest.mark.peers


def small_model(folder, trained, model_type="llama", kind="CausalLM", **changes):
    assert build(model_type, kind, folder)
    write_tokenizer(folder, trained)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | changes))


@pytest.fixture
def command(text, tmp_path):
    files = {"--input": "dev/nan", "--protect": "dev/en", "--eval": "eval/nan"}
    words = ["adapt", "--model", "model", "--add", 40]
    for flag, name in files.items():
        lines = read_lines(text / f"{name}.txt")[:40]
        words += [flag, write_lines(tmp_path / f"{flag[2:]}.txt", lines).name]
    return words


def bits_per_byte(folder, kind, lines):
    """By a plain loop over the model that transformers loads."""
    import torch
    import transformers

    model = getattr(transformers, f"AutoModelFor{kind}").from_pretrained(folder).float().eval()
    tokenizer, nats = transformers.AutoTokenizer.from_pretrained(folder), 0.0
    for line in lines:
        ids = torch.tensor([tokenizer.bos_token_id, *tokenizer.encode(line, None, False)])
        with torch.no_grad():
            found = model(ids[None, :-1]).logits[0]
        nats += torch.nn.functional.cross_entropy(found, ids[1:], reduction="sum").item()
    return nats / math.log(2) / len("".join(lines).encode())


def summary(printed):
    """The original, unfitted and fitted bits per byte, by text."""
    table = printed[printed.index("Bits per byte") :]
    rows = re.findall(
        r"(?m)^\W*?(\(.*?\)|\S+\.txt(?: \(protected\))?)\W+[\d,]+((?:\W+\d+\.\d+){3})", table
    )
    return {name: [*map(float, re.findall(r"[\d.]+", figures))] for name, figures in rows}


@pytest.mark.parametrize(
    ("model_type", "kind", "changes", "flags"),
    [
        ("llama", "CausalLM", {}, []),
        ("gpt2", "CausalLM", {}, ["--prune-to", 600]),
        ("phi", "CausalLM", {}, []),  # has an output bias
        ("granite", "CausalLM", {"logits_scaling": 4.0}, []),
        ("gemma3_text", "CausalLM", {"final_logit_softcapping": 3.0}, []),
        ("llava", "ImageTextToText", {}, []),
    ],
)
def test_the_written_model_has_the_summarys_loss(
    cli, tmp_path, trained, command, monkeypatch, model_type, kind, changes, flags
):
    import torch

    monkeypatch.setattr("tokgate.fitting.fit.HARM", 0.1)  # a random model is easily harmed
    small_model(tmp_path / "model", trained, model_type, kind, **changes)
    cli(*command, *flags, "--output", "averaged")
    found = summary(cli(*command, *flags, "--fit", "--output", "fitted").out)
    lines = read_lines(tmp_path / "eval.txt")
    expected = [bits_per_byte(tmp_path / n, kind, lines) for n in ("model", "averaged", "fitted")]
    assert found["eval.txt"] == pytest.approx(expected, abs=0.001)
    assert expected[2] < 0.99 * expected[1]

    kept = len(read_table(tmp_path / "fitted/id_map.parquet"))
    ids = tokgate.load("fitted").encode(read_lines(tmp_path / "protect.txt")[0])
    before, after = (logits(tmp_path / name, kind, ids) for name in ("averaged", "fitted"))
    assert torch.equal(before[..., :kept], after[..., :kept])


def test_a_harmful_fit_gives_way_to_a_more_cautious_one(
    cli, tmp_path, trained, command, monkeypatch
):
    monkeypatch.setattr("tokgate.fitting.fit.PROTECTED_WEIGHT", 0.5)  # too little to prevent harm
    small_model(tmp_path / "model", trained)
    printed = cli(*command, "--fit", "--output", "fitted")
    found = summary(printed.out)
    assert "rejected the full fit, which raises the loss on" in printed.err
    assert len(found) == 6
    assert all(fitted <= 1.01 * unfitted + 0.001 for _, unfitted, fitted in found.values())


def test_untying_is_reported_and_the_seed_fixes_the_weights(
    cli, tmp_path, trained, command, monkeypatch
):
    monkeypatch.setattr("tokgate.fitting.fit.HARM", 0.1)
    small_model(tmp_path / "model", trained, "gpt2")
    runs = {"a": 1, "b": 1, "c": 2}
    printed = [cli(*command, "--fit", "--seed", runs[n], "--output", n).out for n in runs]
    a, b, c = ((tmp_path / name / "model.safetensors").read_bytes() for name in runs)
    assert a == b != c
    config = json.loads((tmp_path / "a/config.json").read_text())
    assert config["tie_word_embeddings"] is False
    assert json.loads((tmp_path / "a/meta.json").read_text())["fitted"] == "the full fit"
    assert f"adds {config['vocab_size'] * config['n_embd']:,} parameters" in printed[0]


def test_the_averages_are_kept_if_every_fit_does_harm(cli, tmp_path, trained, command, monkeypatch):
    monkeypatch.setattr("tokgate.fitting.fit.HARM", -0.9)
    small_model(tmp_path / "model", trained, "gpt2")
    assert "Without --fit, the new embeddings" in cli(*command, "--output", "averaged").out
    assert "Every fit was rejected" in cli(*command, "--fit", "--output", "fitted").out
    for name in "model.safetensors", "config.json":
        averaged, fitted = (tmp_path / folder / name for folder in ("averaged", "fitted"))
        assert averaged.read_bytes() == fitted.read_bytes()
    assert "fitted" not in json.loads((tmp_path / "fitted/meta.json").read_text())


def test_pieces_that_start_alike_share_a_group():
    from tokgate.fitting.embeddings import prefix_groups

    spellings = [[7, 8, 1], [7, 8, 2], [7, 9], [5, 8], []]
    assert prefix_groups(spellings) == [[0, 5, 6], [1, 5, 6], [2, 5], [3], [4]]


def test_a_piece_that_never_occurs_learns_from_one_that_starts_alike():
    import torch

    from tokgate.fitting.embeddings import OutputFit, output_start
    from tokgate.fitting.states import Head, States
    from tokgate.runtime.progress import Progress

    targets = torch.tensor([0, 2] * 2000)  # piece 0 follows one state, and piece 2 the other
    zeros = torch.zeros(len(targets))
    states = States(torch.eye(2)[targets // 2], zeros, zeros, targets, zeros.bool())
    fit = OutputFit(Head(torch.zeros(4), 1.0, None), states, zeros + 1)
    start = output_start(torch.zeros(4, 2), [[0, 1], [0, 2], [3, 1], [3, 2]])
    found = fit.fitted(start, 10, Progress("fitting", "passes"))
    assert found[1, 0] > found[3, 0] + 1
    assert found[3, 1] > found[1, 1] + 1


def test_what_cannot_be_fitted_is_refused(refused, tmp_path, trained, command):
    small_model(tmp_path / "model", trained, "gemma2")
    flags = "--fit", "--output", "new"
    assert "of type gemma2: it has to untie" in refused(*command, *flags)
    assert "no --input text to fit on" in refused(*command[:-1], "input.txt", *flags)
    at = command.index("--protect")
    assert "needs --input and --protect" in refused(*command[:at], *flags)
    write_lines(tmp_path / "protect.txt", ["Only one line."])
    assert "a --protect file with two different" in refused(*command, *flags)


def test_the_summary_names_each_text_that_is_worse_than_in_the_original(
    cli, tmp_path, trained, text, command
):
    small_model(tmp_path / "model", trained)
    pruned_away = write_lines(
        tmp_path / "lost.txt", read_lines(text / f"eval/{STUDY[-1]}.txt")[:40]
    )
    printed = cli(*command, pruned_away.name, "--prune-to", 460, "--fit", "--output", "fitted").out
    worse = [name for name, (before, _, now) in summary(printed).items() if now > 1.01 * before]
    [verdict] = re.findall("The model is worse than the original on (.*)", printed)
    assert "lost.txt" in worse
    assert "eval.txt" not in worse
    assert re.findall(r"(?:^|, )(.*?) by [\d.]+%", verdict) == worse


def test_long_documents_are_checked_widely_and_no_checked_text_is_fitted(tmp_path, trained):
    from tokgate.fitting.texts import divided

    def file(name, numbers):
        lines = [" ".join(f"{number}:{word:03}" for word in range(400)) for number in numbers]
        return plain(write_lines(tmp_path / name, lines))

    tokenizer, overlapping = tokgate.load(trained("pa")), [range(10, 16), range(13, 19)]
    new = [file(f"new{number}.txt", each) for number, each in enumerate(overlapping)]
    protected, held_out = [file("a.txt", [20]), file("b.txt", [21])], file("c.txt", range(30, 40))
    texts = divided(tokenizer, new, protected, [held_out], seed=0)
    assert len(set(re.findall(r"(\d\d):", " ".join(texts.checks[held_out.path])))) >= 8
    assert all(texts.checks[f"{each.path} (protected)"] for each in protected)
    fitted = "\n".join(map(tokenizer.decode, texts.new + texts.protected))
    assert not [text for each in texts.checks.values() for text in each if text in fitted]
    assert len(set(re.findall(r"(\d\d):", fitted))) >= 11


def test_eval_text_that_is_not_held_out_gets_a_warning(cli, tmp_path, trained, command):
    small_model(tmp_path / "model", trained)
    printed = cli(*command, "./input.txt", "--output", "new").err
    assert re.findall(r"(\S+) is not held out", printed) == ["input.txt"]


def test_many_small_files_and_text_in_another_layout_are_divided(tmp_path, trained, text, caplog):
    from tokgate.fitting.texts import divided

    def file(name, lines):
        return plain(write_lines(tmp_path / f"{name}.txt", lines))

    lines = [f"{n}: {line} {line}"[:80] for n, line in enumerate(read_lines(text / "train/en.txt"))]
    lines = [line for line in lines if len(line) == 80][:90]
    new = [file(n, [f"{n}:{document} " * 60 for document in range(3)]) for n in range(200)]
    joined = file("joined", [" ".join(lines[at : at + 3]) for at in range(0, 90, 3)])
    protected, held_out = [joined, file("short", lines[:1])], file("eval", lines[:30])
    tokenizer = tokgate.load(trained("pa"))
    texts = divided(tokenizer, new, protected, [held_out], seed=0)
    fitted = "\n".join(map(tokenizer.decode, texts.protected))
    assert [any(line in fitted for line in part) for part in (lines[:30], lines[30:])] == [0, 1]
    assert len(texts.checks["(input)"]) == 200
    assert "short.txt is checked on only 0 bytes" in caplog.text
    assert "short.txt has no text left to fit on" in caplog.text
