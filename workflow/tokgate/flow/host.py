"""What tokgate has to know of the running Snakemake, and for which Snakefiles have no directive.

No other module reads the `workflow` object. Only settings and rules are read, never the job graph,
and tests/test_rules.py runs all of it on the oldest and the newest Snakemake.
"""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

from tokgate.errors import TokgateError
from tokgate.proofs.origin import Origin


class Host:
    """The Snakemake workflow that includes one study. It is made while the rules are read."""

    def __init__(self, workflow: Any, config: dict[str, Any]) -> None:
        self._workflow, modifier = workflow, workflow.modifier
        self._rules_folder = Path(str(workflow.current_basedir))
        self.is_main_process: bool = workflow.is_main_process  # and not a job on a cluster's node
        self.is_module: bool = not modifier.is_main_snakefile()
        methods = workflow.deployment_settings.deployment_method
        self.deploys_software = bool(methods)
        self.uses_conda = any(method.name == "CONDA" for method in methods)
        results = Path(modifier.path_modifier.replace_prefix("results/", "output"))
        if modifier.skip_configfile:  # the module was given a config
            self.origin = Origin(results=results, values=dict(config), module=True)
        else:
            files = [_within_project(Path(file)) for file in workflow.config_settings.configfiles]
            self.origin = Origin(
                results=results, files=files, values=workflow.config_settings.config
            )

    def refuse_overrides(self) -> None:
        """Raise `TokgateError` if the rules' files or params would not be those of the config."""
        changed = self._workflow.modifier.ruleinfo_overwrite
        if changed and (changed.input or changed.output or changed.params):
            raise TokgateError(
                "tokgate's rules take their input, output and params from the config, so "
                "`use rule` cannot change them"
            )
        if self._workflow.storage_settings.default_storage_provider:
            raise TokgateError(
                "--default-storage-provider is not supported, because the results must be on a "
                "file system that all jobs share; upload them after the run"
            )

    # The rest is known only once Snakemake has read the rules, and begins to plan.

    @property
    def is_dry_run(self) -> bool:
        """Whether --dry-run was given."""
        return bool(self._workflow.output_settings.dryrun or self._workflow.dryrun)

    @property
    def only_touches(self) -> bool:
        """Whether --touch was given."""
        return bool(self._workflow.touch)

    @property
    def runs_jobs(self) -> bool:
        """Whether jobs will run, which they do not with flags such as --dry-run or --rulegraph."""
        is_executing = self.is_main_process and self._workflow.executor_plugin is not None
        return is_executing and not self.is_dry_run

    @property
    def runs_locally(self) -> bool:
        """Whether all jobs run on this machine."""
        return self.is_main_process and bool(self._workflow.local_exec)

    @property
    def stops_early(self) -> bool:
        """Whether --until or --omit-from may leave out jobs that the targets need."""
        return bool(self._workflow.dag_settings.until or self._workflow.dag_settings.omit_from)

    def is_target(self, files: Iterable[Path]) -> bool:
        """Return whether the command line names one of these files, or the rule that makes it."""
        return self._is_named(self._workflow.dag_settings.targets, files)

    def is_forced(self, result: Path, files: Iterable[Path]) -> bool:
        """Return whether --forceall, --forcerun or --force applies to the job with this result."""
        settings = self._workflow.dag_settings
        names = [*settings.forcerun, *(settings.targets if settings.forcetargets else ())]
        is_inside = any(Path(name).absolute().is_relative_to(result.absolute()) for name in names)
        return settings.forceall or is_inside or self._is_named(names, files)

    def _is_named(self, names: Iterable[str], files: Iterable[Path]) -> bool:
        if not names:
            return False
        rules = [rule for rule in self._workflow.rules if rule.name in names and rule.output]
        named = {Path(name).absolute() for name in names}
        return any(
            file.absolute() in named or any(rule.is_producer(str(file)) for rule in rules)
            for file in files
        )

    @cached_property
    def other_rules(self) -> list[Any]:
        """The workflow's rules that make files, apart from tokgate's."""
        rules = (rule for rule in self._workflow.rules if rule.output)
        return [rule for rule in rules if Path(rule.snakefile).parent != self._rules_folder]

    def is_made_by_another_rule(self, path: str) -> bool:
        """Return whether a rule of the user's own makes this file."""
        outputs = [each for rule in self.other_rules for each in rule.output if each.match(path)]
        if any(each.flags.get("temp") for each in outputs):
            raise TokgateError(
                f"{path} is marked temp(), but the gate has to find it after the run"
            )
        return bool(outputs)

    def unknown_rules_with_resources(self) -> list[str]:
        """Return the names in --set-resources and --set-threads that Snakemake would ignore."""
        settings = self._workflow.resource_settings
        names = {*settings.overwrite_resources, *settings.overwrite_threads}
        return sorted(names - {rule.name for rule in self._workflow.rules})

    def limit_memory(self, megabytes: int) -> None:
        """Keep the running jobs within this much memory, unless the user has set a limit."""
        if "mem_mb" not in self._workflow.global_resources:
            self._workflow.register_resource("mem_mb", megabytes)


def _within_project(file: Path) -> Path:
    """Keep a file in the project relative, so that a copy of the project reads its own."""
    for folder in file.parents:
        if folder.resolve() == Path.cwd():
            return file.relative_to(folder)
    return file
