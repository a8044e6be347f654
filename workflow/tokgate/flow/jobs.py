"""Making a `Job` of a Snakemake rule, from the rule's own `input`, `output` and `params`."""

import posixpath
import re
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from tokgate.config.study import Study
from tokgate.proofs.proof import Job, flat, mapped
from tokgate.steps import step_named

ORDERING_INPUTS = ("due", "after")  # these decide when a job runs, and its step never sees them

VersionOf = Callable[[str], str | None]  # gives a library's version from its name


class RuleReader:
    """Reads the rules of one study through Snakemake's `rules` object."""

    def __init__(self, rules: Any, study: Study, root: Path, version_of: VersionOf) -> None:
        self.steps: dict[str, str] = {}  # by the name of each rule that runs one
        self._rules, self._study, self._version_of = rules, study, version_of
        self._root = f"{root.as_posix()}/"
        self._directives, self._result_of = cache(self._read), cache(self._find_result)

    def job(self, rule: str, wildcards: Any) -> Job:
        """Return a rule's job for these wildcards."""
        step, values = step_named(self.steps[rule]), dict(wildcards.items())
        unpacked, inputs, outputs, params = self._directives(rule)

        def evaluated(named: dict[str, Any]) -> dict[str, Any]:
            return {name: one(wildcards) if callable(one) else one for name, one in named.items()}

        def path(pattern: str) -> str:
            return str(pattern).removeprefix(self._root).format_map(values)

        inputs = evaluated(inputs) | {k: v for each in unpacked for k, v in each(wildcards).items()}
        inputs, outputs = mapped(path, inputs), mapped(path, outputs)
        params = mapped(_as_json, evaluated(params))
        step.require_arguments([*inputs, *params], [*outputs, *values])
        hints = {name: params.pop(name) for name in step.hints}
        libraries = step.libraries
        if step.trains or step.encodes:
            flavor = self._study.tokenizers[values["tokenizer"]]
            libraries += (
                flavor.libraries_in_training() if step.trains else flavor.encoding_libraries
            )
        result = self._result_of(flat(outputs)[0])
        return Job(
            result=result,
            step=self.steps[rule],
            version=step.version,
            component_versions=step.component_versions(params | inputs),
            libraries={name: self._version_of(name) for name in libraries},
            wildcards=values,
            params=params,
            inputs=inputs,
            outputs=outputs,
            needs=sorted({*map(self._result_of, flat(inputs))}),
            patterns=step.patterns(result),
            hints=hints,
        )

    def _read(self, name: str) -> tuple[list[Any], dict[str, Any], dict[str, Any], dict[str, Any]]:
        """Return a rule's `unpack` functions, and its named inputs, outputs and params."""
        rule = getattr(self._rules, name)
        inputs, outputs, params = (dict(d.items()) for d in (rule.input, rule.output, rule.params))
        if len(params) != len(rule.params):
            raise TypeError(f"the rule {name} has a param without a name")
        unpacked = rule.input[: len(rule.input) - len(flat(inputs))]
        inputs = {key: one for key, one in inputs.items() if key not in ORDERING_INPUTS}
        return list(unpacked), inputs, outputs, params

    @cached_property
    def _makers(self) -> list[tuple[re.Pattern[str], str]]:
        """Each output's regex, and the pattern of its result: its folder, or its first output."""
        found = []
        for rule, step in self.steps.items():
            outputs = [
                str(each).removeprefix(self._root) for each in getattr(self._rules, rule).output
            ]
            result = posixpath.dirname(outputs[0]) if step_named(step).files else outputs[0]
            for output in outputs:
                regex = re.sub(r"\\{(\w+)\\}", r"(?P<\1>[^/]+)", re.escape(output))
                found.append((re.compile(regex), result))
        return found

    def _find_result(self, path: str) -> str:
        for regex, result in self._makers:
            if match := regex.fullmatch(path):
                return result.format_map(match.groupdict())
        raise LookupError(f"no rule has the output {self._root}{path}")


def _as_json(value: Any) -> Any:
    return value.model_dump(mode="json") if isinstance(value, BaseModel) else value
