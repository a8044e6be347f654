#!/usr/bin/env bash
# Runs the demo, with a dataset in parts, on a real one-node Slurm and locally, and compares the bytes.
# Opt-in: it needs root, Debian's slurm-wlm, munge and iproute2, and the environment of `make test`.
# Slurm lives in network, mount and process namespaces of its own, so nothing outlasts the script.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)

if [ "${1:-}" != inside ]; then
    exec unshare --net --mount --pid --fork --kill-child --mount-proc "$0" inside
fi

export PATH="$root/.venv/bin:$PATH"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
chmod 755 "$work"
mkdir "$work"/{state,spool,local,cluster}
host=$(hostname -s)

ip link set lo up
ip address add 127.0.0.2/8 dev lo
mount -t tmpfs tmpfs /etc/slurm  # the plugin strips SLURM_CONF, so it has to be the default file
cat > /etc/slurm/slurm.conf <<CONF
ClusterName=test
SlurmctldHost=$host(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$work/munge.socket
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation=$work/state
SlurmdSpoolDir=$work/spool
SlurmctldPidFile=$work/slurmctld.pid
SlurmdPidFile=$work/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SlurmdParameters=config_overrides
NodeName=$host NodeAddr=127.0.0.1 CPUs=8 RealMemory=8000
PartitionName=main Nodes=ALL Default=YES State=UP
CONF

(umask 077 && head -c 1024 /dev/urandom > "$work/munge.key")
munged --foreground --force --key-file "$work/munge.key" --socket "$work/munge.socket" \
    --pid-file "$work/munge.pid" --seed-file "$work/munge.seed" 2> "$work/munged.log" &
sleep 1
slurmctld -D 2> "$work/slurmctld.log" &
slurmd -D 2> "$work/slurmd.log" &
for _ in $(seq 30); do
    sinfo --noheader --format %t | grep -qx idle && break
    sleep 1
done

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
tokgate run --profile profiles/slurm --slurm-status-command squeue --slurm-no-account \
    --slurm-init-seconds-before-status-checks 2 --seconds-between-status-checks 2
test -e "$work/killed"
submitted=$(grep -c _slurm_rpc_submit_batch_job "$work/slurmctld.log")

cd "$work/local"
tokgate run
diff --recursive --exclude logs --exclude .cache "$work/local/results" "$work/cluster/results"
echo "Slurm ran $submitted jobs, and the results are the same as the local run's."
