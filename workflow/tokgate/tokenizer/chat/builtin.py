"""tokgate's own chat formats: ChatML, and the default layout of a tokenizer without a template.

The default layout writes a system message S, a user message U and a reply A as:

    <bos>S<system><user>U<assistant>A<eos>
"""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import accumulate
from typing import Any

from tokgate.errors import TokgateError

_REFUSAL = "message text holds the special token"

CHATML = """\
{{- bos_token if bos_token and bos_token != '<|im_start|>' }}
{%- set opens_with_system = messages and messages[0].role == 'system' %}
{%- if tools and not opens_with_system %}
    {%- set messages = [{'role': 'system', 'content': ''}] + messages %}
{%- endif %}
{%- for message in messages %}
    {%- if message.content is not string and (message.content or not message.tool_calls) %}
        {{- raise_exception('the content of a message must be text') }}
    {%- endif %}
    {{- '<|im_start|>' + message.role + '\\n' }}
    {%- if message.role == 'assistant' %}
        {%- generation %}
        {{- message.content or '' }}
        {%- for each in message.tool_calls or [] %}
            {%- set call = each.function or each %}
            {{- '\\n' if message.content or not loop.first }}
            {{- '<tool_call>{"name": ' + call.name | tojson + ', "arguments": ' }}
            {{- call.arguments if call.arguments is string else (call.arguments or {}) | tojson }}
            {{- '}</tool_call>' }}
        {%- endfor %}
        {{- '<|im_end|>' }}
        {%- endgeneration %}
    {%- else %}
        {{- message.content }}
        {%- if tools and loop.first %}
            {{- '\\n\\n' if message.content }}
            {{- '<tools>\\n' }}
            {%- for tool in tools %}
                {{- tool | tojson + '\\n' }}
            {%- endfor %}
            {{- '</tools>' }}
        {%- endif %}
        {{- '<|im_end|>' }}
    {%- endif %}
    {{- '\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- '<|im_start|>assistant\\n' }}
{%- endif %}"""


def default_layout(
    messages: Sequence[Mapping[str, Any]],
    markers: Mapping[str, str],
    trained: Collection[int],
    add_generation_prompt: bool,
) -> tuple[list[str], list[tuple[int, int]]]:
    """Return the parts and spans of a `Layout`. `markers` gives the token for each role.

    `trained` has the numbers of the answers that get spans.
    """

    def marker(role: str) -> str:
        if role not in markers:
            raise TokgateError(
                f"this tokenizer has no chat template, and no <{role}> token for the default "
                "layout; train or extend it with `chat_template: chatml`"
            )
        return markers[role]

    parts, produced = ["", marker("bos"), ""], []
    for number, message in enumerate(messages):
        role, text = message["role"].replace("developer", "system"), message["content"]
        if role not in ("system", "user", "assistant"):
            raise TokgateError(f"message {number}: role {role!r} is not system, user or assistant")
        if role == "system":
            if number:
                raise TokgateError(f"message {number}: a system message must come first")
            parts = ["", marker("bos"), text, marker(role), ""]
        elif role == "user":
            parts += [marker(role), text]
        else:
            if number in trained:
                produced += [len(parts) + 1, len(parts) + 2]  # the text and the EOS token
            parts += [marker(role), text, marker("eos"), ""]
    if add_generation_prompt:
        parts += [marker("assistant"), ""]
    starts = [0, *accumulate(map(len, parts))]
    return parts, [(starts[at], starts[at + 1]) for at in produced]


def is_default_layout(template: str) -> bool:
    """Return whether a template came from `jinja_template`, in this or an earlier release."""
    return _REFUSAL in template


def jinja_template(markers: Mapping[str, str], specials: Iterable[str]) -> str:
    """Return the default layout as a Jinja template. `markers` gives the token for each role.

    transformers tokenizes the rendered string, where a special token's string in a message would
    become that token. The template therefore refuses messages that contain any of `specials`.
    """

    def show(role: str) -> str:
        if role in markers:
            return "{{ " + json.dumps(markers[role], ensure_ascii=False) + " }}"
        return refuse(f"'this tokenizer has no <{role}> marker'")

    def refuse(expression: str) -> str:
        return "{{ raise_exception(" + expression + ") }}"

    text = "{{ said.text }}"
    only_text = refuse("'this template writes only text, without tool calls'")
    return "".join(
        [
            show("bos"),
            "{% if tools %}" + refuse("'this template cannot write tools'") + "{% endif %}",
            "{% for message in messages %}",
            "{% set said = namespace(text=message['content']) %}",
            "{% if said.text is iterable and said.text is not string %}{% set said.text = '' %}",
            "{% for part in message['content'] %}",
            "{% if part['type'] != 'text' %}" + only_text + "{% endif %}",
            "{% set said.text = said.text + part['text'] %}",
            "{% endfor %}{% endif %}",
            "{% if said.text is not string or message['tool_calls'] %}" + only_text + "{% endif %}",
            "{% for special in " + json.dumps(sorted(specials), ensure_ascii=False) + " %}",
            "{% if special in said.text %}",
            refuse(f"'{_REFUSAL} ' ~ special"),
            "{% endif %}{% endfor %}",
            "{% if message['role'] in ['system', 'developer'] %}",
            "{% if not loop.first %}"
            + refuse("'a system message must come first'")
            + "{% endif %}",
            text + show("system"),
            "{% elif message['role'] == 'user' %}" + show("user") + text,
            "{% elif message['role'] == 'assistant' %}" + show("assistant"),
            "{% generation %}" + text + show("eos") + "{% endgeneration %}",
            "{% else %}" + refuse("'unknown role ' ~ message['role']") + "{% endif %}",
            "{% endfor %}",
            "{% if add_generation_prompt %}" + show("assistant") + "{% endif %}",
        ]
    )
