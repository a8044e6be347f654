"""The `init`, `run`, `gate` and `freeze` commands, which take a study from start to finish."""

import json
from pathlib import Path

from tokgate.config.project import init_project
from tokgate.errors import TokgateError
from tokgate.storage.outputs import claimed


def init(folder: Path = Path(), /) -> None:
    """Start a project: write the demo's config, example configs and cluster profiles.

    Args:
        folder: The folder for the project. It is created if necessary.
    """
    for path in init_project(folder):
        print(path)
    print("Run `tokgate run` in that folder for the demo. For your text, edit config/config.yaml.")


def run(*snakemake_args: str) -> int:
    """Run the workflow in the working directory, and print its verdict.

    Only what is missing or out of date is built. The exit status is 1 if a job or a check fails.

    Args:
        snakemake_args: Targets, followed by any Snakemake flags, such as --configfile FILE,
            --config KEY=VALUE, --dry-run or --cores N (default: all cores). Without a target, the
            gate and the report are built; the target `pack` builds every dataset. --verbose shows
            Snakemake's own output instead of the progress lines.
    """
    from tokgate.flow.run import run_workflow

    return 0 if run_workflow(snakemake_args) else 1


def gate(path: Path = Path("results/gate.parquet"), /, *, deep: bool = False) -> int:
    """Print the verdict on existing results, without building anything.

    The exit status is 1 if a check failed, or if the config, a source or a result has changed.

    Args:
        path: The gate.parquet or pack_gate.parquet to read.
        deep: Hash every source and result again, even those that look unchanged.
    """
    from tokgate.proofs.verdicts import verdict_on
    from tokgate.report.terminal import print_verdict

    verdict = verdict_on(path, deep)
    print_verdict(verdict)
    return 0 if verdict.passed else 1


def freeze(name: str, /, *, output: Path, results: Path = Path("results")) -> None:
    """Copy a tokenizer that passed the gate to a folder that cannot change.

    The folder also gets a model card. Import it into a study to keep its ids as your data grows.

    Args:
        name: The tokenizer's name in the study, such as fair or fair@65536. This can also be a
            folder under results/replaced.
        output: A new folder, outside the results.
        results: The study's results folder.
    """
    from tokgate.freezing.freeze import (
        JudgedStudy,
        replaced_files,
        require_new_folder,
        write_frozen,
    )
    from tokgate.freezing.replacing import REPLACED
    from tokgate.proofs.verdicts import verdict_on

    with claimed([output], []):
        require_new_folder(output, results)
        gate = results / "gate.parquet"
        if Path(name).parent.name == REPLACED:
            write_frozen(output, replaced_files(Path(name)))
        elif gate.exists() and (verdict := verdict_on(gate)).changes:
            raise TokgateError(
                f"{gate} is out of date, because {verdict.changes[0]}; undo that, or use "
                "`tokgate run`"
            )
        elif gate.exists() and verdict.config:
            write_frozen(output, JudgedStudy(results).frozen_files(name))
        else:
            raise TokgateError(
                f"{results} has no gate to show that {name} passed; use `tokgate run`"
            )
    print(f"{output} is frozen. To use it, put this under `tokenizers` in your config:")
    print(f"  NAME: {{flavor: import, path: {json.dumps(str(output), ensure_ascii=False)}}}")
