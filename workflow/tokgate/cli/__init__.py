"""The `tokgate` command line.

Each command checks its flags, calls the package and prints the result. A command's module, with its
slow imports, is loaded only when that command is used.
"""

import atexit
import gc
import io
import os
import sys
from contextlib import suppress
from typing import NoReturn


def main() -> NoReturn:
    """Run the command in `sys.argv`, and exit with its status."""
    arguments = sys.argv[1:]
    if arguments[:1] in (["job"], ["job-server"]):  # internal commands, which skip the parser
        _run_job(arguments)
    if arguments[:1] != ["run"]:  # Snakemake runs in the process of `run`, so leave that one alone
        start_lean()
    from tokgate.cli.app import run

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for terminals that are not UTF-8
    try:
        status = run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader closed the pipe, as `| head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 141
    sys.exit(status)


def _run_job(arguments: list[str]) -> NoReturn:
    from tokgate.flow import forking

    status = 130
    with suppress(KeyboardInterrupt):  # interrupted before the job has opened its log
        if (forked := forking.hand_over(arguments[1:])) is not None:
            os._exit(forked)
        start_lean()
        from tokgate.flow.runner import run_job

        status = run_job(arguments[1:]) if arguments[0] == "job" else forking.serve(run_job)
    atexit._run_exitfuncs()
    sys.stdout.flush()
    os._exit(status)  # taking the libraries apart would be a tenth of a small job


def start_lean() -> None:
    """Tune this process's thread pools, garbage collector and allocator for a command.

    These suit a command, but must not be made on import. The figure beside each one is its effect
    in the benchmarks of docs/performance.md.
    """
    from tokgate.runtime.threads import only_our_threads

    only_our_threads.set()
    # Commands create many objects but few cycles. Packing takes about 9% longer without this.
    gc.set_threshold(500_000)
    # Skip the garbage collection at exit, which takes 0.45 s once numba is loaded.
    atexit.register(gc.freeze)
    # pydantic would read the metadata of every installed package, to look for plugins.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    # Nothing uses OpenBLAS, whose idle threads would spin for 0.1 s of CPU time on two cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Allocate and free 16 MiB, after which glibc keeps smaller blocks for reuse. Otherwise each
    # megabyte of a stream is mapped afresh, a page at a time, and packing takes about 10% longer.
    bytes(2**24)
