"""`tokgate run`: Snakemake in this process, with a short display, and then the verdict."""

import io
import logging
import os
import sys
import tempfile
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from contextlib import redirect_stderr
from pathlib import Path
from typing import cast

from snakemake import cli
from snakemake.settings.enums import RerunTrigger
from snakemake_interface_common.exceptions import ApiError, WorkflowError
from snakemake_interface_logger_plugins.registry import LoggerPluginRegistry

from tokgate.config.loading import require_small
from tokgate.config.project import bundled
from tokgate.errors import TokgateError
from tokgate.flow import display
from tokgate.flow.outcome import Outcome
from tokgate.runtime.progress import log


def run_workflow(arguments: Sequence[str]) -> bool:
    """Run Snakemake, and return whether it succeeded and each gate among the targets passed."""
    _require_cache_folder()
    Outcome.latest, Outcome.caller_concludes = None, True
    try:
        parser, options = _parse(arguments)
        succeeded: bool = cli.args_to_api(options, parser)
    except (ApiError, WorkflowError, cli.CliException) as error:
        raise TokgateError(str(error)) from None
    finally:
        Outcome.caller_concludes = False
    outcome = cast(Outcome | None, Outcome.latest)  # which the Snakefile has set
    if not succeeded and not (outcome and outcome.has_job_errors()):
        print(*dict.fromkeys(display.LogHandler.errors), sep="\n", file=sys.stderr)
    return outcome.conclude(succeeded) if outcome else succeeded


def _require_cache_folder() -> None:
    """Snakemake keeps a copy of each Snakefile there, and has no other place for it."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "snakemake"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise TokgateError(
            f"Snakemake cannot write to {folder} ({error.strerror}); set XDG_CACHE_HOME to a "
            "folder that you can write to"
        ) from None


def _parse(arguments: Sequence[str]) -> tuple[ArgumentParser, Namespace]:
    """Parse the arguments as Snakemake does, and apply this command's defaults."""
    for spellings in ("--config", "-C"), ("--configfile", "--configfiles"):
        if sum(word.partition("=")[0] in spellings for word in arguments) > 1:
            raise TokgateError(
                f"{spellings[0]} is given twice, and Snakemake would ignore the first; list all "
                f"the values after a single {spellings[0]}"
            )
    said = io.StringIO()
    try:
        with redirect_stderr(said):  # it names the profiles, unless it has an error to tell
            parser, options = cli.parse_args(["-s", str(bundled() / "Snakefile"), *arguments])
    except SystemExit:
        sys.stderr.write(said.getvalue())
        raise
    try:
        cli.parse_config(options.config)
    except ValueError as error:
        raise TokgateError(
            f"--config: {error} To set a nested key, write it as 'gate={{max_parity: 2}}'"
        ) from None
    for path in options.configfile or []:  # before Snakemake, whose reader has no limits
        require_small(Path(path))
    if options.cores is None and options.jobs is None:
        options.cores = cli.available_cpu_count()
    if options.rerun_triggers == RerunTrigger.all():  # the default; the proofs cover the others
        options.rerun_triggers = {RerunTrigger.MTIME}
    if options.quiet is not None:
        log.setLevel(logging.WARNING)
    options.dryrun |= options.executor == "dryrun"
    own_output = [options.verbose, options.dryrun, options.logger]
    own_output += [options.printshellcmds, options.show_failed_logs, options.debug_dag]
    options.verbose = False  # which to Snakemake means its debug messages
    if not any(own_output):
        LoggerPluginRegistry().register_plugin("tokgate", display)
        options.logger = ["tokgate"]
    return parser, options
