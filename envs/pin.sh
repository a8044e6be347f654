#!/usr/bin/env bash
# Rewrites the pins from pyproject.toml. Needs uv. Pass --upgrade to move to newer versions.
set -euo pipefail
cd "$(dirname "$0")/.."

pin() {
    uv pip compile pyproject.toml --quiet --universal --python-version 3.11 \
        --no-header --no-annotate --output-file "$@"
}
pin envs/requirements.txt --extra demo "$@"
pin envs/requirements-dev.txt --extra demo --extra http --extra piece --extra slurm \
    --extra generic --extra gguf --extra s3 --group dev --constraints envs/requirements.txt "$@"
pin envs/requirements-peers.txt --extra piece --extra gguf --group peers "$@"
uv pip compile --quiet --python-version 3.11 --no-header --no-annotate \
    --group bench --output-file envs/requirements-bench.txt "$@"

# Snakemake copies this file elsewhere before it builds the environment, so it cannot refer to
# requirements.txt and has to repeat it.
{
    echo "# Written by pin.sh from requirements.txt."
    printf '%s\n' "channels:" "  - conda-forge" "dependencies:" "  - python=3.11" "  - pip" "  - pip:"
    sed 's/.*/      - "&"/' envs/requirements.txt
} > envs/environment.yaml
