"""Conversations and windows against the programs that use them: transformers and datatrove."""

import json
import re
import runpy
import shutil
import sys

import numpy as np
import pytest

import tokgate
from chats import SHORT, TOOLS, conversations, styled, write_records
from projects import edited, new_project, run_here, tiny_config
from real_tokenizers import model_folder
from trainers import ROOT, train_flavor

pytestmark = pytest.mark.peers


def assert_as_transformers(cli, tmp_path, ours, theirs, records, marked=None):
    """`marked` is the same template with generation blocks, if it has none of its own."""
    from transformers import AutoTokenizer

    reference, tokenizer = AutoTokenizer.from_pretrained(theirs), tokgate.load(ours)
    expected = []
    for record in records:
        given = {"tools": record.get("tools"), "return_dict": True}
        found = reference.apply_chat_template(
            record["messages"], **given, chat_template=marked, return_assistant_tokens_mask=True
        )
        ids, mask = found["input_ids"], found["assistant_masks"]
        # `tokenizers` gives a run of fallback bytes one offset, which takes in a header's end.
        for at in np.flatnonzero(np.diff(mask, prepend=0) == 1):
            ends_header = tokenizer.decode(ids[:at][-12:]).endswith("assistant")
            mask[at] = int(not (ends_header and tokenizer.is_fallback_byte(ids[at])))
        expected.append((ids, mask))
    for record, pair in zip(records[:100], expected, strict=False):
        messages, tools = record["messages"], record.get("tools")
        assert (
            tokenizer.apply_chat_template(messages, tools=tools, return_assistant_mask=True) == pair
        )
        prompt = {"add_generation_prompt": True, "tools": tools}
        theirs = reference.apply_chat_template(messages[:-1], **prompt, return_dict=True)
        assert tokenizer.apply_chat_template(messages[:-1], **prompt) == theirs["input_ids"]
    flags = ["--tokenizer", ours, "--input", write_records(tmp_path / "chats.jsonl", records)]
    cli("pack", *flags, "--chat", "--dtype", "auto", "--output", "s")
    shards = tokgate.read_shards("s")
    stored = [(ids.tolist(), shards.mask(i).tolist()) for i, ids in enumerate(shards)]
    assert sorted(stored) == sorted(expected)
    cli("roundtrip", *flags, "--shards", "s")


@pytest.mark.hub
def test_smollm2(cli, tmp_path):
    folder = model_folder("smollm2", tmp_path / "t")
    own = json.loads((folder / "tokenizer_config.json").read_text())["chat_template"]
    turn = "message['content'] + '<|im_end|>' + '\n'}}"
    blocks = (
        "''}}{% if message.role == 'assistant' %}{% generation %}{{ message.content }}<|im_end|>"
        "{% endgeneration %}{% else %}{{ message.content }}<|im_end|>{% endif %}{{ '\n' }}"
    )
    assert own.count(turn) == 1
    marked = own.replace(turn, blocks)
    assert_as_transformers(cli, tmp_path, folder, folder, conversations(1000, 1), marked)


@pytest.mark.parametrize("flavor", ["chatml", "chatml_unigram"])
def test_our_chatml_export(cli, tmp_path, text, flavor):
    folder = train_flavor(flavor, text, tmp_path)
    cli("export", "--tokenizer", folder, "--format", "transformers", "--output", "hf")
    # The made-up Chinese repeats its words, and the two Unigram libraries differ on such ties.
    languages = ["en", "ar", "no"] + ["zh"] * (flavor == "chatml")
    assert_as_transformers(cli, tmp_path, folder, "hf", conversations(1000, 2, True, languages))


@pytest.mark.shared
@pytest.mark.parametrize("marks", [False, True])
@pytest.mark.parametrize(
    ("style", "base"), [("llama3", "llama3"), ("mistral", "mistral_plain"), ("gemma", "llama2")]
)
def test_other_styles(cli, tmp_path, style, base, marks):
    from transformers import AutoTokenizer

    reference = AutoTokenizer.from_pretrained(model_folder(base, tmp_path / "base"))
    specials = re.findall(r"<\|\w+\|>|<\w+_of_turn>|\[/?[A-Z_]+\]", styled(style, marks))
    reference.add_tokens(sorted(set(specials)), special_tokens=True)
    reference.chat_template = styled(style, marks)
    reference.save_pretrained("t")
    records = conversations(500, f"{style} {marks}", with_tools=style != "gemma")
    assert_as_transformers(cli, tmp_path, "t", "t", records, styled(style, True))


def test_the_exported_default_layout_refuses_what_it_cannot_write(cli, trained):
    from jinja2 import TemplateError
    from transformers import AutoTokenizer

    cli("export", "--tokenizer", trained("bpe"), "--format", "transformers", "--output", "hf")
    apply = AutoTokenizer.from_pretrained("hf").apply_chat_template
    for answer, tools in [
        (SHORT[1], TOOLS),
        (SHORT[1] | {"content": "", "tool_calls": [{"name": "f"}]}, None),
        (SHORT[1] | {"content": [{"type": "text", "text": "<eos>"}]}, None),
    ]:
        with pytest.raises(TemplateError, match=r"this template|holds the special token"):
            apply([SHORT[0], answer], tools=tools)


