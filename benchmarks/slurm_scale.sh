#!/usr/bin/env bash
# slurm_scale.sh CORPUS TOKENIZER [COPIES]: pack and verify copies of a corpus on three Slurm nodes.
# It does so twice, and the second time a node dies. Both paths must be absolute. See
# tests/slurm_cluster.sh for what it needs; megatron-core comes from .venv-peers.
NODE_CPUS=1
source "$(dirname "$0")/../tests/slurm_cluster.sh"
corpus=$1 tokenizer=$2 copies=${3:-96}

needed=$(($(cat "$corpus"/*.txt | wc -c) * copies * 2))  # the text, and one run's shards
if [ "$(df --block-size 1 --output=avail "$work" | tail -1)" -lt $needed ]; then
    echo "this needs $((needed / 10 ** 9)) GB in $work; set TMPDIR to a larger disk" >&2
    exit 1
fi

cd "$work"
tokgate init study > /dev/null && cd study
python "$root/benchmarks/scale.py" write "$corpus" "$tokenizer" "$copies"
sync

timed_run() {
    SECONDS=0
    run_on_slurm pack --set-threads part=1
    python "$root/benchmarks/scale.py" summarise $SECONDS
    (cd results/packed && find . -name 'shard_*' -o -name manifest.json | sort | xargs sha256sum) > "$1"
}

kill_a_node() {  # once a third of the shards exist, and node2 has been packing for five seconds
    until [ "$(find results/packed -name '*.bin' 2> /dev/null | wc -l)" -ge $(($(grep -c '\.bin$' ../calm) / 3)) ] &&
        squeue --noheader --nodelist node2 --format '%k %M' | grep -q 'part.* 0:0[5-9]$'; do
        sleep 1
    done
    victims=$(cat "$work/slurmd.node2.pid")
    for job in $(squeue --noheader --nodelist node2 --format %i); do
        victims+=" $(pgrep --full "slurmstepd: \[$job\.")"
    done
    victims+=" $(grep -lz '^SLURMD_NODENAME=node2$' /proc/[0-9]*/environ 2> /dev/null | cut -d/ -f3 || true)"
    kill -KILL $victims 2> /dev/null || true
    echo "killed node2's daemon and jobs after $SECONDS s" | tee ../killed
}

echo "== undisturbed"
timed_run ../calm
rm -rf results .snakemake
sync

echo "== with a node that dies"
(SECONDS=0 && kill_a_node) &
timed_run ../disturbed
test -e ../killed
grep -E 'not responding|NODE_FAIL|[Rr]equeue|Killing' "$work/slurmctld.log" | head
sinfo --Node --noheader --format '%N %t'
cmp ../calm ../disturbed
echo "All $(wc -l < ../calm) files equal those of the undisturbed run."
"$root/.venv-peers/bin/python" "$root/benchmarks/scale.py" read
