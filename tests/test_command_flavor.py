"""`flavor: command`, which makes a family of someone's own trainer."""

import sys

import pytest

import tokgate
from projects import edited, new_project, rows, run_here, tiny_config
from tokgate.config.study import Study
from tokgate.report.wording import failure_line
from tokgate.settings.fields import validate

TRAINER = """
import sys
import sentencepiece

size, output, *inputs = sys.argv[1:]
print("training on", len(inputs), "files")
sentencepiece.SentencePieceTrainer.train(
    input=inputs, model_prefix=f"{output}/tokenizer", vocab_size=int(size), model_type="bpe",
    byte_fallback=True, normalization_rule_name="identity", remove_extra_whitespaces=False,
    minloglevel=2,
)
"""
COMMAND = [sys.executable, "my trainer; $x.py", "{vocab_size}", "{output}", "{inputs}"]


def project(folder, text, script, **changes):
    (folder / COMMAND[1]).write_text(script)
    mine = {"flavor": "command", "corpus": "c", "command": COMMAND}
    return new_project(folder, text, edited(tiny_config(), tokenizers__mine=mine, **changes))


def test_it_gets_sizes_replicates_a_trial_and_the_gate(tmp_path, text):
    gate = {"contrasts": [{"baseline": "t", "candidate": "mine", "min_ratio": 2}]}
    changes = {"vocab_size": [400, 500], "replicates": 2, "trials": {"q": {"model": "bigram"}}}
    run_here(project(tmp_path, text, TRAINER, gate=gate, **changes), "gate")
    mine = [row for row in rows(tmp_path, "choice") if row["family"] == "mine"]
    assert [(row["vocab_size"], row["replicates"]) for row in mine] == [(400, 2), (500, 2)]
    assert all(row["loss_ratio"] or row["passed_over"] for row in mine)
    assert {row["tokenizer"] for row in rows(tmp_path, "trials")} >= {"mine@400", "mine@500"}
    failed = [row for row in rows(tmp_path, "gate") if row["passed"] is False]
    assert {row["check"] for row in failed} == {"token_ratio"}
    assert "this is the size 400" in failure_line(failed[0])
    assert "`candidate: mine@SIZE`" in failure_line(failed[0])

    (tmp_path / COMMAND[1]).write_text(TRAINER + "# edited\n")
    retrained = [spec.name for spec in run_here(tmp_path, "gate") if spec.step == "train"]
    assert len(retrained) == 4 and all("mine" in name for name in retrained)


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("print('so far'); 1 / 0", "exit status 1; its output ended with: .*ZeroDivisionError"),
        ("print('done')", "wrote no usable tokenizer: .*ended with: done"),
        (TRAINER.replace("int(size)", "450"), "450 pieces, but vocab_size is 600.*on 3 files"),
    ],
)
def test_a_trainer_that_goes_wrong_is_a_clear_error(tmp_path, text, script, message):
    with pytest.raises(tokgate.TokgateError, match=message):
        run_here(project(tmp_path, text, script), "gate")
    assert not (tmp_path / "results/tokenizers/mine/meta.json").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"command": ["a", "--out={output}", "{inputs}"]}, "a whole argument"),
        ({"command": ["a", "{inputs}"]}, "must be {output}"),
        ({"command": COMMAND, "digits": "single"}, "`digits` cannot be passed on"),
    ],
)
def test_refusals(settings, message):
    mine = {"flavor": "command", "corpus": "c", **settings}
    with pytest.raises(tokgate.TokgateError, match=message):
        validate(Study, edited(tiny_config(), tokenizers__mine=mine))