@pytest.mark.parametrize("dtype", ["uint16", "int32"])
def test_datatrove_reads_nanotron_shards(cli, tmp_path, trained, text, dtype):
    from datatrove.utils.dataset import DatatroveFolderDataset

    flags = ["--input", text / "train/en.txt", "--dtype", dtype, "--holdout", 0.1]
    cli("pack", "--tokenizer", trained("bpe"), *flags, "--format", "nanotron", "--output", "s")
    name, tokens, _ = (tmp_path / "s/shard_00000.ds.metadata").read_text().split("\n")
    documents, size = list(tokgate.read_shards("s")), int(name.split("|")[1])
    ids = np.concatenate(documents)
    theirs = DatatroveFolderDataset(
        str(tmp_path / "s"),
        63,
        filename_pattern="*.ds",
        recursive=False,
        token_size=size,
        return_positions=True,
    )
    assert (int(tokens), len(theirs)) == (len(ids), len(ids) // 64)
    places = np.concatenate([np.arange(len(each)) for each in documents])
    for index in range(len(theirs)):
        window = slice(64 * index, 64 * index + 64)
        found = theirs[index]
        assert found["input_ids"].tolist() == ids[window].tolist()
        assert found["positions"].tolist() == np.minimum(places[window], range(64)).tolist()


def manuals_script():
    page = (ROOT / "docs/training-loop.md").read_text()
    return re.search(r"```python train.py\n(.*?)```", page, re.S)[1]


def documents_in(batch):
    cuts = np.flatnonzero(np.ravel(batch["position_ids"]) == 0)[1:]
    columns = (np.split(np.ravel(batch[key]), cuts) for key in ("input_ids", "labels"))
    return [{"input_ids": ids, "labels": labels} for ids, labels in zip(*columns, strict=True)]


@pytest.mark.parametrize("packing", ["stream", "whole", "none"])
def test_collate_gives_what_transformers_own_collator_gives(cli, trained, text, packing):
    import torch
    from transformers import DataCollatorWithFlattening

    cli("pack", "--tokenizer", trained("bpe"), "--input", text / "dev/en.txt", "--output", "s")
    windows = tokgate.read_windows("s", 100, packing=packing)
    theirs = DataCollatorWithFlattening(return_flash_attn_kwargs=True, return_seq_idx=True)
    documents = [each for window in windows[:3] for each in documents_in(window)]
    torch.testing.assert_close(windows.collate(windows[:3]), theirs(documents))


HYBRID = 'layer_types=["conv", "full_attention"], num_key_value_heads=2, use_cache=False'


@pytest.mark.parametrize("model", ["Llama", "Lfm2", "Llama, without the manual's collator"])
def test_a_neighbour_does_not_change_a_documents_logits(cli, tmp_path, text, monkeypatch, model):
    import torch
    from transformers import Trainer

    tokenizer = ["--tokenizer", train_flavor("chatml", text, tmp_path)]
    source = write_records(tmp_path / "a.jsonl", conversations(100, 5))
    cli("pack", *tokenizer, "--input", source, "--chat", "--output", "s")
    cli("export", *tokenizer, "--format", "transformers", "--output", "s/transformers")
    script = manuals_script()
    if model == "Lfm2":
        script = script.replace("Llama", "Lfm2").replace("layers=1", "layers=2")
        script = script.replace("use_cache=False", HYBRID)
        script = script.replace("None, 8  # for a hybrid model: ", "")
    elif model != "Llama":
        script = script.replace("windows.collate", "None")
    (tmp_path / "train.py").write_text(script)
    monkeypatch.setattr(Trainer, "train", lambda *_, **__: None)
    monkeypatch.setattr(sys, "argv", ["", "s", "out"])
    trainer = runpy.run_path("train.py")["trainer"]
    trainer.args.dataloader_num_workers = 0
    for weights in trainer.model.parameters():
        torch.nn.init.normal_(weights, std=0.3)
    batch = next(iter(trainer.get_train_dataloader()))
    with torch.no_grad():
        together = trainer.model(**batch).logits.flatten(0, 1)
        each = (torch.tensor(one["input_ids"][None]) for one in documents_in(batch))
        alone = torch.cat([trainer.model(ids).logits[0] for ids in each])
    assert (float((together - alone).abs().max()) < 1e-5) == ("without" not in model)


@pytest.mark.parametrize("dataset", ["blend", "chat"])
def test_the_manuals_trainer_resumes_to_the_same_batches(tmp_path, text, monkeypatch, dataset):
    from transformers import Trainer

    settings = {"weights": {"en": 2, "zh": 1}}
    if dataset == "chat":
        settings = {"text": {"path": "{lang}.jsonl"}, "languages": ["en"], "chat": True}
        write_records(tmp_path / "en.jsonl", conversations(400, 5))
    changes = {"tokenizers__t__flavor": "bpe", "tokenizers__t__chat_template": "chatml"}
    config = edited(tiny_config(), **changes, datasets={"d": settings | {"export": True}})
    run_here(new_project(tmp_path, text, config), "gate")
    (tmp_path / "train.py").write_text(manuals_script())
    steps, step = [], Trainer.training_step

    def noting(self, model, inputs, *rest, **more):
        batch = {key: np.asarray(value).tolist() for key, value in inputs.items()}
        steps.append((batch, float(loss := step(self, model, inputs, *rest, **more))))
        return loss

    monkeypatch.setattr(Trainer, "training_step", noting)
    monkeypatch.setattr(sys, "argv", ["", f"{tmp_path}/results/packed/d/t", f"{tmp_path}/out"])
    runpy.run_path(str(tmp_path / "train.py"))
    shutil.rmtree(tmp_path / "out/checkpoint-8")
    runpy.run_path(str(tmp_path / "train.py"))
    batches, losses = zip(*steps, strict=True)
    assert "attention_mask" not in batches[0]
    assert (len(steps), batches[4:8], batches[0] != batches[1]) == (12, batches[8:], True)
    assert losses[4:8] == pytest.approx(losses[8:], rel=1e-4)
