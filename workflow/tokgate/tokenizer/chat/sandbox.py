"""Running a chat template, which is somebody else's code, as transformers does.

Jinja's sandbox keeps a template away from Python's internals. On top of that, each loop, call and
assignment is checked here, so that a template cannot run or grow without limit.
"""

import json
import re
import textwrap
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from functools import cache, wraps
from types import BuiltinMethodType
from typing import Any, NamedTuple, NoReturn, cast

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace

from tokgate.errors import TokgateError

SECONDS = 5  # of CPU time for one rendering
CHARACTERS = 2**26  # in the output, or in any value on the way there
_STEPS_BETWEEN_CHECKS = 64
_HUGE_WIDTH = re.compile(r"[%{][^%{}\s]*?(\d{8}|\*)")
_DICT_ATTRIBUTES = frozenset(dir(dict))
# These change nothing, and give nothing larger than their object.
_HARMLESS = frozenset(
    [(LoopContext, name) for name in ("first", "last", "index", "index0")]
    + [(dict, name) for name in ("get", "items")]
    + [(str, name) for name in ("strip", "lstrip", "rstrip", "startswith", "endswith")]
)
_OF_JINJA = "_loop_vars", "_block_vars"  # keywords that it adds to a call

Span = tuple[int, int]  # the start and the end of some characters


class Rendered(NamedTuple):
    """A template's output, and the parts of it that are trained on."""

    text: str
    spans: list[Span]


class UnusableTemplate(TokgateError):
    """A fault of the template, and not of the conversation that it was given."""


class _Rendering(threading.local):
    """What the template that runs on this thread has done so far."""

    def __init__(self) -> None:
        self.steps = self.written = 0
        self.deadline = 0.0
        self.generated: list[tuple[int, str]] = []


_progress = _Rendering()


class Template:
    """A compiled chat template. `origin` names it in messages."""

    def __init__(self, source: str, origin: str) -> None:
        self.origin, self._lines = origin, source.split("\n")
        _progress.__init__()  # type: ignore[misc]
        try:
            tree = _environment().parse(source)
            self.marks_generation = any(
                each.name == "_record" for each in tree.find_all(nodes.ExtensionAttribute)
            )
            self._template = _environment().from_string(_with_checks(tree))
            self._template.globals = dict(self._template.globals)  # a ChainMap is slow to copy
        except (jinja2.TemplateSyntaxError, RecursionError, SyntaxError) as error:
            line = f", line {error.lineno}" if isinstance(error, jinja2.TemplateSyntaxError) else ""
            raise UnusableTemplate(f"{origin}{line}: this is not valid Jinja: {error}") from None

    def render(self, variables: Mapping[str, Any]) -> Rendered:
        """Return the template's output, and the parts of it that `{% generation %}` marks."""
        _progress.steps, _progress.deadline, generated = 0, 0.0, list[tuple[int, str]]()
        _progress.generated, template = generated, self._template
        context = Context(
            template.environment, {**template.globals, **variables}, None, template.blocks
        )
        blocks, written, is_tracked = [], 0, self.marks_generation
        _progress.written = 0
        try:
            for block in template.root_render_func(context):
                blocks.append(block)
                if (written := written + len(block)) > CHARACTERS:
                    _too_large()
                if is_tracked:
                    _progress.written = written
        except (UnusableTemplate, RecursionError, MemoryError) as error:
            raise UnusableTemplate(f"{self.origin} was stopped: {error}") from None
        except jinja2.exceptions.SecurityError as error:
            what = re.sub(r" of '\w+' object", "", str(error))
            raise UnusableTemplate(
                f"{self.origin} was stopped by Jinja's sandbox: {what}"
            ) from None
        except Exception as error:  # a template can raise anything
            raise self._explained(error, variables) from None
        text = "".join(blocks)
        if not generated:
            return Rendered(text, [])
        if not all(text.startswith(part, start) for start, part in generated):
            raise UnusableTemplate(
                f"{self.origin} has {{% generation %}} inside a macro or a `set` block, where its "
                "position in the output is unknown"
            )
        return Rendered(text, [(start, start + len(part)) for start, part in generated])

    def _explained(self, error: Exception, variables: Mapping[str, Any]) -> TokgateError:
        """Say why the template failed, in its own terms and not in Python's."""
        if type(error) is jinja2.TemplateError:
            return TokgateError(f"{self.origin} refuses this conversation: {error}")
        frames = traceback.extract_tb(error.__traceback__)
        own = (frame.lineno or 1 for frame in frames if frame.filename == "<template>")
        numbers = [*map(self._template.get_corresponding_lineno, own)] or [1]
        line = self._lines[min(numbers[-1], len(self._lines)) - 1].strip()
        where = f"at its line {numbers[-1]}, {textwrap.shorten(line, 90)}"
        is_undefined = isinstance(error, jinja2.UndefinedError)
        if is_undefined and (variable := re.fullmatch(r"'(\w+)' is undefined", str(error))):
            if variable[1] == "strftime_now":
                return UnusableTemplate(
                    f"{self.origin} writes today's date; give one as `date` in "
                    '`template_arguments` (--template-arguments \'{"date": "2026-01-31"}\')'
                )
            return TokgateError(f"{self.origin} needs `{variable[1]}` in `template_arguments`")
        if is_undefined and (key := re.search(r"has no attribute '(\w+)'", str(error))):
            return TokgateError(f"{self.origin} needs the key `{key[1]}` {where}")
        uses_tools = any("tools" in self._lines[number - 1] for number in numbers)
        if uses_tools and isinstance(error, TypeError) and not variables.get("tools"):
            return TokgateError(f"{self.origin} needs `tools` {where}")
        return TokgateError(f"{self.origin} cannot write this conversation: it fails {where}")


