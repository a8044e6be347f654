"""Conversations for reasoning models: rewritten histories, flags, arguments and other layouts."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tokgate
from chats import SHORT, TOOLS, write_records
from projects import rows, run_here
from sampletext import write_lines
from test_chat import chat_study
from test_decontamination import QUESTION

OPEN, CLOSE = "<|im_start|>", "<|im_end|>"
PROMPT = "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"


def template(answer, before="", prompt=PROMPT, other="{{ m.content }}<|im_end|>"):
    """`answer` and `other` are what follows the header of a message `m`."""
    turn = "{% if m.role == 'assistant' %}" + answer + "{% else %}" + other + "{% endif %}"
    return (
        before
        + "{% for m in messages %}<|im_start|>{{ m.role }}\n"
        + turn
        + "{% endfor %}"
        + prompt
    )


THOUGHT = "{% if loop.last and m.thinking %}<think>{{ m.thinking }}</think>{% endif %}"
FORGETFUL = template(THOUGHT + "{{ m.content }}<|im_end|>")
MARKED = template("{% generation %}" + THOUGHT + "{{ m.content }}<|im_end|>{% endgeneration %}")


def turns(*texts):
    return [{"role": "assistant" if n % 2 else "user", "content": t} for n, t in enumerate(texts)]


@pytest.fixture(scope="module")
def base(tmp_path_factory, text):
    from tokgate.cli.app import run

    folder = tmp_path_factory.mktemp("base") / "t"
    flags = ["--chat-template", "chatml", "--special-tokens", "<think>", "</think>", "--output"]
    source = ["--input", str(text / "train/en.txt"), "--vocab-size", "500"]
    assert not run(["train", "bpe", *source, *flags, str(folder)])
    return folder


@pytest.fixture
def packed(cli, base, tmp_path):
    """Packs and verifies records. Gives the sequences, with [ and ] around what is trained on."""

    def pack(source, records, *flags, status=0):
        if not (folder := tmp_path / "t").exists():
            shutil.copytree(base, folder)
        if source:
            (folder / "chat_template.jinja").write_text(source)
        path = records if isinstance(records, str) else write_records(tmp_path / "a.jsonl", records)
        given = ["--tokenizer", "t", "--input", path]
        printed = cli("pack", *given, "--chat", "--output", "s", *flags, status=status)
        if status:
            return printed.err
        cli("roundtrip", *given, "--shards", "s")
        tokenizer, shards, found = tokgate.load("t"), tokgate.read_shards("s"), []
        for index, ids in enumerate(shards):
            edges = np.flatnonzero(np.diff(shards.mask(index), prepend=False, append=False))
            texts = [tokenizer.decode(each, False) for each in np.split(ids, edges)]
            shown = "".join(f"[{each}]" if n % 2 else each for n, each in enumerate(texts))
            found.append(shown.replace(OPEN, "^").replace(CLOSE, "$").replace("\n", " "))
        return sorted(found, key=len)

    return pack


@pytest.mark.parametrize("source", [FORGETFUL, MARKED], ids=["prefixes", "blocks"])
@pytest.mark.parametrize("key", ["reasoning_content", "reasoning", "thinking"])
def test_a_rewritten_history_gives_a_sequence_for_each_answer(packed, source, key):
    messages = turns("a", "b", "c", "d", "e", "f")
    messages[1][key], messages[5][key] = "why", "so"
    assert packed(source, [{"messages": messages}]) == [
        "^user a$^assistant [<think>why</think>b$]",
        "^user a$^assistant b$^user c$^assistant [d$]^user e$^assistant [<think>so</think>f$]",
    ]
    assert [tokgate.read_shards("s").origin(n)["record"] for n in (0, 1)] == [1, 1]
    with pytest.raises(tokgate.TokgateError, match="makes several sequences"):
        tokgate.load("t").apply_chat_template(messages, return_assistant_mask=True)


def test_the_next_turns_marker_is_a_missing_stop_token(packed):
    source = template("{{ m.content }}", other="{{ m.content }}")
    expected = "^user a^assistant [b^]user c^assistant [d^]"
    assert packed(source, [{"messages": turns(*"abcd")}]) == [expected]


def test_a_prompt_may_end_with_what_the_answer_lacks(packed):
    source = template("{{ m.content }}<|im_end|>", prompt=PROMPT.replace("\n", "\n<think>"))
    assert packed(source, [{"messages": turns("t", "<b>")}]) == ["^user t$^assistant [<b>$]"]


def test_the_prompt_is_the_context_where_an_answer_would_change_it(packed):
    other = "{{ 'Be brief. ' if loop.last }}{{ m.content }}<|im_end|>"
    assert packed(
        template("{{ m.content }}<|im_end|>", other=other), [{"messages": turns(*"abcd")}]
    ) == [
        "^user Be brief. a$^assistant [b$]",
        "^user a$^assistant b$^user Be brief. c$^assistant [d$]",
    ]


FLAGS = {"weight": 0, "train": False, "training": False, "loss": False, "masked": True}


@pytest.mark.parametrize("source", [None, FORGETFUL], ids=["blocks", "prefixes"])
def test_a_flag_keeps_an_answer_from_being_trained_on(packed, source):
    records = []
    for key, value in (FLAGS | {"step_loss_mask": 0}).items():
        records.append({"messages": turns(*"abcd")})
        records[-1]["messages"][1][key], records[-1]["messages"][3][key] = value, not value
    records.append({"prompt": turns(*"abc"), "completion": turns(*"cd")[1:]})
    found = packed(source, records)
    assert [each.count("[") for each in found] == [1] * 7
    assert all("[d$]" in each for each in found)


def test_a_plain_prompt_and_completion_use_no_template(packed):
    assert packed(None, [{"prompt": "2+2=", "completion": "4"}]) == ["<bos>2+2=[4<eos>]"]


def test_arguments_and_the_date(packed, cli):
    source = template("{{ m.content }}<|im_end|>", "{{ strftime_now('%d %b') }} {{ mode }}")
    records = [
        {"messages": SHORT},
        {"messages": SHORT, "chat_template_kwargs": {"mode": CLOSE * 2}},
    ]
    assert "`date`" in packed(source, records, "--on-bad-record", "skip", status=1)
    flags = ["--template-arguments", '{"date": "2026-01-31", "mode": "x"}']
    assert [each[:9] for each in packed(source, records, *flags)] == ["31 Jan x^", "31 Jan $$"]
    end = tokgate.load("t").special_tokens[CLOSE]
    assert [ids.tolist().count(end) for ids in tokgate.read_shards("s")] == [2, 2]
    command = ["pack", "--tokenizer", "t", "--input", "a.jsonl", "--output", "other"]
    assert "not use `mod`" in cli(*command, "--chat", flags[0], flags[1].replace("mode", "mod")).err
    assert "goes with `chat`" in cli(*command, *flags, status=1).err


def test_reasoning_in_an_answer_becomes_its_tokens_and_must_not_vanish(packed):
    record = {"messages": turns("<think>", f"<think>why{CLOSE}</think>b")}
    packed(None, [record])
    tokenizer, [ids] = tokgate.load("t"), tokgate.read_shards("s")
    found = [tokenizer.special_names[each] for each in ids if each in tokenizer.special_names]
    assert found == ["<bos>", OPEN, CLOSE, OPEN, "<think>", "</think>", CLOSE]
    stripping = template("{{ m.content.split('</think>')[-1] }}<|im_end|>")
    assert "drops part of the `content` of message 1" in packed(stripping, [record], status=1)


def test_reasoning_in_the_content_goes_where_the_template_reads_it(packed):
    source = template("why: {{ m.thinking }}; {{ m.content }}<|im_end|>")
    record = {"messages": turns("a", "<think>\nso\n</think>\n\nb")}
    assert packed(source, [record]) == ["^user a$^assistant [why: so; b$]"]
    assert "<think>\nso" in tokgate.load("t").apply_chat_template(record["messages"], False)
    closing = template("</think>{{ m.content }}<|im_end|>")
    assert "part of the `content`" in packed(closing, [record], status=1)


def test_ignored_keys_and_keys_that_the_template_writes(packed):
    record = {"messages": [SHORT[0], SHORT[1] | {"plan": "look", "thinking": "why", "more": []}]}
    source = template("{{ m.plan }}{{ m.content }}<|im_end|>")
    assert "(`thinking`) of message 1" in packed(source, [record], status=1)
    assert packed(source, [record], "--ignore-keys", "thinking") == [
        "^user Hi$^assistant [lookHello$]"
    ]


def test_the_developer_is_the_system_for_a_template_that_knows_none(packed):
    record = {"messages": [{"role": "developer", "content": "x"}, *SHORT]}
    assert packed(FORGETFUL, [record])[0].startswith("^developer x$")
    picky = template("{{ m.content }}<|im_end|>", other="{{ m.content if m.role != 'developer' }}")
    assert packed(picky, [record])[0].startswith("^system x^")


WRITINGS = {
    "an object": "{% for k, v in c.function.arguments.items() %}{{ {k: v} | tojson }}{% endfor %}",
    "JSON of it": "{{ c.function.arguments | tojson }}",
    "text": "{{ '' + c.function.arguments }}",
    "unwrapped": "{{ c.arguments }}",
}


@pytest.mark.parametrize("writing", WRITINGS)
def test_tool_arguments_in_any_form(packed, tmp_path, writing):
    source = template(
        "{% for c in m.tool_calls %}" + WRITINGS[writing] + "f{% endfor %}{{ m.content }}<|im_end|>"
    )
    source = source.replace("f{% endfor", "{{ (c.function or c).name }}{% endfor")

    def record(call):
        return {"messages": [SHORT[0], {"role": "assistant", "content": "", "tool_calls": [call]}]}

    calls = [{"name": "f", "arguments": each} for each in ({"é": "b"}, '{"é": "b"}')]
    calls += [{"function": call} for call in calls] + [json.dumps(calls[0])]
    expected = '^user Hi$^assistant [{"é": "b"}f$]'
    assert packed(source, map(record, calls)) == [expected] * 5
    call = pa.struct({"name": pa.string(), "arguments": pa.map_(pa.string(), pa.string())})
    message = pa.struct({"role": pa.string(), "content": pa.string(), "tool_calls": pa.list_(call)})
    table = pa.Table.from_pylist([record(calls[0])], pa.schema({"messages": pa.list_(message)}))
    pq.write_table(table, tmp_path / "a.parquet")
    assert packed(source, "a.parquet") == [expected]


def test_a_folders_additional_templates_are_used_and_exported(packed, cli, tmp_path):
    packed(FORGETFUL, [{"messages": SHORT}])
    with_tools = template("{{ m.content }}<|im_end|>", "{{ tools | tojson }}")
    write_lines(tmp_path / "t/additional_chat_templates/tool_use.jinja", [with_tools])
    assert "Météo" in packed(FORGETFUL, [{"messages": SHORT, "tools": TOOLS}])[0]
    tokgate.load("t").save_pretrained("copy")
    cli("export", "--tokenizer", "copy", "--format", "transformers", "--output", "hf")
    assert "Météo" in tokgate.load("hf").apply_chat_template(SHORT, False, tools=TOOLS)


@pytest.mark.slow
def test_a_study_searches_every_string_and_keeps_a_conversation_in_one_split(tmp_path, text):
    def reasoned(first, why="why"):
        messages = turns(first, *"bcd")
        messages[1]["thinking"] = why
        return {"messages": messages}

    code = 'def crossing(start, end):\n    """Return the minutes."""\n    return 60 * (end - start)'
    call = {"name": "run", "arguments": json.dumps({"code": code})}
    dirty = [reasoned("a", QUESTION), reasoned("a") | {"tools": [{"name": "f", "about": QUESTION}]}]
    dirty.append({"messages": turns("a", f"<tool_call>{json.dumps(call)}</tool_call>")})
    dirty.append({"messages": [SHORT[0], SHORT[1] | {"tool_calls": [call]}]})
    write_records(tmp_path / "chats/en.jsonl", [*map(reasoned, map(str, range(60))), *dirty])
    write_records(tmp_path / "quiz.jsonl", [{"text": each} for each in (QUESTION, code, "user")])
    chat_study(tmp_path, text, holdout=0.3, decontaminate={"path": "quiz.jsonl"})
    answer = THOUGHT + "{{ m.content }}{{ m.tool_calls | tojson if m.tool_calls }}<|im_end|>"
    (tmp_path / "t.jinja").write_text(template(answer, "{{ tools | tojson if tools }}"))
    config = tmp_path / "config/config.yaml"
    config.write_text(config.read_text().replace("chatml", "t.jinja"))
    run_here(tmp_path, "gate")
    assert [row["record"] for row in rows(tmp_path, "packed/sft/t/dropped")] == [61, 62, 63, 64]
    for name in "en", "en/val":
        shards = tokgate.read_shards(tmp_path / "results/packed/sft/t" / name)
        counts = np.bincount([shards.origin(n)["record"] for n in range(len(shards))])
        assert set(counts) == {0, 2}
    [row] = [row for row in rows(tmp_path, "gate") if row["check"] == "accounting"]
    assert row["note"] == "64 records read, 60 packed and 4 dropped"
