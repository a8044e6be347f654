"""init, run and gate."""

from pathlib import Path

from tokgate.flow import layout
from tokgate.flow.project import init_project, run_workflow


def init(folder: Path = Path(), /) -> None:
    """Write a starter config and the profiles.

    Args:
        folder: Where to start the project.
    """
    for path in init_project(folder):
        print(path)
    print("`tokgate run` there runs the demo; edit config/config.yaml for your own text.")


def run(*snakemake_args: str) -> int:
    """Run the packaged workflow in the working directory; exit 1 if a check failed.

    Args:
        snakemake_args: Targets, then any Snakemake flags. The default is all cores.
    """
    status, gates = run_workflow(snakemake_args)
    return max([status, *map(gate, gates)])


def gate(path: Path = layout.GATE, /) -> int:
    """Print the verdict; exit 1 if a check failed.

    Args:
        path: A gate.parquet.
    """
    from tokgate.report.terminal import print_verdict

    return 0 if print_verdict(path) else 1