class _Generation(Extension):
    """The `{% generation %}` block, which marks what the assistant produces."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.CallBlock(self.call_method("_record"), [], [], body).set_lineno(line)

    def _record(self, caller: Callable[[], str]) -> str:
        text = caller()
        _progress.generated.append((_progress.written, text))
        return text


class _Environment(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(["*", "**", "%"])

    def getattr(self, obj: Any, attribute: str) -> Any:
        """Look up an attribute, sparing the commonest safe ones the sandbox's slow checks."""
        kind = type(obj)
        if kind is dict and attribute not in _DICT_ATTRIBUTES:
            return obj[attribute] if attribute in obj else self.undefined(obj=obj, name=attribute)
        if kind is _PublicNamespace and attribute in obj.__dict__:
            return obj.__dict__[attribute]
        if (kind, attribute) in _HARMLESS:
            return getattr(obj, attribute)
        return super().getattr(obj, attribute)

    def call(self, context: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if (
            type(function) is BuiltinMethodType
            and (type(function.__self__), function.__name__) in _HARMLESS
        ):
            _step()
            return function(*args, **{k: v for k, v in kwargs.items() if k not in _OF_JINJA})
        subject = getattr(getattr(function, "__wrapped__", function), "__self__", None)
        _check_call(getattr(function, "__name__", ""), [subject, *args, *kwargs.values()])
        return _bounded(super().call(context, function, *args, **kwargs))

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        if operator == "%":
            if isinstance(left, str):
                _check_call("format", [left])
        elif isinstance(left, int) and isinstance(right, int):
            if left.bit_length() * (right if operator == "**" else 1) + right.bit_length() > 2**12:
                _too_large()
        elif _size(left) * _size(right) > CHARACTERS:
            _too_large()
        return super().call_binop(context, operator, left, right)

    @staticmethod
    def concat(parts: Iterable[str]) -> str:
        """Join the output of a macro or a block."""
        parts = list(parts)
        return "".join(parts) if sum(map(len, parts)) <= CHARACTERS else _too_large()


@cache
def _environment() -> _Environment:
    """Return an environment with the settings, filters and functions that transformers has."""
    environment = _Environment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, loopcontrols]
    )
    filters: dict[str, Any] = environment.filters | {"tojson": _to_json}
    environment.filters = {name: _checked(name, each) for name, each in filters.items()}
    environment.filters |= {
        "_bounded": _bounded,
        "_counted": _counted,
        "_bounded_throughout": _bounded_throughout,
    }
    environment.globals |= {
        "raise_exception": _raise_exception,
        "dict": _DictMaker(),
        "namespace": _public_namespace,
    }
    del environment.globals["lipsum"]  # it is random, and can run for any time
    return environment


