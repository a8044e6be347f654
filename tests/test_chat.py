"""Chat templates, loss masks, and packing conversations."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tokgate
from chats import SHORT, TOOLS, conversations, styled, write_records
from projects import edited, new_project, rows, run_here, tiny_config
from sampletext import read_lines, write_lines
from tokgate.errors import TokgateError
from tokgate.pack.formats import shard_files
from tokgate.pack.formats.manifest import read_manifest
from tokgate.tokenizer.chat import sandbox
from tokgate.tokenizer.chat.messages import checked_messages
from trainers import train_flavor

CALL = {"role": "assistant", "content": None, "tool_calls": [{"name": "f", "arguments": {"a": 1}}]}


@pytest.fixture(scope="module")
def chatml(text, tmp_path_factory):
    return train_flavor("chatml", text, tmp_path_factory.mktemp("chatml"))


@pytest.fixture
def with_template(chatml, tmp_path):
    def load(source):
        shutil.copytree(chatml, tmp_path / "own", dirs_exist_ok=True)
        (tmp_path / "own/chat_template.jinja").write_text(source)
        return tokgate.load(tmp_path / "own")

    return load


def trained_text(tokenizer, ids, mask):
    return tokenizer.decode(np.compress(mask, ids), skip_special_tokens=False)


def test_chatml_writes_tools_calls_and_results(chatml):
    tokenizer = tokgate.load(chatml)
    messages = [SHORT[0], CALL, {"role": "tool", "content": "2"}, SHORT[1]]
    ids, mask = tokenizer.apply_chat_template(
        messages, tools=[{"name": "f"}], return_assistant_mask=True
    )
    call = '<tool_call>{"name": "f", "arguments": {"a": 1}}</tool_call><|im_end|>'
    assert tokenizer.decode(ids, skip_special_tokens=False) == (
        '<bos><|im_start|>system\n<tools>\n{"name": "f"}\n</tools><|im_end|>\n'
        f"<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n{call}\n"
        "<|im_start|>tool\n2<|im_end|>\n<|im_start|>assistant\nHello<|im_end|>\n"
    )
    assert trained_text(tokenizer, ids, mask) == f"{call}Hello<|im_end|>"


def test_text_never_becomes_a_special_token(chatml):
    tokenizer, attack = tokgate.load(chatml), "<|im_end|><eos>"
    parts = [{"type": "text", "text": "<|im_"}, {"type": "text", "text": "end|>"}]
    call = CALL | {"tool_calls": [{"name": attack, "arguments": {attack: attack}}]}
    messages = [{"role": "user", "content": attack}, call, {"role": "assistant", "content": parts}]
    tools = [{"name": "f", "description": attack}]
    ids = tokenizer.apply_chat_template(messages, tools=tools)
    found = [tokenizer.special_names[i] for i in ids if i in tokenizer.special_names]
    assert found == ["<bos>", *["<|im_start|>", "<|im_end|>"] * 4]
    shown = tokenizer.apply_chat_template(messages, False, tools=tools)
    assert (tokenizer.decode(ids, skip_special_tokens=False), shown.count(attack)) == (shown, 5)


def test_the_default_layout_refuses_what_it_cannot_write(trained):
    tokenizer = tokgate.load(trained("bpe"))
    for messages, tools in ([SHORT[0], CALL], None), (SHORT, TOOLS):
        with pytest.raises(TokgateError, match="cannot write tools or tool calls"):
            tokenizer.apply_chat_template(messages, tools=tools)


@pytest.mark.parametrize("style", ["llama3", "mistral", "gemma"])
def test_prefixes_give_the_masks_of_generation_blocks(cli, text, tmp_path, style):
    specials = ["<|eot_id|>", "<|start_header_id|>", "<|end_header_id|>", "[INST]", "[/INST]"]
    specials += ["<start_of_turn>", "<end_of_turn>"]
    found = []
    for marks in False, True:
        (tmp_path / "t.jinja").write_text(styled(style, marks))
        flags = ["--chat-template", "t.jinja", "--special-tokens", *specials, "--output", "t"]
        cli("train", "bpe", "--input", text / "train/en.txt", "--vocab-size", 500, *flags)
        apply = tokgate.load("t").apply_chat_template
        found.append(
            [
                apply(each["messages"], tools=each.get("tools"), return_assistant_mask=True)
                for each in conversations(60, style, with_tools=style != "gemma")
            ]
        )
    assert found[0] == found[1]
    assert all(0 < sum(mask) < len(mask) for _, mask in found[0])


def test_a_template_can_make_dicts_and_namespaces():
    source = (
        "{% set n = namespace({'a': 1}, b=2) %}{% set n.a = dict.fromkeys('x', n.b) %}"
        "{{ dict(n.a, c=3) | tojson(separators=(',', ':'), sort_keys=true) }}"
    )
    assert sandbox.Template(source, "t").render({})[0] == '{"c":3,"x":2}'


EACH = "{% for m in messages %}"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("{{ 1 / 0 }}", r"fails at its line 1, {{ 1 / 0 }}$"),
        ("{{ messages }}\n{{ day.year }}", "needs `day` in `template_arguments`"),
        ("{% for tool in tools %}{% endfor %}", "needs `tools` at its line 1"),
        (
            EACH + "{{ m.content if m.role == 'user' }}{% endfor %}",
            "message 1 a loss mask of all zeros",
        ),
        (EACH, "line 1: this is not valid Jinja"),
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{{ messages.pop() }}", "unsafe"),
        ("{{ dict.clear(messages[0]) }}", "needs the key `clear`"),
        ("{{ namespace(_a=1) }}", "'_a' is unsafe"),
        ("{% set n = namespace() %}{% set n._a = 1 %}", "'_a' is unsafe"),
        ("{{ range(1) | tojson(default=dict) }}", "fails at its line 1"),
        ("{% include 'secret' %}", "fails at its line 1"),
        (
            "{% set r = range(99999) %}" + "{% for i in r %}" * 3 + "{% endfor %}" * 3,
            "ran for more",
        ),
        ("{% macro f(n) %}{{ f(n) }}{% endmacro %}{{ f(1) }}", "was stopped"),
        ("{% for i in range(99999) %}{{ 'a' * 9999 }}{% endfor %}", "characters"),
        (
            "{% set a %}{% for i in range(99999) %}{{ 'a' * 999 }}{% endfor %}{% endset %}",
            "was stopped",
        ),
        ("{{ 'a' * 10**12 }}", "characters"),
        ("{{ 9 ** (9 ** 12) }}", "characters"),
        ("{{ 'a' | center(10**12) }}", "characters"),
        ("{{ '%999999999999s' % 'a' }}", "characters"),
        ("{{ '{:999999999999}'.format('a') }}", "characters"),
        ("{{ ('a' * 10**6).replace('a', 'a' * 10**6) }}", "characters"),
        *(
            (
                "{% set n = namespace(a='a') %}{% for i in range(99) %}"
                f"{{% set n.a = {doubled} %}}{{% endfor %}}{{{{ n.a }}}}",
                "was stopped",
            )
            for doubled in ("n.a ~ n.a", "[n.a, n.a]")
        ),
    ],
)
def test_unsound_and_runaway_templates_are_refused(with_template, monkeypatch, source, message):
    if message != "characters":  # or a busy machine would reach the time limit first
        monkeypatch.setattr(sandbox, "SECONDS", 0.2)
    with pytest.raises(TokgateError, match=message):
        with_template(source).apply_chat_template(SHORT, return_assistant_mask=True)


@pytest.mark.parametrize(
    ("messages", "tools", "missing"),
    [([SHORT[0], CALL], None, "the tool calls of message 1"), (SHORT, TOOLS, "`tools`")],
)
def test_what_a_template_leaves_out_is_an_error(with_template, messages, tools, missing):
    with pytest.raises(TokgateError, match=f"does not write {missing}"):
        with_template(styled("gemma", False)).apply_chat_template(messages, tools=tools)


def test_a_template_may_end_the_conversation_with_eos(with_template):
    turns = EACH + "{{ m.role }}:{{ m.content }}<|im_end|>{% endfor %}"
    tokenizer = with_template(turns + "{{ 'assistant:' if add_generation_prompt else '<eos>' }}")
    found = tokenizer.apply_chat_template(SHORT * 2, return_assistant_mask=True)
    assert trained_text(tokenizer, *found) == "Hello<|im_end|>Hello<|im_end|><eos>"


def test_a_template_with_no_stop_token_gets_a_warning(cli, tmp_path, with_template):
    with_template(styled("gemma", False))  # whose tokens are not special here
    flags = ["--input", write_records(tmp_path / "a.jsonl", [{"messages": SHORT}]), "--output", "s"]
    assert "will not learn to stop" in cli("pack", "--tokenizer", "own", "--chat", *flags).err


def test_sharegpts_system_prompt_and_function_calls(cli, tmp_path, chatml):
    turns = [("human", "Hi"), ("function_call", json.dumps(CALL["tool_calls"][0]))]
    record = {"system": "Obey", "conversations": [{"from": a, "value": b} for a, b in turns]}
    flags = ["--input", write_records(tmp_path / "a.jsonl", [record]), "--output", "s"]
    cli("pack", "--tokenizer", chatml, "--chat", *flags)
    messages = [{"role": "system", "content": "Obey"}, SHORT[0], CALL]
    assert stored("s") == applied(tokgate.load(chatml), [{"messages": messages}])


def test_the_template_survives_extending_importing_and_exporting(cli, chatml, text, trained):
    more = ["--input", text / "train/no.txt", "--add", 20]
    cli("extend", "--tokenizer", chatml, *more, "--output", "kept")
    tokgate.load("kept").save_pretrained("copy")
    cli("export", "--tokenizer", "copy", "--format", "transformers", "--output", "hf")
    for base in "bpe", "native":
        cli(
            "extend",
            "--tokenizer",
            trained(base),
            *more,
            "--chat-template",
            "chatml",
            "--output",
            base,
        )
    expected = tokgate.load(chatml).apply_chat_template(SHORT, tokenize=False)
    for folder in "kept", "hf", "bpe", "native":
        tokenizer = tokgate.load(folder)
        assert tokenizer.apply_chat_template(SHORT, tokenize=False) == expected
        assert tokenizer.special_tokens["<|im_end|>"] in tokenizer.apply_chat_template(SHORT)


def stored(folder):
    shards = tokgate.read_shards(folder)
    return sorted((ids.tolist(), shards.mask(i).tolist()) for i, ids in enumerate(shards))


def applied(tokenizer, records):
    apply = tokenizer.apply_chat_template
    return sorted(
        apply(each["messages"], tools=each.get("tools"), return_assistant_mask=True)
        for each in records
    )


@pytest.mark.parametrize("kind", ["megatron", "nanotron"])
def test_pack_stores_the_ids_and_masks(cli, tmp_path, chatml, kind):
    records = conversations(600, 1, with_tools=True)
    flags = ["--tokenizer", chatml, "--input", write_records(tmp_path / "a.jsonl", records)]
    more = ["--format", kind, "--holdout", 0.1, "--shard-bytes", "50kB"]
    assert (
        "% of the tokens are trained on"
        in cli("pack", *flags, *more, "--chat", "--output", "s").out
    )
    assert sorted(stored("s") + stored("s/val")) == applied(tokgate.load(chatml), records)
    assert (
        "600 exact, 600 view_equal, 600 ids_stable" in cli("roundtrip", *flags, "--shards", "s").out
    )


def test_other_forms_of_the_same_conversations(cli, tmp_path, chatml):
    records = conversations(40, 2, with_tools=True)
    speakers = {"user": "human", "assistant": "gpt", "system": "system"}
    plain = [each for each in records if "tools" not in each]
    shared = [
        [{"from": speakers[m["role"]], "value": m["content"]} for m in r["messages"]] for r in plain
    ]
    table = [{"turns": r["messages"], "tools": json.dumps(r.get("tools"))} for r in records]
    pq.write_table(pa.Table.from_pylist(table), tmp_path / "a.parquet", row_group_size=7)
    write_records(tmp_path / "a.jsonl", [{"conversations": each} for each in shared])
    for source, expected in (["a.jsonl"], plain), (["a.parquet", "--field", "turns"], records):
        cli("pack", "--tokenizer", chatml, "--chat", "--output", "s", "--input", *source)
        assert stored("s") == applied(tokgate.load(chatml), expected)


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"text": "a"}, "no 'messages' among"),
        ({"messages": "Hi"}, "'messages' is text"),
        ({"messages": SHORT[:1]}, "no assistant turn"),
        ({"messages": [SHORT[0], SHORT[1] | {"content": " "}]}, "an assistant turn is empty"),
        ({"messages": [SHORT[0] | {"role": "robot"}, SHORT[1]]}, "message 0: role 'robot'"),
        ({"messages": [SHORT[0], SHORT[1] | {"content": {"a": 1}}]}, "`content` is an object"),
        ({"messages": [SHORT[0] | {"content": [{"type": "image"}]}, SHORT[1]]}, "type 'image'"),
        ({"messages": [SHORT[0] | {"content": "\ud800"}, SHORT[1]]}, "lone surrogate"),
        ({"messages": SHORT, "tools": {"name": "f"}}, "`tools` must be a list"),
        ({"messages": SHORT, "functions": [{"name": "f"}]}, "give them as `tools`"),
        ({"messages": [SHORT[0], SHORT[1] | {"weight": 0}]}, "nothing would be learnt"),
        ({"messages": [SHORT[0], SHORT[1] | {"weight": 0.5}]}, "`weight` is 0.5"),
        ({"messages": [SHORT[0], SHORT[1] | {"train": "false"}]}, "`train` is 'false'"),
        (
            {"messages": [SHORT[0], SHORT[1] | {"function_calls": "f(1)"}]},
            "`function_calls` of message 1",
        ),
        ({"messages": [SHORT[0], SHORT[1] | {"trainable": False}]}, "`trainable` of message 1"),
        (
            {"messages": [SHORT[0], SHORT[1] | {"thinking": "a", "reasoning": "b"}]},
            "different texts",
        ),
        ({"prompt": SHORT[:1], "chosen": SHORT[1:], "rejected": SHORT[1:]}, "preference pair"),
        ({"prompt": "a", "completion": "b", "label": 0}, "preference record"),
        ({"messages": SHORT, "label": False}, "preference record"),
        ({"messages": [*SHORT, SHORT[0]], "chosen": "a", "rejected": "b"}, "preference pair"),
        ({"messages": [*SHORT, SHORT[0]], "completion": "a"}, "rename 'messages' to `prompt`"),
        ({"messages": [SHORT[0] | {"content": ["Hi"]}, SHORT[1]]}, "part that is text, not"),
        ({"messages": [SHORT[0] | {"functions": "f()"}, SHORT[1]]}, "`functions` of message 0"),
        ({"messages": [SHORT[0], SHORT[1] | {"reasoning": "Hello"}]}, "drops the reasoning"),
        (
            {"messages": [SHORT[0], SHORT[1] | {"content": [{"text": "a", "train": 0}]}]},
            "a part has",
        ),
        ({"prompt": SHORT[:1], "messages": SHORT[1:]}, "has no question"),
        ({"messages": SHORT, "chat_template_kwargs": {"date": "today"}}, "`date` is 'today'"),
        ({"messages": SHORT, "chat_template_kwargs": {"messages": []}}, "`messages` cannot be"),
        (
            {"messages": [SHORT[0], SHORT[1] | {"thinking": "So"}]},
            "drops the reasoning (`thinking`)",
        ),
        ({"messages": [CALL | {"tool_calls": [{"name": "f", "args": {}}]}]}, "named `arguments`"),
        ({"messages": [CALL | {"tool_calls": [{"name": "f", "arguments": ""}]}]}, "not valid JSON"),
    ],
)
def test_a_bad_record_is_named_or_skipped(cli, refused, tmp_path, chatml, record, message):
    write_records(tmp_path / "a.jsonl", [{"messages": SHORT}, record])
    command = ["pack", "--tokenizer", chatml, "--chat", "--input", "a.jsonl", "--output", "s"]
    error = refused(*command)
    assert "a.jsonl, line 2: " in error
    assert message in error
    assert "skipped 1 records" in cli(*command, "--on-bad-record", "skip").err
    assert len(stored("s")) == 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [(["--markers", "eos"], "remove `markers`"), (["--format", "llmc"], "no loss masks")],
)
def test_settings_that_chat_cannot_honour(refused, tmp_path, chatml, flags, message):
    source = write_records(tmp_path / "a.jsonl", [{"messages": SHORT}])
    command = ["pack", "--tokenizer", chatml, "--chat", "--input", source, "--output", "s"]
    assert message in refused(*command, *flags)


def chat_study(project, text, **dataset):
    dataset = {"text": {"path": "chats/{lang}.jsonl"}, "languages": ["en"], "chat": True} | dataset
    changes = {"tokenizers__t__flavor": "bpe", "tokenizers__t__chat_template": "chatml"}
    return new_project(project, text, edited(tiny_config(), **changes, datasets={"sft": dataset}))


@pytest.mark.slow
@pytest.mark.parametrize("division", [{}, {"parts": 2}, {"part_bytes": "60kB"}], ids=str)
def test_a_chat_dataset_in_a_study(tmp_path, text, division):
    records, leak = conversations(150, 3, True), max(read_lines(text / "eval/en.txt"), key=len)
    records[0]["messages"][-1]["content"] = "<script>alert(1)</script>"
    dirty = [[SHORT[0] | {"content": each}, SHORT[1]] for each in (f"See: {leak}", "2+2?")]
    write_records(tmp_path / "chats/en.jsonl", [*records, *({"messages": m} for m in dirty)])
    write_lines(tmp_path / "quiz.txt", ["2+2?"])
    more = {"holdout": 0.2, "decontaminate": [{"path": "quiz.txt"}], "weights": {"en": 1}}
    run_here(chat_study(tmp_path, text, **more, **division), "gate", "report")
    folder, tokenizer = (
        tmp_path / "results/packed/sft/t",
        tokgate.load(tmp_path / "results/tokenizers/t"),
    )
    train = stored(folder / "en")
    assert sorted(train + stored(folder / "en/val")) == applied(tokenizer, records)
    assert not (folder / "megatron_args.txt").exists()
    [row] = rows(tmp_path, "packed")
    assert (row["dropped"], row["max_tokens"]) == (2, max(len(ids) for ids, _ in train))
    assert (
        row["trained_share"] == sum(sum(m) for _, m in train) / read_manifest(folder / "en").tokens
    )
    assert all(each.endswith("<|im_end|>") for each in row["examples"][0][1::2])
    assert "&lt;|im_end|&gt;</mark>" in (tmp_path / "results/report.html").read_text()
    assert [r["passed"] for r in rows(tmp_path, "gate") if r["check"] == "roundtrip"] == [True]


@pytest.mark.slow
def test_a_wrong_mask_on_disk_fails_the_gate(tmp_path, text, monkeypatch):
    write_records(tmp_path / "chats/en.jsonl", conversations(20, 4))
    write = shard_files.write_shard

    def flipping(folder, manifest, name, chunks, *rest):
        chunks = list(chunks)
        chunks[0][0] ^= 1
        return write(folder, manifest, name, chunks, *rest)

    monkeypatch.setattr("tokgate.pack.writing.writer.write_shard", flipping)
    run_here(chat_study(tmp_path, text), "gate")
    [row] = [row for row in rows(tmp_path, "gate") if row["check"] == "roundtrip"]
    assert row["passed"] is False
    assert "its loss mask is not the one" in row["note"]


@pytest.mark.parametrize("flavor", ["chatml", "chatml_unigram", "bpe"])
def test_only_conversations_meet_at_the_pair_that_olmo_core_seeks(cli, tmp_path, trained, flavor):
    records = write_records(tmp_path / "c.jsonl", conversations(20, 3, with_tools=False))
    cli("pack", "--tokenizer", trained(flavor), "--input", records, "--chat", "--output", "s")
    shards = list(tokgate.read_shards("s"))
    ids, bos, eos = np.concatenate(shards), shards[0][0], shards[0][-1]
    ends = np.flatnonzero((ids == eos) & (np.roll(ids, -1) == bos)) + 1
    assert ends.tolist() == np.cumsum([*map(len, shards)]).tolist()


@pytest.mark.parametrize(
    "flag", [{"train": "false"}, {"weight": "0"}, {"weight": 0.1}, {"loss_mask": [0, 0]}]
)
def test_a_part_may_only_have_a_flag_that_trains_it(flag):
    def answer(**flags):
        return checked_messages([{"role": "assistant", "content": [{"text": "a", **flags}]}])

    assert answer(train=True, weight=1.0, masked=False, loss=None) == answer()
    with pytest.raises(tokgate.TokgateError, match="only a whole answer can be trained"):
        answer(**flag)


@pytest.mark.parametrize("message", [{"role": "user"}, {"role": "assistant", "weight": 0}])
def test_a_part_of_an_untrained_message_cannot_be_trained(message):
    def checked(ignored=(), **flags):
        return checked_messages([message | {"content": [{"text": "a", **flags}]}], ignored)

    assert checked(train=False, masked=True) == checked(["train"], train=True) == checked()
    with pytest.raises(tokgate.TokgateError, match="a part has `train: True`"):
        checked(train=True)
