#!/usr/bin/env bash
# Runs the demo, with a dataset in parts, on a real Slurm and locally, and compares the bytes.
source "$(dirname "$0")/slurm_cluster.sh"

mkdir "$work"/{local,cluster}
cd "$work/cluster"
tokgate init
sed -i "/^datasets:/a\\  big: {parts: 4, holdout: 0.05, tokenizers: [bpe_destarved]}" config/config.yaml
cp -r config "$work/local"

# One part is killed, and has to run again by itself.
(
    until victim=$(pgrep --newest --full 'tokgate job part .*/00001.log'); do sleep 0.1; done
    kill -KILL "$victim"
    touch "$work/killed"
) &
run_on_slurm
test -e "$work/killed"
submitted=$(grep -c _slurm_rpc_submit_batch_job "$work/slurmctld.log")

cd "$work/local"
tokgate run
diff --recursive --exclude logs --exclude .cache "$work/local/results" "$work/cluster/results"
echo "Slurm ran $submitted jobs, and the results are the same as the local run's."