class _DictMaker:
    """Stands for `dict`, whose unbound methods would let a template change a conversation."""

    __call__: Any = staticmethod(dict)
    fromkeys = staticmethod(dict.fromkeys)


class _PublicNamespace(Namespace):
    """A namespace that cannot pose as another object, by an attribute such as `__html__`."""

    __getattribute__ = object.__getattribute__  # Jinja's own is slow

    def __init__(self) -> None:
        pass

    def __setitem__(self, name: str, value: Any) -> None:
        if str(name).startswith("_"):
            raise jinja2.exceptions.SecurityError(f"the namespace attribute {name!r} is unsafe")
        self.__dict__[name] = value

    def __repr__(self) -> str:
        return f"<Namespace {self.__dict__!r}>"


def _public_namespace(*args: Any, **kwargs: Any) -> Namespace:
    namespace = _PublicNamespace()
    for name, value in dict(*args, **kwargs).items():
        namespace[name] = value
    return namespace


def _to_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: Any = None,
    separators: Any = None,
    sort_keys: bool = False,
) -> str:
    """Write JSON. Options that take a function are left out, since it would run unchecked."""
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


def _raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _with_checks(tree: nodes.Template) -> nodes.Template:
    """Pass the items of each loop, and each value that is assigned, through a check."""

    def through(name: str, value: Any) -> nodes.Expr:
        return nodes.Filter(value, name, [], [], None, None, lineno=value.lineno)

    for loop in list(tree.find_all(nodes.For)):
        loop.iter = through("_counted", loop.iter)
    for assignment in list(tree.find_all(nodes.Assign)):
        nests = [assignment.node, *assignment.node.find_all(nodes.Literal)]
        is_nested = any(isinstance(each, nodes.List | nodes.Tuple | nodes.Dict) for each in nests)
        assignment.node = through(
            "_bounded_throughout" if is_nested else "_bounded", assignment.node
        )
    tree.set_environment(_environment())
    return tree


def _step(count: int = 1) -> None:
    _progress.steps = steps = _progress.steps + count
    if steps >= _STEPS_BETWEEN_CHECKS:
        _progress.steps, _progress.deadline = 0, _progress.deadline or time.thread_time() + SECONDS
        if time.thread_time() > _progress.deadline:
            raise UnusableTemplate(f"it ran for more than {SECONDS} seconds")


def _counted(items: Iterable[Any]) -> Iterable[Any]:
    """Count a short loop's steps in advance, and a long one's as it goes."""
    if type(items) in (list, range) and (count := len(cast(Sized, items))) <= _STEPS_BETWEEN_CHECKS:
        _step(count)
        return items
    return _each_counted(items)


def _each_counted(items: Iterable[Any]) -> Iterator[Any]:
    for item in items:
        _step()
        yield item


def _size(value: Any) -> float:
    return abs(value) if isinstance(value, int | float) else len(value) if _is_sized(value) else 0


def _is_sized(value: Any) -> bool:
    return isinstance(value, str | list | tuple)


def _bounded(value: Any) -> Any:
    return _too_large() if _is_sized(value) and len(value) > CHARACTERS else value


def _bounded_throughout(value: Any) -> Any:
    """Visit everything within a value, so that a list that contains itself twice uses up time."""
    _step()
    if isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else _bounded(value):
            _bounded_throughout(item)
    return _bounded(value)


def _check_call(name: str, arguments: list[Any]) -> None:
    """Refuse a call whose result could be huge, before it takes the memory."""
    _step()
    if any(isinstance(each, int) and each > CHARACTERS for each in arguments):
        _too_large()
    if name in ("replace", "join", "indent", "expandtabs", "wordwrap"):
        *_, second, largest = sorted([0, 0, *map(_size, arguments)])
        if second * largest > 16 * CHARACTERS:
            _too_large()
    if name == "format" and _HUGE_WIDTH.search(next(a for a in [*arguments, ""] if type(a) is str)):
        _too_large()


def _checked(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def checked(*args: Any, **kwargs: Any) -> Any:
        _check_call(name, [*args, *kwargs.values()])
        return _bounded(function(*args, **kwargs))

    return checked


def _too_large() -> NoReturn:
    raise UnusableTemplate(f"it made a value of more than {CHARACTERS:,} characters")
